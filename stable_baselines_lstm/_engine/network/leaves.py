"""Nested observations as a flat mapping of named arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from .. import checks
from ..aliases import Nest, Observation
from ..trees import arrays_in, detached, rebuilt, with_paths
from . import entities

PREVIOUS_REWARD = "previous_reward"  # [rows, 1], beside the leaves, in a network that takes it
ACTION_MASK = "action_mask"  # a key of an observation or of `info`, as in RLlib and PettingZoo
GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")  # in the order in which upstream joins them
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
    def key(self) -> str:
        """As users name it in `ignore_keys` and the like."""
        return "/".join(map(str, self.path))

    @cached_property
    def is_list(self) -> bool:
        return entities.is_entity_list(self.space)

    @property
    def is_box(self) -> bool:
        return isinstance(self.space, spaces.Box)

    @property
    def shape(self) -> tuple[int, ...]:
        """As it is stored. A list of entities has one only in a model's space, which says how far it is padded."""
        if self.is_list:
            return self.space.limit, math.prod(self.space.feature_space.shape) + 1
        return tuple(self.space.shape)

    @property
    def dtype(self) -> np.dtype:
        """How it is stored: bytes stay bytes, so that images stay small."""
        if not self.is_box:
            return np.dtype(np.float32 if self.is_list else np.int32)
        return np.dtype(np.uint8 if self.space.dtype == np.uint8 else np.float32)

    def is_in(self, observation: Observation) -> bool:
        try:
            return self.pick(observation) is not None
        except ValueError:
            return False

    def array_in(self, batch: Observation) -> np.ndarray:
        """Its part of a batch of observations, with lists padded."""
        part = self.pick(batch)
        return entities.padded(self.space, part, self.space.limit, self.name) if self.is_list else np.asarray(part)

    def pick(self, observation: Observation) -> Observation:
        for key in self.path:
            try:
                observation = observation[key]
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"{self.name} is missing: {type(observation).__name__} has no {key!r}") from None
        return observation


def is_usable(space: Space) -> bool:
    """Whether a network takes such a leaf."""
    return isinstance(space, PLAIN_SPACES) or entities.is_entity_list(space)


def leaves_of(space: Space) -> list[Leaf]:
    """Dict keys are sorted, because two Dicts that differ only in their order are equal."""
    leaves = [Leaf(*found) for found in with_paths(space)]
    for leaf in leaves:
        if not is_usable(leaf.space):
            raise TypeError(
                f"{leaf.name} has the space {leaf.space}; expected Box, Discrete, MultiDiscrete, MultiBinary, "
                "a Sequence of Boxes, or a Dict or Tuple of them" + _how_to_ignore(leaf)
            )
    return sorted(leaves, key=lambda leaf: _place(space, leaf.path))


def array_leaves(space: Space) -> list[Leaf]:
    """Those of any space that are arrays."""
    return [Leaf(path, part) for path, part in with_paths(space) if isinstance(part, PLAIN_SPACES)]


def is_goal_space(space: Space, alone: bool = False) -> bool:
    """`alone`: it has those three arrays and no more."""
    if not isinstance(space, spaces.Dict) or not set(GOAL_KEYS) <= set(space):
        return False
    return all(isinstance(space[key], PLAIN_SPACES) for key in GOAL_KEYS[not alone :]) and (
        not alone or len(space) == 3
    )


def split_goals(space: Any, joined: np.ndarray) -> dict[str, np.ndarray]:
    """A goal environment's observations, from rows in which the three parts stand side by side."""
    ends = np.cumsum([np.prod(space[key].shape, dtype=int) for key in GOAL_KEYS])
    if joined.shape[-1:] != (ends[-1],):
        raise ValueError(f"got an array of shape {joined.shape}; expected a dict of {GOAL_KEYS}, or rows of {ends[-1]}")
    parts = zip(GOAL_KEYS, np.split(joined, ends[:-1], axis=-1), strict=True)
    return {key: part.reshape((*joined.shape[:-1], *space[key].shape)) for key, part in parts}


def _how_to_ignore(leaf: Leaf) -> str:
    return f'. To leave it out, pass policy_kwargs={{"ignore_keys": ["{leaf.key}"]}}' if leaf.path else ""


def as_keys(keys: Sequence[str]) -> list[str]:
    """One key may be given without a list."""
    return [keys] if isinstance(keys, str) else list(keys)


def leaves_under(space: Space, keys: Sequence[str], option: str) -> list[Leaf]:
    """Those that lie at or below any of `keys`, which are paths such as "arm/speed"."""
    leaves = [Leaf(*found) for found in with_paths(space)]
    known = {"/".join(map(str, x.path[:depth])): None for x in leaves for depth in range(1, len(x.path) + 1)}
    for key in (keys := as_keys(keys)):
        if key not in known:
            raise checks.unknown(f"key of the observation in {option}:", key, known or ["none, since it is no Dict"])
    return [leaf for leaf in leaves if any(f"{leaf.name}/".startswith(f"observation/{key}/") for key in keys)]


def without(space: Space, is_unwanted: Callable[[Leaf], bool], path: tuple[str | int, ...] = ()) -> Any:
    """`space` without those of its Dicts' entries that hold only unwanted leaves."""
    if not isinstance(space, spaces.Dict):
        return space
    wanted = [key for key in space if not all(is_unwanted(Leaf(*x)) for x in with_paths(space[key], (*path, key)))]
    kept = {
        key: without(space[key], is_unwanted, (*path, key))
        for key in space
        if key in wanted or not arrays_in(space[key])
    }
    return (
        space
        if len(kept) == len(space) and all(kept[key] is space[key] for key in kept)
        else spaces.Dict(list(kept.items()))
    )


def usable(space: Space) -> Space:
    """Without entries, such as text, that no network takes."""
    return without(space, lambda leaf: not is_usable(leaf.space))


def ignoring(space: Space, keys: Sequence[str]) -> Space:
    names = {leaf.name for leaf in leaves_under(space, keys, "ignore_keys")}
    return without(space, lambda leaf: leaf.name in names)


def ignoring_any(space: Space, keys: Sequence[str]) -> Space:
    """As `ignoring`, for a space from which some of `keys` may be gone already."""
    prefixes = tuple(f"observation/{key}/" for key in as_keys(keys))
    return without(space, lambda leaf: f"{leaf.name}/".startswith(prefixes))


def _place(space: Any, path: tuple[Any, ...]) -> list[object]:
    return (
        [str(path[0]) if isinstance(space, spaces.Dict) else path[0], *_place(space[path[0]], path[1:])] if path else []
    )


def flatten(leaves: Sequence[Leaf], observation: Observation) -> dict[str, Any]:
    return {leaf.name: leaf.pick(observation) for leaf in leaves}


def unflatten(space: Space, arrays: Mapping[str, Nest]) -> Observation:
    return rebuilt(space, [_as_given(part, arrays[Leaf(path, part).name]) for path, part in with_paths(space)])


def _as_given(space: Space, array: Nest) -> Nest:
    """A list without its padding. Inside a network, where arrays are not NumPy's, the padding stays."""
    is_padded = isinstance(space, entities.PaddedSequence) and isinstance(array, np.ndarray) and array.dtype != object
    return entities.unpadded(space, array) if is_padded else array  # type: ignore[arg-type]


def stack(space: Space, observations: Sequence[Observation]) -> Observation:
    """A batch with the nesting of `space`, from single observations."""
    leaves = [Leaf(*found) for found in with_paths(space)]
    return rebuilt(space, [batch_of(leaf.space, [leaf.pick(one) for one in observations]) for leaf in leaves])


def batch_of(space: Space, parts: Sequence[Observation]) -> np.ndarray:
    """Copies. Where they may differ in shape, an array of objects."""
    return np.fromiter(map(detached, parts), object, len(parts)) if space.shape is None else np.array(parts)


def as_rows(leaves: Sequence[Leaf], observation: Observation) -> tuple[dict[str, np.ndarray], bool]:
    """A checked batch from a user's observation, in its own types, and whether it came as a batch."""
    arrays = {}
    sizes = set()
    for leaf in leaves:
        array = _padded(leaf, leaf.pick(observation)) if leaf.is_list else np.asarray(leaf.pick(observation))
        batched = array.shape != leaf.shape
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{leaf.name} holds {array.dtype}; expected numbers of shape {leaf.shape}")
        if batched and (array.ndim == 0 or array.shape[1:] != leaf.shape):
            batch = str(("n", *leaf.shape)).replace("'", "")
            raise ValueError(f"{leaf.name} has shape {array.shape}; expected {leaf.shape}, or {batch} for a batch")
        check_range(leaf, array)
        sizes.add(len(array) if batched else None)
        arrays[leaf.name] = array if batched else array[None]
    if len(sizes) > 1:
        shapes = {
            leaf.name: arrays[leaf.name].shape if leaf.is_list else np.shape(leaf.pick(observation)) for leaf in leaves
        }
        raise ValueError(f"the observation's parts have shapes {shapes}; expected the same batch size in all")
    return arrays, sizes != {None}


def _padded(leaf: Leaf, part: Observation) -> np.ndarray:
    """One list, or a batch of them."""
    is_batch = entities.is_batch(leaf.space, part)
    rows = entities.padded(leaf.space, part if is_batch else [part], leaf.space.limit, leaf.name)
    return rows if is_batch else rows[0]


def check_range(leaf: Leaf, array: np.ndarray) -> None:
    """A category outside its space would silently be encoded as no category at all."""
    if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = leaf.space.n if isinstance(leaf.space, spaces.Discrete) else leaf.space.nvec
        start = np.asarray(leaf.space.start, np.int64)  # the space's own type may be too narrow for its end
        outside = ~((array >= start) & (array < start + np.asarray(sizes, np.int64)))
        if outside.any():
            raise ValueError(f"{leaf.name} holds {array[outside].flat[0]}; expected a value in {leaf.space}")
