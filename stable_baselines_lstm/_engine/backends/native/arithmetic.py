"""Elementwise operations on vectors, by XLA's names. A NaN is never lost, and nothing is reassociated."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .writer import BOOL, BYTE, FLOAT, INDEX, INT, Value, vector

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# Adding this leaves a small number's nearest integer in the mantissa's last bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
_LN2_HEAD = round(math.log(2) * 2**12) / 2**12  # short, so that its product with an exponent is exact
_LN2_TAIL = math.log(2) - _LN2_HEAD
_PI_PARTS = (3.140625, 9.67502593994140625e-4, math.pi - 3.140625 - 9.67502593994140625e-4)
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
_BITS = {BOOL: 1, BYTE: 8, INT: 32, INDEX: 64}


def compare(direction: str, a: Value, b: Any) -> Value:
    if a.element == FLOAT:
        return a.binary("fcmp une" if direction == "NE" else f"fcmp o{direction.lower()}", b, BOOL)
    signedness = "" if direction in ("EQ", "NE") else "u" if a.element in (BOOL, BYTE) else "s"
    return a.binary(f"icmp {signedness}{direction.lower()}", b, BOOL)


def _extreme(direction: str, a: Value, b: Any) -> Value:
    b = a.like(b)
    result = compare(direction, b, a).select(b, a)
    return compare("NE", b, b).select(b, result) if a.element == FLOAT else result


maximum = partial(_extreme, "GT")
minimum = partial(_extreme, "LT")


def convert(x: Value, element: str) -> Value:
    is_unsigned = x.element in (BOOL, BYTE)
    if element == BOOL:
        return compare("NE", x, 0)
    if element == FLOAT:
        return x.cast("uitofp" if is_unsigned else "sitofp", FLOAT)
    if x.element == FLOAT:  # as in XLA, what is out of range becomes the nearest that is not
        name = "fptoui" if element == BYTE else "fptosi"
        result = vector(element, x.lanes)
        return x.writer.compute(f"call {result} @llvm.{name}.sat({x})", element, x.lanes, x)
    return x.cast("trunc" if _BITS[element] < _BITS[x.element] else "zext" if is_unsigned else "sext", element)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.intrinsic("fmuladd", x, coefficient)
    return result


def _exponential_parts(x: Value, halved: Value | None = None) -> tuple[Value, Value]:
    """(2ⁿ, eʳ - 1) where x = n·ln 2 + r, for |x| ≤ 89. With |r| ≤ ln 2 / 2, Taylor's series is done by its 7th term."""
    rounded = x.intrinsic("fmuladd", 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = n.intrinsic("fmuladd", -_LN2_TAIL, n.intrinsic("fmuladd", -_LN2_HEAD, x))
    exponent = rounded.cast("bitcast", INT) + _EXPONENT_BIAS
    exponent = exponent if halved is None else exponent - convert(halved, INT)
    power = exponent.binary("shl", _MANTISSA_BITS).cast("bitcast", FLOAT)
    return power, _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)]).intrinsic("fmuladd", r * r, r)


def _exp(x: Value) -> Value:
    """0 below -87.7. From 88.4 on 2ⁿ is beyond float32, though the result is not, so half of it serves."""
    is_large = compare("GT", x, 88)
    power, excess = _exponential_parts(minimum(maximum(x, -88), 89), halved=is_large)
    return power * (excess + 1) * is_large.select(x.like(2), 1)


def _expm1(x: Value) -> Value:
    power, excess = _exponential_parts(minimum(maximum(x, -88), 89))
    return compare("GT", x, 20).select(_exp(x), power.intrinsic("fmuladd", excess, power - 1))


def _tanh(x: Value) -> Value:
    """(e²ˣ - 1) / (e²ˣ + 1), which beyond ±10 rounds to ±1."""
    power, excess = _exponential_parts(minimum(maximum(x + x, -20), 20))
    above = power.intrinsic("fmuladd", excess, power - 1)
    return above / (above + 2)


def _log(x: Value) -> Value:
    """n·ln 2 + 2·artanh((m - 1) / (m + 1)), where x = 2ⁿ·m and √½ ≤ m < √2."""
    bits = x.cast("bitcast", INT)
    n = (bits - _ROOT_HALF_BITS).binary("ashr", _MANTISSA_BITS)
    m = (bits - n.binary("shl", _MANTISSA_BITS)).cast("bitcast", FLOAT)
    s = (m - 1) / (m + 1)
    result = convert(n, FLOAT).intrinsic(
        "fmuladd", math.log(2), s * _polynomial(s * s, [2 / k for k in range(1, 11, 2)])
    )
    result = compare("GT", x, 0).select(result, compare("EQ", x, 0).select(x.like(-math.inf), math.nan))
    return compare("EQ", x, math.inf).select(x, result)


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    rounded = x + 1
    result = compare("GT", x, 1).select(_log(rounded), _log(rounded) * (x / (rounded - 1)))
    return compare("EQ", rounded, 1).select(x, result)


def _sine(x: Value, quarter_turns: int = 0) -> Value:
    """sin(x + quarter_turns·π/2) = ±sin(r), where r is within ±π/2. It is right to 1e-6 for |x| up to 10,000."""
    rounded = x.intrinsic("fmuladd", 1 / math.pi, quarter_turns / 2) + _ROUNDER
    half_turns = rounded - _ROUNDER - quarter_turns / 2
    r = x
    for part in _PI_PARTS:
        r = half_turns.intrinsic("fmuladd", -part, r)
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    return (sine.cast("bitcast", INT).binary("xor", rounded.cast("bitcast", INT).binary("shl", 31))).cast(
        "bitcast", FLOAT
    )


def _shift(instruction: str, x: Value, count: Value) -> Value:
    """By the whole width or more, LLVM's result is undefined and XLA's is zero."""
    return count.binary("icmp ult", _BITS[x.element], BOOL).select(x.binary(instruction, count), 0)


def _sign(x: Value) -> Value:
    return compare("GT", x, 0).select(x.like(1), compare("LT", x, 0).select(x.like(-1), x))


def _divided(instruction: str, x: Value, y: Value) -> Value:
    """A CPU traps on some divisions of whole numbers, to which XLA gives a value."""
    if x.element == FLOAT:
        return x.binary(f"f{instruction}", y)
    is_zero = compare("EQ", y, 0)
    is_minus_one = compare("EQ", y, 0 if x.element == BYTE else -1)
    result = x.binary("su"[x.element == BYTE] + instruction, is_zero.binary("or", is_minus_one).select(y.like(1), y))
    if instruction == "rem":
        return is_zero.select(x, result)
    return is_zero.select(x.like(-1), is_minus_one.select(x * -1, result))


# The conversions also take the type of their result.
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{direction: partial(compare, direction) for direction in ("EQ", "NE", "LT", "LE", "GT", "GE")},
    "add": Value.__add__,
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "divide": partial(_divided, "div"),
    "remainder": partial(_divided, "rem"),
    "negate": lambda x: x * -1,
    "abs": lambda x: x.intrinsic("fabs") if x.element == FLOAT else compare("LT", x, 0).select(x * -1, x),
    "sign": _sign,
    "floor": lambda x: x.intrinsic("floor"),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "and": lambda a, b: a.binary("and", b),
    "or": lambda a, b: a.binary("or", b),
    "xor": lambda a, b: a.binary("xor", b),
    "shift-left": partial(_shift, "shl"),
    "shift-right-logical": partial(_shift, "lshr"),
    "bitcast-convert": lambda x, element: x.cast("bitcast", element),
    "not": lambda x: x.binary("xor", -1),
    "select": Value.select,
    "convert": convert,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.intrinsic("sqrt"),
    "exponential": _exp,
    "exponential-minus-one": _expm1,
    "log": _log,
    "log-plus-one": _log1p,
    "sine": _sine,
    "cosine": partial(_sine, quarter_turns=1),
    "tanh": _tanh,
    "logistic": lambda x: x.like(1) / (_exp(x * -1) + 1),
}

# The value that each reduction starts from.
REDUCTIONS: dict[str, Callable[[np.dtype], np.generic]] = {
    "add": lambda dtype: dtype.type(0),
    "maximum": lambda dtype: dtype.type(-math.inf if dtype.kind == "f" else np.iinfo(dtype).min),
    "minimum": lambda dtype: dtype.type(math.inf if dtype.kind == "f" else np.iinfo(dtype).max),
}
