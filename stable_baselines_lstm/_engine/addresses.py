"""Where NumPy's arrays lie in memory."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # bytes: a cache line, and what TensorFlow asks of memory that it shares


@dataclass(frozen=True)
class EachStep:
    """An argument or a result of compiled code that is `rows[t // period]` in the call `run(t)`."""

    rows: np.ndarray
    period: int = 1


def at_step(array: "np.ndarray | EachStep", t: int = 0) -> np.ndarray:
    return array.rows[t // array.period, ...] if isinstance(array, EachStep) else array


def address_of(array: np.ndarray) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):  # read-only, scattered or empty; the general way is five times slower
        return array.ctypes.data


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32, allocate: Any = np.zeros) -> np.ndarray:
    """Zeros that compiled code can use in place."""
    memory = allocate(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % ALIGNMENT)


def is_aligned(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.flags.writeable and address_of(array) % ALIGNMENT == 0


def allocation_of(array: np.ndarray) -> np.ndarray:
    """All of the array that `array` is a view of, flat."""
    base = array.base if isinstance(array.base, np.ndarray) else array
    if base is not array and base.dtype == np.uint8 and base.ndim == 1:  # from `aligned`
        return base[-address_of(base) % ALIGNMENT :][: len(base) - ALIGNMENT].view(array.dtype)
    return base.reshape(-1)
