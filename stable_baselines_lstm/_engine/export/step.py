"""What an export computes, in any array library: raw observations in, the environment's actions out."""

import math
import re
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces

from ..._version import __version__
from ..network.action_masks import has_mask
from ..network.bound import BoundNetwork
from ..network.composite import Composite
from ..network.definition import Decision, Inputs
from ..network.entities import PaddedSequence
from ..network.leaves import ACTION_MASK, PLAIN_SPACES, PREVIOUS_REWARD, Leaf
from ..network.normalization import Normalization
from ..network.tower_actions import Bounded, Greedy
from ..network.transform import LARGE_READING
from ..ops import Array, ExportOps
from .masks import joined_masks

Thing = TypeVar("Thing")

_COARSEST = 2.0**16  # a mean of so many deviations leaves float32 some 200 steps in one
_AGE = "episode_step"
_LENGTH = "_length"  # after the name of a list
_FIELDS = {"Box": ("low", "high"), "Discrete": ("n", "start"), "MultiDiscrete": ("nvec", "start"), "MultiBinary": ()}


class InputSpec(NamedTuple):
    """An input, without its batch axis."""

    shape: tuple[int, ...]
    dtype: Any


class ExportOptions(NamedTuple):
    """What a step has beside the action and the state."""

    action_masks: bool | None = None  # by default, if the model needs them and its observation has none
    probabilities: bool = False
    value: bool = False
    normalize: bool = True


class Step:
    """`Network.step` between named inputs and outputs."""

    def __init__(self, bound: BoundNetwork, options: ExportOptions) -> None:
        self.network = bound.network
        self._weights = bound.weights
        self._options = options
        transform = bound.transform
        shape = bound.network.architecture
        self._normalization = transform.repeatable_normalization() if options.normalize else Normalization()
        self._offsets = dict(transform.offsets or {})
        self._padded = {name: transform.padded_elements(name) for name in self._offsets}
        self._offsets |= {} if shape.format_2_inputs else self._large_means()
        if options.value and isinstance(self.network.distribution, Bounded):
            raise ValueError("got value=True, but this model's critics rate actions, and play no part in acting")
        self._unseen = () if options.value else self.network.architecture.critic_only
        self._leaves = _by_port_name({x.name: x for x in self.network.leaves if x.name not in self._unseen})
        parts = self.network.distribution.parts()
        self._actions = _by_port_name({"/".join(["action", *map(str, part.path)]): part for part in parts})
        self.inputs = {}
        for name, leaf in self._leaves.items():
            if leaf.is_list:
                self.inputs[name] = InputSpec((leaf.space.limit, *leaf.space.feature_space.shape), np.float32)
                self.inputs[name + _LENGTH] = InputSpec((), np.int32)
            else:
                self.inputs[name] = InputSpec(leaf.shape, self._type_of(leaf))
        if self.network.state_size:
            self.inputs["state"] = InputSpec((self.network.state_size,), np.float32)
            self.inputs["episode_start"] = InputSpec((), np.bool_)
        if self.network.architecture.previous_reward:
            self.inputs[PREVIOUS_REWARD] = InputSpec((), np.float32)
        if self._normalization.has_blank_frames:
            self.inputs[_AGE] = InputSpec((), np.int32)
        self._mask_inputs = []
        is_read = transform.reads_masks or (options.normalize and transform.needs_masks)
        if options.action_masks is None and is_read and has_mask(shape.observation_space, shape.action_space):
            self._mask_inputs = [name for name, leaf in self._leaves.items() if leaf.path[0] == ACTION_MASK]
        if options.action_masks or (options.action_masks is None and transform.needs_masks and not self._mask_inputs):
            distribution = self.network.distribution
            if not distribution.mask_size:
                raise ValueError(f"got action_masks=True for {distribution.space}; masks need a discrete action space")
            self.inputs["action_masks"] = InputSpec((distribution.mask_size,), np.bool_)

    def run(self, ops: ExportOps, given: Mapping[str, Array]) -> dict[str, Array]:
        observations = {
            leaf.name: _list(ops, leaf, given[name], given[name + _LENGTH])
            if leaf.is_list
            else self._normalized(ops, leaf, given[name], given.get(_AGE))
            for name, leaf in self._leaves.items()
        }
        like = next(iter(observations.values()))
        blank = self.network.blank_inputs(1).observations
        observations |= {name: ops.spread(blank[name], like) for name in self._unseen}
        if PREVIOUS_REWARD in given:
            observations[PREVIOUS_REWARD] = self._scaled(ops, ops.reshape(given[PREVIOUS_REWARD], (-1, 1)))
        keep = 1.0 - ops.reshape(ops.to_float(given["episode_start"]), (-1, 1)) if "state" in given else None
        inputs = Inputs(observations, keep, given.get("state", np.zeros((1, 0), np.float32)), self._legal(ops, given))
        decision = self.network.step(ops, self._weights, inputs, None)
        distribution = self.network.distribution
        outputs = {
            name: _in_space(
                ops, part.distribution, decision.actions[:, part.columns] if part.path else decision.actions
            )
            for name, part in self._actions.items()
        }
        outputs |= {"next_state": decision.state} if "state" in given else {}
        if self._options.probabilities:
            outputs |= _by_port_name(distribution.described(ops, decision.head))
        return outputs | ({"value": self._value(ops, decision)} if self._options.value else {})

    @property
    def metadata(self) -> dict[str, Any]:
        """What a program needs to know to feed the step, as JSON values."""
        shape = self.network.architecture
        return {
            "library_version": __version__,
            "observation_space": _in_json(shape.observation_space),
            "action_space": _in_json(shape.action_space),
            "state_size": self.network.state_size,
            "observation_inputs": {name: list(leaf.path) for name, leaf in self._leaves.items()},
        } | self._structure()

    def _structure(self) -> dict[str, Any]:
        """Of an action that has several parts."""
        if not isinstance(distribution := self.network.distribution, Composite):
            return {}
        masked = [factor for factor in distribution.factors if factor.distribution.mask_size]
        return {
            "action_outputs": {name: list(part.path) for name, part in self._actions.items()},
            "action_masks": [{"part": factor.name, "shape": list(factor.mask_shape)} for factor in masked],
        }

    def _value(self, ops: ExportOps, decision: Decision) -> Array:
        if isinstance(distribution := self.network.distribution, Greedy):
            return ops.total(decision.head * distribution.encode(ops, decision.actions))
        return ops.total(decision.values * np.array(self.network.architecture.value_weights, np.float32))

    def _legal(self, ops: ExportOps, given: Mapping[str, Array]) -> Array:
        if not self._mask_inputs:
            return given.get("action_masks")
        if isinstance(distribution := self.network.distribution, Composite):
            keys = {
                name: self._leaves[name].key.removeprefix(ACTION_MASK).removeprefix("/") for name in self._mask_inputs
            }
            return joined_masks(ops, distribution, {key: ops.to_float(given[name]) for name, key in keys.items()})
        parts = [ops.reshape(given[name], (-1, math.prod(self.inputs[name].shape))) for name in self._mask_inputs]
        return ops.concat([ops.to_float(part) for part in parts])[:, -self.network.distribution.mask_size :] > 0.5

    def _scaled(self, ops: ExportOps, rewards: Array) -> Array:
        if (returns := self._normalization.rewards) is None:
            return rewards
        return ops.minimum(ops.maximum(rewards / float(returns.std), -float(returns.clip)), float(returns.clip))

    def _type_of(self, leaf: Leaf) -> Any:
        return self._offsets[leaf.name].dtype if leaf.name in self._offsets else leaf.dtype

    def _large_means(self) -> dict[str, np.ndarray]:
        """Those of normalised leaves whose variation a float32 input would lose."""
        means = {}
        for leaf in self.network.leaves:
            if (standardizer := self._normalization.observations.get(leaf.name)) is not None:
                mean, deviation = standardizer.tiled(self._normalization.frames)
                # A space of integers has become one of small floats.
                is_wide = leaf.space.dtype == np.float64 or (leaf.space.high == standardizer.clip).all()
                if is_wide and (abs(mean) > np.maximum(_COARSEST * deviation, LARGE_READING)).any():
                    means[leaf.name] = np.asarray(mean, np.float64)
        return means

    def _normalized(self, ops: ExportOps, leaf: Leaf, raw: Array, ages: Array | None) -> Array:
        """`InputTransform`, in the operations that every runtime has."""
        offset = self._offsets.get(leaf.name)
        x = raw if offset is None else ops.to_float(raw - offset)
        if (padded := self._padded.get(leaf.name)) is not None:
            x = ops.where(abs(ops.to_float(raw)) + np.float32(~padded) > 0.0, x, 0.0)
        if (standardizer := self._normalization.observations.get(leaf.name)) is None:
            return x
        mean, deviation = standardizer.tiled(self._normalization.frames)
        if offset is None:
            # Rounding a large mean to float32 matters beside a small deviation. The remainder goes after the division,
            # because TensorFlow would merge two subtractions in a row.
            rounded = np.asarray(mean, np.float32)
            remainder = np.asarray((mean - rounded) / deviation, np.float32)
            x = (ops.to_float(x) - rounded) / np.asarray(deviation, np.float32) - remainder
        else:
            x = x / np.asarray(deviation, np.float32)
        x = ops.minimum(ops.maximum(x, -float(standardizer.clip)), float(standardizer.clip))
        if np.shape(mean) == np.shape(standardizer.mean):
            return x
        return ops.where(_is_real_frame(ops, ops.to_float(raw), leaf.shape, self._normalization.frames, ages), x, 0.0)


def _is_real_frame(ops: ExportOps, stacks: Array, shape: tuple[int, ...], frames: int, ages: Array | None) -> Array:
    """False in the frames of zeros that come before any other, and before the episode."""
    sizes = abs(stacks)
    if len(shape) > 1:
        sizes = ops.total(ops.transpose(ops.reshape(sizes, (-1, math.prod(shape[:-1]), shape[-1])), (0, 2, 1)))
    frame = np.arange(shape[-1]) * frames // shape[-1]
    up_to = (frame[:, None] <= frame).astype(np.float32)
    steps_back = (frames - 1 - frame).astype(np.float32)
    is_recent = (
        np.float32(steps_back == 0)
        if ages is None
        else ops.to_float(ops.reshape(ops.to_float(ages), (-1, 1)) >= steps_back)
    )
    so_far = ops.matmul(sizes, up_to) + is_recent
    return ops.reshape(so_far, (-1, *[1] * (len(shape) - 1), shape[-1])) > 0.0


def _list(ops: ExportOps, leaf: Leaf, padded: Array, length: Array) -> Array:
    limit, columns = leaf.shape
    is_real = ops.to_float(ops.reshape(ops.to_float(length), (-1, 1)) > np.arange(limit, dtype=np.float32))
    return ops.concat([ops.reshape(padded, (-1, limit, columns - 1)), ops.reshape(is_real, (-1, limit, 1))])


def _by_port_name(things: Mapping[str, Thing]) -> dict[str, Thing]:
    """Under names that every runtime accepts, and that Python accepts as keywords."""
    named: dict[str, Thing] = {}
    for key, thing in things.items():
        name = plain = re.sub(r"\W", "_", key, flags=re.ASCII).lower()  # as a SavedModel would
        numbers = count(2)
        while name in named:
            name = f"{plain}_{next(numbers)}"
        named[name] = thing
    return named


def _in_json(space: Any) -> dict[str, object]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {str(key): _in_json(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": list(map(_in_json, space))}
    if isinstance(space, PaddedSequence):
        return {"type": "Sequence", "space": _in_json(space.feature_space), "limit": space.limit}
    kind = next(kind for kind in PLAIN_SPACES if isinstance(space, kind))
    fields = {name: _compact(getattr(space, name)) for name in _FIELDS[kind.__name__]}
    return {"type": kind.__name__, "shape": list(space.shape), "dtype": str(space.dtype), **fields}


def _compact(values: np.ndarray) -> object:
    """One number if all are the same, and None for an infinity, which JSON lacks."""
    distinct = np.unique(values)
    return np.ma.masked_invalid(distinct).tolist()[0] if len(distinct) == 1 else np.ma.masked_invalid(values).tolist()


def _in_space(ops: ExportOps, distribution: Any, rows: Array) -> Array:
    """The network's actions in the bounds, the shape and the type of their space."""
    if isinstance(space := distribution.space, spaces.Box):
        rows = ops.minimum(
            ops.maximum(distribution.meant(ops, rows), _inward(space.low, np.inf)), _inward(space.high, -np.inf)
        )
        if space.dtype.kind != "f":
            rows = ops.rint(rows)
    elif np.any(start := getattr(space, "start", 0)):
        rows = ops.cast(rows, np.int64) + np.ravel(start).astype(np.int64)
    return ops.cast(ops.reshape(rows, (-1, *space.shape)), space.dtype)


def _inward(bound: np.ndarray, inside: float) -> np.ndarray:
    """The nearest float32 that is not outside `bound`, since TFLite cannot clip a float64."""
    exact = np.ravel(bound)
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
        outside = rounded < exact if inside > 0 else rounded > exact
        return np.where(outside, np.nextafter(rounded, np.float32(inside)), rounded)
