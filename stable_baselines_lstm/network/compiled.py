"""Compile TensorFlow functions, and call them on NumPy's own memory.

TensorFlow traces and differentiates. The `native` package makes the machine code if it can, and otherwise XLA does.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..native import hlo
from ..native.addresses import aligned, is_aligned
from ..native.graph import Unsupported
from ..native.program import Program
from .tensorflow_runtime import Tensor, direct_call, lowered, tf, without_garbage_collection

# Multiplications in one matrix product. XLA cuts large ones up, to fit the cache and to share them among threads.
_LARGE_FOR_ONE_CORE, _LARGE_FOR_THREADS = 2**30, 2**25


class Bound(NamedTuple):
    run: Callable[[], Any]
    results: Any  # nested like what the function returns; each `run` overwrites them


def bind(function: Callable[..., Any], settings: tuple[Any, ...], *arrays: Any) -> Bound:
    """`function(*settings, *arrays)`, which is compiled once for each `settings` and set of shapes.

    `arrays` may be nested. Those made by `aligned` are not copied, so each run sees what they hold by then.
    """
    arguments = [_aligned(leaf) for leaf in tf.nest.flatten(arrays) if leaf is not None]
    concrete, program, specs = _compile(function, settings, _Signature(arrays))
    results = [aligned(*spec) for spec in specs]
    run = _through_xla(concrete, arguments, results) if program is None else program.bind(arguments, results)
    return Bound(run, _filled(concrete.structured_outputs, results))


def compilations() -> int:
    """How many functions have been compiled so far."""
    return _compile.cache_info().misses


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
def _compile(function: Callable[..., Any], settings: tuple[Any, ...], signature: _Signature) -> tuple[Any, Any, Any]:
    """The traced function, its native program or None, and the shape and type of each result."""

    def of_tensors(*tensors: Tensor) -> Any:
        return function(*settings, *_filled(structure, tensors))

    structure = tf.nest.map_structure(lambda x: x if x is None else tf.TensorSpec(x.shape, x.dtype), signature.arrays)
    specs, signature.arrays = [spec for spec in tf.nest.flatten(structure) if spec is not None], None
    with without_garbage_collection():
        concrete = tf.function(of_tensors, jit_compile=True, autograph=False).get_concrete_function(*specs)
        program = _native(concrete, specs)
    return concrete, program, [(tuple(one.shape), one.dtype.as_numpy_dtype) for one in concrete.outputs]


def _native(concrete: Any, specs: list[Any]) -> Program | None:
    # A convolution would be refused anyway, but only after the work of lowering it.
    if concrete.captured_inputs or any(op.type == "Conv2D" for op in concrete.graph.get_operations()):
        return None
    try:
        module = lowered(concrete, specs)
    except ValueError:  # XLA refuses the function, and says why when it is called
        return None
    try:
        graph, results = hlo.read(module)
        is_threaded = tf.config.threading.get_intra_op_parallelism_threads() > 1
        is_large = graph.largest_product() > (_LARGE_FOR_THREADS if is_threaded else _LARGE_FOR_ONE_CORE)
        return None if is_large else Program(graph, results)
    except (Unsupported, RecursionError):  # the latter on a formula of hundreds of operations
        return None


def _through_xla(concrete: Any, arguments: list[np.ndarray], results: list[np.ndarray]) -> Callable[[], None]:
    call = direct_call(concrete, [tf.experimental.dlpack.from_dlpack(array.__dlpack__()) for array in arguments])

    def run() -> None:
        for result, tensor in zip(results, call(), strict=True):
            result[...] = memoryview(tensor)

    return run


def _filled(structure: Any, leaves: Any) -> Any:
    """`structure`, with `leaves` in place of all that is not None."""
    if tf.is_tensor(structure):
        return leaves[0]
    remaining = iter(leaves)
    return tf.nest.map_structure(lambda leaf: None if leaf is None else next(remaining), structure)


def _aligned(array: np.ndarray) -> np.ndarray:
    if is_aligned(array):
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
