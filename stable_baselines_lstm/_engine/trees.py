"""Nests of dicts and tuples: of arrays, of spaces, or of anything else."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
from gymnasium import spaces

from .aliases import Nest

_CONTAINER_SPACES = (spaces.Dict, spaces.Tuple)


def branches(node: Nest) -> Nest:
    """A Dict or Tuple space as a dict or a tuple, and anything else as it is."""
    # Testing against the spaces' abstract classes is slow, and most nodes have no such attribute.
    if hasattr(node, "spaces") and isinstance(node, _CONTAINER_SPACES):
        return OrderedDict(node.spaces) if isinstance(node, spaces.Dict) else node.spaces
    return node


def mapped(function: Callable[..., Nest], tree: Nest, *others: Nest) -> Nest:
    """`function(leaf, *matching parts of others)` at each leaf, nested alike."""
    parts = branches(tree)
    if isinstance(parts, dict):
        kind = OrderedDict if isinstance(parts, OrderedDict) else dict
        return kind((key, mapped(function, part, *[other[key] for other in others])) for key, part in parts.items())
    if isinstance(parts, tuple):
        return getattr(parts, "_make", tuple)([mapped(function, *nodes) for nodes in zip(parts, *others, strict=True)])
    return function(tree, *others)


def with_paths(tree: Nest, path: tuple[Hashable, ...] = ()) -> Iterator[tuple[tuple[Nest, ...], Nest]]:
    """Each leaf, after the keys that lead to it."""
    parts = branches(tree)
    if isinstance(parts, dict | tuple):
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from with_paths(part, (*path, key))
    else:
        yield path, tree


def named_leaves(tree: Nest, name: str) -> list[tuple[str, Nest]]:
    """Each leaf with the expression that selects it, such as `name['arm'][0]`."""
    return [(name + "".join(f"[{key!r}]" for key in path), leaf) for path, leaf in with_paths(tree)]


def arrays_in(tree: Nest) -> list[Nest]:
    """Without the leaves that are None."""
    return [leaf for _, leaf in with_paths(tree) if leaf is not None]


def rebuilt(like: Nest, arrays: Iterable[Nest]) -> Nest:
    """The inverse of `arrays_in`."""
    remaining = iter(arrays)
    return mapped(lambda leaf: None if leaf is None else next(remaining), like)


def rows_of(batch: Nest, index: object) -> Nest:
    return mapped(lambda leaf: leaf[index], batch)


def detached(value: Nest) -> Nest:
    """A copy of the arrays, dicts and lists in `value`, which its owner may reuse. Other objects are shared."""
    if isinstance(value, dict):
        return (OrderedDict if isinstance(value, OrderedDict) else dict)((k, detached(v)) for k, v in value.items())
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    return value
