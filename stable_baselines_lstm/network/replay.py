"""Record the NumPy calls that a function makes once, then repeat just those, into the same buffers.

A step of a small network is some forty tiny array operations. Replaying them skips the Python between them, every
allocation, and all arithmetic on weights alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Call = Callable[[], Any]


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that depends on the inputs. It offers only what can be replayed, so that nothing goes stale unseen."""

    def __init__(self, array: np.ndarray, calls: list[Call]) -> None:
        self.array, self._calls = array, calls
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, index: Any) -> "Recorded":
        return Recorded(self.array[index], self._calls)

    def reshape(self, shape: tuple[int, ...]) -> "Recorded":
        whole = self if self.array.flags.c_contiguous else self.astype(self.dtype)
        return Recorded(whole.array.reshape(shape), self._calls)

    def astype(self, dtype: Any) -> "Recorded":
        result = np.array(self.array, dtype, order="C")
        return self._note(result, result.__setitem__, Ellipsis, self.array)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "Recorded":
        arrays = [_plain(operand) for operand in operands]
        result = np.ascontiguousarray(getattr(ufunc, method)(*arrays, **options))
        if method != "__call__":
            return self._note(result, getattr(ufunc, method), *arrays, out=result, **options)
        if ufunc is np.matmul:
            return self._note(result, arrays[0].dot, arrays[1], result)
        arrays = [_fastest_form(array, result, self.dtype) for array in arrays]
        if ufunc in (np.minimum, np.maximum):  # these two take `out` only by name
            return self._note(result, ufunc, *arrays, out=result)
        return self._note(result, ufunc, *arrays, result)

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> "Recorded":
        if function is np.concatenate:
            parts = [_plain(part) for part in arguments[0]]
            result = np.concatenate(parts, **options)
            return self._note(result, np.concatenate, parts, options["axis"], result)
        if function is np.argmax:
            result = self.array.argmax(**options)
            return self._note(result, self.array.argmax, options["axis"], result)
        if function is np.where:
            condition, chosen, other = map(_plain, arguments)
            result = np.where(condition, chosen, other)
            self._note(result, result.__setitem__, Ellipsis, other)
            return self._note(result, np.copyto, result, chosen, where=condition)
        return NotImplemented

    def _note(self, result: np.ndarray, function: Any, *arguments: Any, **options: Any) -> "Recorded":
        self._calls.append(partial(function, *arguments, **options))
        return Recorded(result, self._calls)


def record(function: Callable[..., Any], *buffers: Any) -> Call:
    """A call that recomputes `function(*buffers)` from what the buffers hold by then, always into the same arrays."""
    calls: list[Call] = []
    results = _map(_plain, function(*_map(lambda array: Recorded(array, calls), buffers)))

    def repeat() -> Any:
        for call in calls:
            call()
        return results

    return repeat


def _plain(operand: Any) -> Any:
    return operand.array if isinstance(operand, Recorded) else operand


def _fastest_form(operand: Any, result: np.ndarray, dtype: Any) -> np.ndarray:
    """NumPy skips its costly general iterator when operands are scalars or have the result's own shape."""
    if not isinstance(operand, np.ndarray):
        return np.array(operand, dtype)
    if operand.size == 1:
        return operand.reshape(())
    return operand.reshape(result.shape) if operand.size == result.size and operand.flags.c_contiguous else operand


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(_map(function, value) for value in tree)
    return None if tree is None else function(tree)
