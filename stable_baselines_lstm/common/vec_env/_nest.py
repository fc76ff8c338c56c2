"""Observations that are nested dicts and tuples of arrays."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

_CONTAINER_SPACES = (spaces.Dict, spaces.Tuple)


def _branches(node: Any) -> Any:
    # Testing against the spaces' abstract classes is slow, and most nodes have no such attribute.
    return node.spaces if hasattr(node, "spaces") and isinstance(node, _CONTAINER_SPACES) else node


def map_leaves(function: Callable[..., Any], structure: Any, *others: Any) -> Any:
    """`function(leaf, *matching parts of others)` at each leaf of a space or of a nest, nested alike."""
    branches = _branches(structure)
    if isinstance(branches, dict):
        return OrderedDict(
            (key, map_leaves(function, node, *[other[key] for other in others])) for key, node in branches.items()
        )
    if isinstance(branches, tuple):
        return tuple(map_leaves(function, *nodes) for nodes in zip(branches, *others, strict=True))
    return function(structure, *others)


def map_space(function: Callable[[Any], spaces.Space], space: spaces.Space) -> spaces.Space:
    """The space whose leaves are `function` of those of `space`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_space(function, part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([map_space(function, part) for part in space])
    return function(space)


def named_leaves(structure: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf of a space or of a nest, with the expression that selects it, such as `name['arm'][0]`."""
    branches = _branches(structure)
    if isinstance(branches, dict | tuple):
        for key, node in branches.items() if isinstance(branches, dict) else enumerate(branches):
            yield from named_leaves(node, f"{name}[{key!r}]")
    else:
        yield name, structure


def stack(space: Any, observations: Sequence[Any], name: str = "observation") -> Any:
    """One observation per environment as a nest of new `[N, ...]` arrays, of the space's shapes and dtypes."""
    branches = _branches(space)
    if isinstance(branches, dict):
        return OrderedDict((key, _stack_branch(node, observations, name, key)) for key, node in branches.items())
    if isinstance(branches, tuple):
        return tuple(_stack_branch(node, observations, name, key) for key, node in enumerate(branches))
    if space.shape is None:
        return np.fromiter(observations, object, len(observations))
    try:
        batch = np.array(observations, space.dtype)
        if batch.shape[1:] == space.shape:
            return batch
    except (TypeError, ValueError):
        pass  # one by one, they may still broadcast, or the error can say what is wrong
    batch = np.empty((len(observations), *space.shape), space.dtype)
    for index, observation in enumerate(observations):
        try:
            batch[index] = observation
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} does not fit its space {space}: {error}. check_env(env) tells more") from None
    return batch


def _stack_branch(space: Any, observations: Sequence[Any], name: str, key: Any) -> Any:
    try:
        parts = [observation[key] for observation in observations]
    except (LookupError, TypeError):
        raise ValueError(f"{name} has no entry {key!r}, though its space has one. check_env(env) tells more") from None
    return stack(space, parts, f"{name}[{key!r}]")


def fits(space: Any, observation: Any) -> bool:
    """False for the `terminal_observation` that a wrapper which reshapes observations has left as it was."""
    try:
        alike = map_leaves(lambda leaf, part: leaf.shape in (None, np.shape(part)), space, observation)
    except (LookupError, TypeError, ValueError):
        return False
    return all(leaf for _, leaf in named_leaves(alike, ""))


def pick(batch: Any, index: int) -> Any:
    """One environment's part of a batch."""
    return map_leaves(lambda leaf: leaf[index], batch)


def detached(value: Any) -> Any:
    """A copy of the arrays, dicts and lists in `value`, which its owner may reuse. Other objects are shared."""
    if isinstance(value, dict):
        return (OrderedDict if isinstance(value, OrderedDict) else dict)((k, detached(v)) for k, v in value.items())
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    return value
