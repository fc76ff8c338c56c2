"""Batching the observations of a VecEnv's members."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from gymnasium import Space, spaces

from ..._engine.aliases import Observation
from ..._engine.network.leaves import batch_of
from ..._engine.trees import arrays_in, branches, mapped


def map_space(function: Callable[[Space], Space], space: spaces.Space) -> spaces.Space:
    """The space whose leaves are `function` of those of `space`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_space(function, part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([map_space(function, part) for part in space])
    return function(space)


def stack(space: Space, observations: Sequence[Observation], name: str = "observation") -> Observation:
    """One observation per environment as a nest of new `[N, ...]` arrays, of the space's shapes and dtypes."""
    if (shape := space.shape) is None:
        return _stack_parts(space, observations, name)
    try:
        batch = np.array(observations, space.dtype)
        if batch.shape[1:] == shape:
            return batch
    except (TypeError, ValueError):
        pass  # one by one, they may still broadcast, or the error can say what is wrong
    batch = np.empty((len(observations), *shape), space.dtype)
    for index, observation in enumerate(observations):
        try:
            batch[index] = observation
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} does not fit its space {space}: {error}. check_env(env) tells more") from None
    return batch


def _stack_parts(space: Space, observations: Sequence[Observation], name: str) -> Observation:
    parts = branches(space)
    if isinstance(parts, dict):
        return OrderedDict((key, _stack_branch(node, observations, name, key)) for key, node in parts.items())
    if isinstance(parts, tuple):
        return tuple(_stack_branch(node, observations, name, key) for key, node in enumerate(parts))
    return batch_of(space, observations)


def _stack_branch(space: Space, observations: Sequence[Observation], name: str, key: Hashable) -> Observation:
    try:
        parts = [observation[key] for observation in observations]
    except (LookupError, TypeError):
        raise ValueError(f"{name} has no entry {key!r}, though its space has one. check_env(env) tells more") from None
    return stack(space, parts, f"{name}[{key!r}]")


def fits(space: Space, observation: Observation) -> bool:
    """False for the `terminal_observation` that a wrapper which reshapes observations has left as it was."""
    try:
        alike = mapped(lambda leaf, part: leaf.shape in (None, np.shape(part)), space, observation)
    except (LookupError, TypeError, ValueError):
        return False
    return all(arrays_in(alike))
