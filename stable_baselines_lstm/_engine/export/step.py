"""What an export computes, in any array library: raw observations in, the environment's actions out."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..._version import __version__
from ..network.bound import BoundNetwork
from ..network.definition import Decision, Inputs
from ..network.leaves import PLAIN_SPACES, PREVIOUS_REWARD, Leaf
from ..network.tower_actions import Bounded, Greedy
from ..numpy_ops import Array, Ops

_FIELDS = {"Box": ("low", "high"), "Discrete": ("n", "start"), "MultiDiscrete": ("nvec", "start"), "MultiBinary": ()}


class Port(NamedTuple):
    """An input, without its batch axis."""

    shape: tuple[int, ...]
    dtype: Any


class Wishes(NamedTuple):
    """What a step has beside the action and the state."""

    action_masks: bool
    probabilities: bool
    value: bool


class Step:
    """`Network.step` between named inputs and outputs. Besides the network's operations it needs `cast` and `rint`."""

    def __init__(self, bound: BoundNetwork, transform: Any, wishes: Wishes) -> None:
        self.network, self._weights, self._transform, self._wishes = bound.network, bound.weights, transform, wishes
        if wishes.value and isinstance(self.network.distribution, Bounded):
            raise ValueError("got value=True, but this model's critics rate actions, and play no part in acting")
        self._unseen = () if wishes.value else self.network.architecture.critic_only
        self._leaves = _by_input_name([x for x in self.network.leaves if x.name not in self._unseen])
        self.inputs = {name: Port(leaf.shape, leaf.dtype) for name, leaf in self._leaves.items()}
        if self.network.state_size:
            self.inputs["state"] = Port((self.network.state_size,), np.float32)
            self.inputs["episode_start"] = Port((), np.bool_)
        if self.network.architecture.previous_reward:
            self.inputs[PREVIOUS_REWARD] = Port((), np.float32)
        if wishes.action_masks:
            distribution = self.network.distribution
            if not distribution.mask_size:
                raise ValueError(f"got action_masks=True for {distribution.space}; masks need a discrete action space")
            self.inputs["action_masks"] = Port((distribution.mask_size,), np.bool_)

    def run(self, ops: Ops, given: Mapping[str, Array]) -> dict[str, Array]:
        observations = {leaf.name: self._normalized(ops, leaf, given[name]) for name, leaf in self._leaves.items()}
        like, blank = next(iter(observations.values())), self.network.blank_inputs(1).observations
        observations |= {name: ops.spread(blank[name], like) for name in self._unseen}
        if PREVIOUS_REWARD in given:
            observations[PREVIOUS_REWARD] = ops.reshape(given[PREVIOUS_REWARD], (-1, 1))
        keep = 1.0 - ops.reshape(ops.to_float(given["episode_start"]), (-1, 1)) if "state" in given else None
        inputs = Inputs(observations, keep, given.get("state", np.zeros((1, 0), np.float32)), given.get("action_masks"))
        decision = self.network.step(ops, self._weights, inputs, None)
        distribution = self.network.distribution
        outputs = {"action": _in_space(ops, distribution, decision.actions)}
        outputs |= {"next_state": decision.state} if "state" in given else {}
        outputs |= distribution.described(ops, decision.head) if self._wishes.probabilities else {}
        return outputs | ({"value": self._value(ops, decision)} if self._wishes.value else {})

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
        }

    def _value(self, ops: Ops, decision: Decision) -> Array:
        if isinstance(distribution := self.network.distribution, Greedy):
            return ops.total(decision.head * distribution.encode(ops, decision.actions))
        return ops.total(decision.values * np.array(self.network.architecture.value_weights, np.float32))

    def _normalized(self, ops: Ops, leaf: Leaf, x: Array) -> Array:
        standardizer = None if self._transform is None else leaf.pick(self._transform)
        if standardizer is None:
            return x
        # Rounding a large mean to float32 matters beside a small deviation. The remainder goes after the division,
        # because TensorFlow would merge two subtractions in a row.
        mean, deviation = np.asarray(standardizer.mean, np.float32), np.asarray(standardizer.std, np.float32)
        remainder = np.asarray((standardizer.mean - mean) / standardizer.std, np.float32)
        x = (ops.to_float(x) - mean) / deviation - remainder
        return ops.minimum(ops.maximum(x, -float(standardizer.clip)), float(standardizer.clip))


def _by_input_name(leaves: Sequence[Leaf]) -> dict[str, Leaf]:
    """Names that every runtime accepts, and that Python accepts as keywords."""
    named: dict[str, Leaf] = {}
    for leaf in leaves:
        name = plain = re.sub(r"\W", "_", leaf.name, flags=re.ASCII).lower()  # as a SavedModel would
        numbers = count(2)
        while name in named:
            name = f"{plain}_{next(numbers)}"
        named[name] = leaf
    return named


def _in_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {str(key): _in_json(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": list(map(_in_json, space))}
    kind = next(kind for kind in PLAIN_SPACES if isinstance(space, kind))
    fields = {name: _compact(getattr(space, name)) for name in _FIELDS[kind.__name__]}
    return {"type": kind.__name__, "shape": list(space.shape), "dtype": str(space.dtype), **fields}


def _compact(values: Any) -> Any:
    """One number if all are the same, and None for an infinity, which JSON lacks."""
    distinct = np.unique(values)
    return np.ma.masked_invalid(distinct).tolist()[0] if len(distinct) == 1 else np.ma.masked_invalid(values).tolist()


def _in_space(ops: Ops, distribution: Any, rows: Array) -> Array:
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
