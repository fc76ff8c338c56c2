"""What the settings of an algorithm of your own are declared with.

A setting's annotation says which values it may have. Beside `float`, `int`, `bool`, `str`, a `Literal`, any class,
and unions of those, there are these:

| Annotation | Allows |
|---|---|
| `Count`, `CountOrZero` | A whole number of at least 1, or of at least 0 |
| `Positive`, `NonNegative` | A number above 0, or of at least 0 |
| `Fraction` | A number from 0 to 1 |
| `Schedule` | A function of the remaining share of training. It comes second in a union with a number. |
| `ScheduleName` | "linear", "constant", "double_linear_con", "middle_drop" or "double_middle_drop" |
"""

from ._engine.config.schedules import ScheduleName
from ._engine.config.settings import (
    ENTROPY_WEIGHTS,
    LEARNING_RATES,
    Count,
    CountOrZero,
    Fraction,
    LogRange,
    NonNegative,
    Positive,
    Schedule,
    setting,
)

__all__ = [
    "ENTROPY_WEIGHTS",
    "LEARNING_RATES",
    "Count",
    "CountOrZero",
    "Fraction",
    "LogRange",
    "NonNegative",
    "Positive",
    "Schedule",
    "ScheduleName",
    "setting",
]
