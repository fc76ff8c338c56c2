"""A function as TensorFlow has traced it, which `native` compiles or else XLA runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..native import hlo
from ..native.graph import Unsupported
from ..native.program import Code, code_for
from .tensorflow_runtime import Tensor, direct_call, lowered, tf, use_threads, without_garbage_collection
from .trees import arrays_in, mapped

# Multiplications in one matrix product. XLA cuts large ones up, to fit the cache and to share them among threads.
_LARGE_FOR_ONE_CORE, _LARGE_FOR_THREADS = 2**30, 2**25


class Traced:
    """`function(*settings, *arrays)`, from the arrays in the nested `arrays` to those in its result."""

    def __init__(self, function: Callable[..., Any], settings: tuple[Any, ...], arrays: Any, threads: int) -> None:
        use_threads(threads)
        structure = mapped(lambda array: tf.TensorSpec(array.shape, array.dtype), arrays)

        def of_tensors(*tensors: Tensor) -> list[Tensor]:
            remaining = iter(tensors)
            return arrays_in(function(*settings, *mapped(lambda _: next(remaining), structure)))

        self._specs = arrays_in(structure)
        self._largest_native = _LARGE_FOR_THREADS if threads > 1 else _LARGE_FOR_ONE_CORE
        with without_garbage_collection():
            self._concrete = tf.function(of_tensors, jit_compile=True, autograph=False).get_concrete_function(
                *self._specs
            )
        self.results = [(tuple(one.shape), np.dtype(one.dtype.as_numpy_dtype)) for one in self._concrete.outputs]

    @without_garbage_collection()
    def native_code(self) -> Code | None:
        concrete = self._concrete
        # A convolution would be refused anyway, but only after the work of lowering it.
        if concrete.captured_inputs or any(op.type == "Conv2D" for op in concrete.graph.get_operations()):
            return None
        try:
            module = lowered(concrete, self._specs)
        except ValueError:  # XLA refuses the function, and says why when it is called
            return None
        try:
            graph, results = hlo.read(module)
            return None if graph.largest_product() > self._largest_native else code_for(graph, results)
        except (Unsupported, RecursionError):  # the latter on a formula of hundreds of operations
            return None

    def bind(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> Callable[[], None]:
        """A call through XLA."""
        call = direct_call(self._concrete, [tf.experimental.dlpack.from_dlpack(one.__dlpack__()) for one in arguments])

        def run() -> None:
            for result, tensor in zip(results, call(), strict=True):
                result[...] = memoryview(tensor)

        return run
