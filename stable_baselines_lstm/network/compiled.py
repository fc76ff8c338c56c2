"""Compile TensorFlow functions, and call them on NumPy's own memory.

TensorFlow traces and differentiates. The `native` package makes the machine code if it can, and otherwise XLA does.
Native code is kept on disk, so a process that finds all it needs there never imports TensorFlow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..native.addresses import aligned, is_aligned
from .code_key import key_of
from .trees import arrays_in

if TYPE_CHECKING:
    from ..native.program import Program
    from .tracing import Traced


@dataclass(frozen=True)
class Deferred:
    """A function of this library, whose module is imported only when it is called."""

    module: str
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return getattr(import_module(f"..{self.module}", __package__), self.name)(*arguments)


class Bound(NamedTuple):
    run: Callable[[], Any]
    results: list[np.ndarray]  # the arrays that the function returns; each `run` overwrites them


def bind(function: Callable[..., Any], settings: tuple[Any, ...], *arrays: Any, threads: int = 1) -> Bound:
    """`function(*settings, *arrays)`, which is compiled once for each `settings` and set of shapes.

    `arrays` may be nested. Those made by `aligned` are not copied, so each run sees what they hold by then.
    Only a `Deferred` function's code is kept on disk.
    """
    compiled = _compile(function, settings, _Signature(arrays), threads)
    results = [aligned(*spec) for spec in compiled.results]
    return Bound(compiled.bind([_aligned(array) for array in arrays_in(arrays)], results), results)


def compilations() -> int:
    """How many functions have been compiled so far, or read from disk."""
    return _compile.cache_info().misses


class _Signature:
    """The nesting, shapes and types of some arrays, as a cache key."""

    def __init__(self, arrays: Any) -> None:
        self.arrays: Any = arrays  # dropped once compiled, so that the cache keeps no rollout alive
        self.shapes = _shapes_of(arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self.shapes == other.shapes

    def __hash__(self) -> int:
        return hash(self.shapes)


def _shapes_of(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tuple((name, _shapes_of(part)) for name, part in tree.items())
    if isinstance(tree, tuple):
        return tuple(map(_shapes_of, tree))
    return None if tree is None else (tree.shape, tree.dtype)


@lru_cache(maxsize=64)
def _compile(
    function: Callable[..., Any], settings: tuple[Any, ...], signature: _Signature, threads: int
) -> "Program | Traced":
    from ..native import cache
    from ..native.program import Program

    arrays, signature.arrays = signature.arrays, None
    question = (function, settings, signature.shapes, threads > 1)
    key = key_of(question)
    code = None if key is None else cache.load(key)
    if code is None:
        from .tracing import Traced

        traced = Traced(function, settings, arrays, threads)
        if (code := traced.native_code()) is None:
            return traced
        if key is not None and key == key_of(question):  # the source may have been edited during the trace
            cache.store(key, code)
    return Program(code)


def _aligned(array: np.ndarray) -> np.ndarray:
    if is_aligned(array):
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
