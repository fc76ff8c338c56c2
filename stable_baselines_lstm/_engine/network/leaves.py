"""Nested observations as a flat mapping of named arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from ..trees import rebuilt, with_paths

PLAIN_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True)
class Leaf:
    """One array of an observation. `path` leads to it through Dicts and Tuples, and is empty in a plain space."""

    path: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return "/".join(["observation", *map(str, self.path)])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape)

    @property
    def dtype(self) -> np.dtype:
        """How it is stored: bytes stay bytes, so that images stay small."""
        if not isinstance(self.space, spaces.Box):
            return np.dtype(np.int32)
        return np.dtype(np.uint8 if self.space.dtype == np.uint8 else np.float32)

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            try:
                observation = observation[key]
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"{self.name} is missing: {type(observation).__name__} has no {key!r}") from None
        return observation


def leaves_of(space: Any) -> list[Leaf]:
    """Dict keys are sorted, because two Dicts that differ only in their order are equal."""
    leaves = [Leaf(*found) for found in with_paths(space)]
    for leaf in leaves:
        if not isinstance(leaf.space, PLAIN_SPACES):
            raise TypeError(
                f"{leaf.name} has the space {leaf.space}; expected Box, Discrete, MultiDiscrete or MultiBinary, "
                "or a Dict or Tuple of them"
            )
    return sorted(leaves, key=lambda leaf: _place(space, leaf.path))


def _place(space: Any, path: tuple[Any, ...]) -> list[Any]:
    return (
        [str(path[0]) if isinstance(space, spaces.Dict) else path[0], *_place(space[path[0]], path[1:])] if path else []
    )


def flatten(leaves: Sequence[Leaf], observation: Any) -> dict[str, Any]:
    return {leaf.name: leaf.pick(observation) for leaf in leaves}


def unflatten(space: Any, arrays: Mapping[str, Any]) -> Any:
    return rebuilt(space, [arrays[Leaf(*found).name] for found in with_paths(space)])


def stack(space: Any, observations: Sequence[Any]) -> Any:
    """A batch with the nesting of `space`, from single observations."""
    return rebuilt(space, [np.array([Leaf(*found).pick(one) for one in observations]) for found in with_paths(space)])


def as_rows(leaves: Sequence[Leaf], observation: Any) -> tuple[dict[str, np.ndarray], bool]:
    """A checked batch from a user's observation, and whether it came as a batch."""
    arrays, sizes = {}, set()
    for leaf in leaves:
        array = np.asarray(leaf.pick(observation))
        batched = array.shape != leaf.shape
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{leaf.name} holds {array.dtype}; expected numbers of shape {leaf.shape}")
        if batched and (array.ndim == 0 or array.shape[1:] != leaf.shape):
            batch = str(("n", *leaf.shape)).replace("'", "")
            raise ValueError(f"{leaf.name} has shape {array.shape}; expected {leaf.shape}, or {batch} for a batch")
        check_range(leaf, array)
        sizes.add(len(array) if batched else None)
        arrays[leaf.name] = (array if batched else array[None]).astype(leaf.dtype, copy=False)
    if len(sizes) > 1:
        shapes = {leaf.name: np.shape(leaf.pick(observation)) for leaf in leaves}
        raise ValueError(f"the observation's parts have shapes {shapes}; expected the same batch size in all")
    return arrays, sizes != {None}


def check_range(leaf: Leaf, array: np.ndarray) -> None:
    """A category outside its space would silently be encoded as no category at all."""
    if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = leaf.space.n if isinstance(leaf.space, spaces.Discrete) else leaf.space.nvec
        start = np.asarray(leaf.space.start, np.int64)  # the space's own type may be too narrow for its end
        outside = ~((array >= start) & (array < start + np.asarray(sizes, np.int64)))
        if outside.any():
            raise ValueError(f"{leaf.name} holds {array[outside].flat[0]}; expected a value in {leaf.space}")
