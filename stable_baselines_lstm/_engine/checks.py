"""Checks on users' arguments, whose errors name what was received and what is expected."""

import difflib
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number. Scripts write large ones as floats, like 1e5."""
    is_number = _is_number(value) and math.isfinite(value)
    if not is_number or value != int(value) or value < least:
        raise ValueError(f"{name} is {value!r}; expected a whole number of at least {least}")
    return int(value)


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """A number in [low, high], or in (low, high] with `above`."""
    if not _is_number(value) or not low <= value <= high or (above and value == low):
        expected = f" above {low:g}" if above else "" if low == -math.inf else f" of at least {low:g}"
        raise ValueError(
            f"{name} is {value!r}; expected a number{expected}" + (f" and at most {high:g}" if high < math.inf else "")
        )
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | int | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def unknown(kind: str, received: Any, known: Iterable[str]) -> ValueError:
    known = list(known)
    return ValueError(f"unknown {kind} {received!r}{suggestion(received, known)}; expected one of: {', '.join(known)}")


def suggestion(received: Any, known: Iterable[str]) -> str:
    """The words that offer the nearest name, in brackets after a space; nothing if no name is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(str(received).casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""


def _is_number(value: Any) -> bool:
    """Settings are checked in every iteration, and the abstract class is slow to ask."""
    return type(value) in (float, int) or (isinstance(value, Real) and not isinstance(value, bool))
