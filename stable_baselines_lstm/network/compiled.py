"""Call TensorFlow functions on NumPy's own memory, with nothing copied and little dispatch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .parameters import aligned, is_aligned
from .tensorflow_runtime import Tensor, direct_call, tf, without_garbage_collection


def bind(function: Callable[..., Any], settings: tuple[Any, ...], *arrays: Any) -> Callable[[], Any]:
    """A call of `function(*settings, *arrays)` that returns read-only NumPy arrays.

    `arrays` may be nested. Those made by `aligned` are shared with TensorFlow, so each call sees what they hold by
    then. The function is compiled once for each `settings` and set of shapes.
    """
    inputs = [_share(leaf) for leaf in tf.nest.flatten(arrays) if leaf is not None]
    concrete = _trace(function, settings, _Signature(arrays))
    run, structure = direct_call(concrete, inputs), concrete.structured_outputs
    if tf.is_tensor(structure):
        return lambda: _view(run()[0])
    present = [part is not None for part in tf.nest.flatten(structure)]

    def call() -> Any:
        results = iter(run())
        return tf.nest.pack_sequence_as(structure, [_view(next(results)) if kept else None for kept in present])

    return call


def compilations() -> int:
    """How many functions have been traced so far."""
    return _trace.cache_info().misses


class _Signature:
    """The nesting, shapes and types of some arrays, as a cache key."""

    def __init__(self, arrays: Any) -> None:
        self.arrays: Any = arrays  # dropped once traced, so that the cache keeps no rollout alive
        self._key = _shapes_of(arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _shapes_of(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tuple((name, _shapes_of(part)) for name, part in tree.items())
    if isinstance(tree, tuple):
        return tuple(map(_shapes_of, tree))
    return None if tree is None else (tree.shape, tree.dtype)


@lru_cache(maxsize=64)
def _trace(function: Callable[..., Any], settings: tuple[Any, ...], signature: _Signature) -> Any:
    def of_tensors(*tensors: Tensor) -> Any:
        remaining = iter(tensors)
        arguments = tf.nest.map_structure(lambda spec: None if spec is None else next(remaining), structure)
        return function(*settings, *arguments)

    structure = tf.nest.map_structure(lambda x: x if x is None else tf.TensorSpec(x.shape, x.dtype), signature.arrays)
    specs, signature.arrays = [spec for spec in tf.nest.flatten(structure) if spec is not None], None
    with without_garbage_collection():
        return tf.function(of_tensors, jit_compile=True, autograph=False).get_concrete_function(*specs)


def _share(array: np.ndarray) -> Tensor:
    if not is_aligned(array):
        copy = aligned(array.shape, array.dtype)
        copy[...] = array
        array = copy
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def _view(tensor: Tensor) -> np.ndarray:
    return np.asarray(memoryview(tensor))
