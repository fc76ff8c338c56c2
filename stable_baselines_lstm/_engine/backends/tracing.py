"""A function as TensorFlow has traced it. It is also what XLA runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..addresses import aligned, at_step, is_aligned
from ..trees import arrays_in, mapped
from .autodiff import OPS
from .native.graph import Unsupported
from .tensorflow_runtime import Tensor, direct_call, lowered, tf, use_threads


class Traced:
    """`function(ops, *settings, *arrays)`. Arrays with no elements, such as the state of no memory, are not passed."""

    def __init__(self, function: Callable[..., Any], settings: tuple[object, ...], arrays: Any, threads: int) -> None:
        use_threads(threads)

        def of_tensors(*tensors: Tensor) -> list[Tensor]:
            remaining = iter(tensors)
            given = mapped(
                lambda x: x if x is None else next(remaining) if x.size else tf.zeros(x.shape, x.dtype), arrays
            )
            return [one for one in arrays_in(function(OPS, *settings, *given)) if 0 not in one.shape]

        self._specs = [tf.TensorSpec(x.shape, x.dtype) for x in arrays_in(arrays) if x.size]
        self._concrete = tf.function(of_tensors, jit_compile=True, autograph=False).get_concrete_function(*self._specs)
        self.results = [(tuple(one.shape), np.dtype(one.dtype.as_numpy_dtype)) for one in self._concrete.outputs]

    def lowered(self) -> Any:
        """As an HloModuleProto."""
        if self._concrete.captured_inputs:
            raise Unsupported("a tensor from outside the function")
        try:
            return lowered(self._concrete, self._specs)
        except ValueError:  # XLA says why when it is called
            raise Unsupported("what XLA cannot lower") from None

    def bind(self, arguments: Sequence[Any], results: Sequence[Any]) -> Callable[..., None]:
        """TensorFlow shares the memory of those arrays that stay in one place, and that are aligned."""
        shared = [
            x if isinstance(x, np.ndarray) and is_aligned(x) else aligned(at_step(x).shape, at_step(x).dtype)
            for x in arguments
        ]
        call = direct_call(self._concrete, [tf.experimental.dlpack.from_dlpack(x.__dlpack__()) for x in shared])
        copies = [(copy, x) for copy, x in zip(shared, arguments, strict=True) if copy is not x]

        def run(t: int = 0) -> None:
            for copy, argument in copies:
                copy[...] = at_step(argument, t)
            for result, tensor in zip(results, call(), strict=True):
                at_step(result, t)[...] = memoryview(tensor)

        return run
