"""Call TensorFlow functions on NumPy's own memory, with nothing copied and little dispatch."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .parameters import aligned, is_aligned
from .tensorflow_runtime import CPU, Tensor, tf


def bind(function: Callable[..., Any], settings: tuple[Any, ...], *arrays: Any, jit: bool = True) -> Callable[[], Any]:
    """A call of `function(*settings, *arrays)` that returns read-only NumPy arrays.

    `arrays` may be nested. Those made by `aligned` are shared with TensorFlow, so each call sees what they hold by
    then. The function is compiled once for each `settings` and set of shapes.
    """
    concrete = _trace(function, settings, _Signature(arrays), jit)
    inputs = [_share(leaf) for leaf in tf.nest.flatten(arrays) if leaf is not None] + concrete.captured_inputs
    # Calling `concrete` would match the arguments to its signature each time, at thrice the cost of the call itself.
    run, structure = concrete.inference_fn.call_flat, concrete.structured_outputs
    if tf.config.list_logical_devices("GPU"):
        run = partial(_on_cpu, run)
    if tf.is_tensor(structure):
        return lambda: _view(run(*inputs)[0])
    present = [part is not None for part in tf.nest.flatten(structure)]

    def call() -> Any:
        results = iter(run(*inputs))
        return tf.nest.pack_sequence_as(structure, [_view(next(results)) if kept else None for kept in present])

    return call


def compilations() -> int:
    """How many functions have been traced so far."""
    return _trace.cache_info().misses


class _Signature:
    """The nesting, shapes and types of some arrays, as a cache key."""

    def __init__(self, arrays: Any) -> None:
        self.structure = tf.nest.map_structure(lambda x: None if x is None else f"{x.dtype.name} {x.shape}", arrays)
        self._key = repr(self.structure)
        self.leaves = [None if x is None else (x.shape, x.dtype) for x in tf.nest.flatten(arrays)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@lru_cache(maxsize=64)
def _trace(function: Callable[..., Any], settings: tuple[Any, ...], signature: _Signature, jit: bool) -> Any:
    def of_tensors(*tensors: Tensor) -> Any:
        remaining = iter(tensors)
        leaves = [None if leaf is None else next(remaining) for leaf in signature.leaves]
        return function(*settings, *tf.nest.pack_sequence_as(signature.structure, leaves))

    specs = [tf.TensorSpec(*leaf) for leaf in signature.leaves if leaf is not None]
    return tf.function(of_tensors, jit_compile=jit, autograph=False).get_concrete_function(*specs)


def _on_cpu(run: Callable[..., Any], *inputs: Tensor) -> Any:
    with tf.device(CPU):
        return run(*inputs)


def _share(array: np.ndarray) -> Tensor:
    if not is_aligned(array):
        copy = aligned(array.shape, array.dtype)
        copy[...] = array
        array = copy
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def _view(tensor: Tensor) -> np.ndarray:
    return np.asarray(memoryview(tensor))
