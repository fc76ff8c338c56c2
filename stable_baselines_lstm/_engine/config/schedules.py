"""Settings that change as training goes on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .. import checks

ScheduleName = Literal["constant", "linear", "middle_drop", "double_linear_con", "double_middle_drop"]


@dataclass(frozen=True)
class PolynomialDecay:
    """final + (initial - final)·remaining^power, where `remaining` falls from 1 to 0 over a call of `learn`.

    It serves as a learning rate, a clip range or an entropy coefficient, and is saved with a model without a pickle.
    """

    initial: float
    final: float = 0.0
    power: float = 1.0

    def __post_init__(self) -> None:
        checks.number("the initial value of a PolynomialDecay", self.initial, -float("inf"))
        checks.number("the final value of a PolynomialDecay", self.final, -float("inf"))
        checks.number("the power of a PolynomialDecay", self.power, above=True)

    def __call__(self, remaining: float) -> float:
        return self.final + (self.initial - self.final) * min(max(remaining, 0.0), 1.0) ** self.power


class _Constant(float):
    """Unlike a closure, it is saved with a model as its number, and still serves as that number."""

    def __call__(self, _progress: float) -> float:
        return float(self)


# The factors below are functions of the fraction of training that is done, from 0 to 1.


def constant(_: float) -> float:
    """Always 1."""
    return 1.0


def linear_schedule(progress: float) -> float:
    """From 1 down to 0."""
    return 1 - progress


def middle_drop(progress: float) -> float:
    """Linear for the first quarter, then 0.075."""
    return 1 - progress if progress <= 0.25 else 0.075


def double_linear_con(progress: float) -> float:
    """Falls twice as fast as the linear schedule, to a floor of 0.125."""
    return max(1 - 2 * progress, 0.125)


def double_middle_drop(progress: float) -> float:
    """As `middle_drop`, but 0.125 in the last quarter."""
    return middle_drop(progress) if progress <= 0.75 else 0.125


SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": constant,
    "linear": linear_schedule,
    "middle_drop": middle_drop,
    "double_linear_con": double_linear_con,
    "double_middle_drop": double_middle_drop,
}
