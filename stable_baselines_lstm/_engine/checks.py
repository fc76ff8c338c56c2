"""Checks on users' arguments. A type annotation says what is allowed, and an error says what was received."""

import difflib
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

_SCALARS = (int, float, bool, Literal)
_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "text",
    Sequence: "a list",
    Callable: "a function",
    NoneType: "None",
}


class Alternative(NamedTuple):
    """One member of a union, such as the `Annotated[int, Meta(ge=1)]` in `Annotated[int, Meta(ge=1)] | None`."""

    annotation: object
    kind: Any  # its class, or Literal
    arguments: tuple[object, ...]  # a Literal's choices, or the type of a Sequence's items
    meta: Meta

    def accept(self, value: object) -> object:
        """The value, with a number of any type as a plain one. Raises msgspec's ValidationError if it does not fit."""
        if self.kind in _SCALARS:
            # Not strict for a flag, which scripts give as 0 or 1.
            return msgspec.convert(_plain(value), self.annotation, strict=self.kind is not bool or type(value) is str)
        if self.kind is Sequence:
            fits = isinstance(value, list | tuple) and all(allows(self.arguments[0], item) for item in value)
        else:
            fits = self.kind is Any or isinstance(value, self.kind)
        if not fits:
            raise msgspec.ValidationError
        return value

    def in_words(self) -> str:
        if self.meta.description:
            return self.meta.description
        if self.kind is Literal:
            return ", ".join(map(repr, self.arguments))
        limits = {"above": self.meta.gt, "of at least": self.meta.ge, "at most": self.meta.le}
        bounds = " and ".join(f"{words} {limit:g}" for words, limit in limits.items() if limit is not None)
        return f"{_WORDS.get(self.kind) or f'an instance of {self.kind.__name__}'} {bounds}".strip()


@cache
def alternatives(annotation: object) -> tuple[Alternative, ...]:
    found = []
    for member in get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]:
        bare, meta = get_args(member) if get_origin(member) is Annotated else (member, Meta())
        found.append(Alternative(member, get_origin(bare) or bare, get_args(bare), meta))
    return tuple(found)


def checked(name: str, value: object, annotation: object) -> Any:
    """`value` as the first of the annotation's alternatives that it fits.

    Raises:
        ValueError: If it fits none, and a number, a flag or a name was expected.
        TypeError: If it fits none, and only objects were.
    """
    options = alternatives(annotation)
    for option in options:
        try:
            return option.accept(value)
        except msgspec.ValidationError:
            continue
    if options[0].kind is Literal:
        others = [option.in_words() for option in options[1:]]
        raise unknown(name, value, [*map(str, options[0].arguments), *others])
    error = ValueError if any(option.kind in _SCALARS for option in options) else TypeError
    raise error(f"{name} is {value!r}; expected {expected(annotation)}")


def allows(annotation: object, value: object) -> bool:
    try:
        checked("it", value, annotation)
    except (ValueError, TypeError):
        return False
    return True


def expected(annotation: object) -> str:
    return ", or ".join(dict.fromkeys(option.in_words() for option in alternatives(annotation)))


def count(name: str, value: object, least: int = 1) -> int:
    """A whole number. Scripts write large ones as floats, like 1e5."""
    return checked(name, value, Annotated[int, Meta(ge=least)])


def number(name: str, value: object, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """A number in [low, high], or in (low, high] with `above`."""
    return checked(name, value, _numbers(low, high, above))


def flag(name: str, value: object) -> bool:
    return checked(name, value, bool)


def unknown(kind: str, received: object, known: Iterable[str]) -> ValueError:
    known = list(known)
    return ValueError(f"unknown {kind} {received!r}{suggestion(received, known)}; expected one of: {', '.join(known)}")


def suggestion(received: object, known: Iterable[str]) -> str:
    """The words that offer the nearest name, in brackets after a space; nothing if no name is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(str(received).casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""


@cache
def _numbers(low: float, high: float, above: bool) -> object:
    lowest = None if low == -math.inf else low
    highest = None if high == math.inf else high
    return Annotated[float, Meta(gt=lowest, le=highest) if above else Meta(ge=lowest, le=highest)]


def _plain(value: object) -> object:
    """NumPy's scalars as Python's, and 1e5 as an int. NaN fits nothing."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if not isinstance(value, Real):
        return value
    real = float(value)
    if math.isnan(real):
        raise msgspec.ValidationError
    return int(real) if real.is_integer() else real
