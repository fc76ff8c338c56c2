"""Record the NumPy calls that a function makes once, then repeat just those, into the same buffers.

A step of a small network is some thirty tiny array operations. Replaying them skips the Python between them, and every
allocation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..aliases import Action
from ..ops import ArrayTree
from ..trees import arrays_in, mapped, rebuilt

Call = Callable[[], Any]


class CallTape:
    """`function(*arrays)`, recomputed from what those arrays hold by then, always into the same arrays."""

    def __init__(self, function: Callable[..., ArrayTree], *arrays: object) -> None:
        self.calls: list[Call] = []
        self._results = mapped(_plain, function(*rebuilt(arrays, [Recorded(one, self) for one in arrays_in(arrays)])))

    def __call__(self) -> Action:
        for call in self.calls:
            call()
        return self._results


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that offers only what can be replayed, so that nothing goes stale unseen."""

    def __init__(self, array: np.ndarray, tape: CallTape) -> None:
        self.array = array
        self._tape = tape
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, index: Any) -> "Recorded":
        view = self.array[index]
        if view.size and not np.may_share_memory(view, self.array):
            raise TypeError(f"the index {index!r} copies; expected slices, whole numbers, None or an ellipsis")
        return self._view(view)

    def reshape(self, shape: tuple[int, ...]) -> "Recorded":
        whole = self if self.array.flags.c_contiguous else self.astype(self.dtype)
        return self._view(whole.array.reshape(shape))

    def transpose(self, axes: tuple[int, ...]) -> "Recorded":
        return self._view(self.array.transpose(axes))

    def astype(self, dtype: DTypeLike) -> "Recorded":
        result = np.array(self.array, dtype, order="C")
        return self._note(result, result.__setitem__, Ellipsis, self.array)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "Recorded":
        arrays = [_plain(operand) for operand in operands]
        result = np.ascontiguousarray(getattr(ufunc, method)(*arrays, **options))
        if method != "__call__":
            return self._note(result, getattr(ufunc, method), *arrays, out=result, **options)
        if ufunc is np.matmul:
            return self._note(
                result, *((arrays[0].dot,) if result.ndim == 2 else (ufunc, arrays[0])), arrays[1], result
            )
        arrays = [self._fastest_form(operand, result) for operand in operands]
        if ufunc in (np.minimum, np.maximum):  # these two take `out` only by name
            return self._note(result, ufunc, *arrays, out=result)
        return self._note(result, ufunc, *arrays, result)

    def __array_function__(self, function: ArrayTree, _types: Any, arguments: Any, options: Any) -> "Recorded":
        if function is np.broadcast_to:
            return self._view(np.broadcast_to(self.array, arguments[1]))
        if function is np.concatenate:
            parts = [_plain(part) for part in arguments[0]]
            result = np.concatenate(parts, **options)
            places = np.split(result, np.cumsum([part.shape[options["axis"]] for part in parts])[:-1], **options)
            for part, place in zip(parts, places, strict=True):
                self._note(result, place.__setitem__, Ellipsis, part)
            return self._view(result)
        if function is np.argmax:
            result = self.array.argmax(**options)
            return self._note(result, self.array.argmax, options["axis"], result)
        if function is np.where:
            condition, chosen, other = map(_plain, arguments)
            result = np.where(condition, chosen, other)
            self._note(result, result.__setitem__, Ellipsis, other)
            return self._note(result, np.copyto, result, chosen, where=condition)
        return NotImplemented

    def _fastest_form(self, operand: object, result: np.ndarray) -> np.ndarray:
        """NumPy skips its costly general iterator when operands are scalars or have the result's own shape."""
        array = _plain(operand)
        if not isinstance(array, np.ndarray):
            return np.array(array, self.dtype)
        if array.size == 1:
            return array.reshape(())
        return array.reshape(result.shape) if array.size == result.size and array.flags.c_contiguous else array

    def _view(self, array: np.ndarray) -> "Recorded":
        return Recorded(array, self._tape)

    def _note(self, result: np.ndarray, function: ArrayTree, *arguments: object, **options: object) -> "Recorded":
        self._tape.calls.append(partial(function, *arguments, **options))
        return self._view(result)


def _plain(operand: object) -> Any:
    return operand.array if isinstance(operand, Recorded) else operand
