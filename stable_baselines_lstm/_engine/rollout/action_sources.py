"""How the collector gets actions: straight from the network, or through a `step` that a user wrote."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium import Space

from ..addresses import EachStep, aligned
from ..aliases import Agent, Arguments, Observation
from ..backends.compiled import Compiler
from ..network.actions import Distribution, distribution_for
from ..network.bound import BoundNetwork
from ..network.definition import Decision, Inputs, Network
from ..network.leaves import PREVIOUS_REWARD, unflatten
from ..network.transform import InputTransform
from ..ops import Array, ArrayTree, Ops
from ..parallel.threads import ShardedCall, count_shards
from ..trees import mapped
from .segment import Segment

Observations = dict[str, np.ndarray]

# In a shard. Each reads all weights, which must stay a small part of its time.
_FEWEST_ROWS = 32
_FEWEST_IMAGES = 4


class ActionSource(Protocol):
    state: np.ndarray | None  # [N, state_size], before the next step
    head_size: int
    observation_space: Any
    distribution: Distribution
    takes_previous_reward: bool
    transform: InputTransform | None  # None for a policy that is not one of ours

    def player(self, segment: Segment, noise: np.ndarray) -> Callable[[int], object]:
        """`play(t)`, which reads that step's inputs from `segment`, writes its outputs there, and advances `state`."""

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        """[rows, K], for any number of rows."""

    def keeping(self) -> AbstractContextManager[object]:
        """Around a rollout, during which a device holds the weights."""


def act(
    ops: Ops, network: Network, flat: Array, seen: ArrayTree, starts: Array, state: Array, legal: Array, noise: Array
) -> Decision:
    inputs = Inputs(seen, ops.to_float(~starts)[:, None], state, legal)
    return network.step(ops, network.layout.unpack(ops, flat), inputs, noise)


@dataclass(frozen=True, kw_only=True)
class SpareStep:
    """A rollout's compiled step, on buffers [N, ...] of its own. `run` overwrites `state` with the next."""

    observations: Observations
    starts: np.ndarray
    state: np.ndarray
    legal: np.ndarray | None
    noise: np.ndarray
    values: np.ndarray
    actions: np.ndarray
    run: Callable[[], object]


class CompiledSource:
    """Computes what the built-in `step` does, to rounding, in one call of compiled code."""

    def __init__(self, bound: BoundNetwork, rows: int) -> None:
        self._bound = bound
        self._rows = rows
        self._state = aligned((rows, bound.network.state_size))
        self.state: Any = self._state if self._state.size else None
        self.distribution = bound.network.distribution
        shape = bound.network.architecture
        self.head_size = self.distribution.head_size
        self.observation_space = shape.observation_space
        self.takes_previous_reward = shape.previous_reward
        self.transform: InputTransform | None = bound.transform
        self._flat = bound.flat
        self.network = bound.network
        self.compiler = bound.compiler
        self._bound_to: list[Any] = []
        self._spare: SpareStep | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Compiled code holds addresses, so a copy needs buffers and calls of its own."""
        return CompiledSource, (self._bound, self._rows), self._state

    def __setstate__(self, state: np.ndarray) -> None:
        self._state[...] = state

    def act_with(self, flat: np.ndarray | None) -> None:
        """From the next rollout on, other parameters than the network's; in one under way, only yet others."""
        if (flat is None) != (self._flat is self._bound.flat):
            self._flat = self._bound.flat if flat is None else aligned(flat.shape)
            self._bound_to = []
        if flat is not None:
            self._flat[:] = flat
            self.compiler.refresh(self._flat)

    def compile_with(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self._bound_to = []

    def keeping(self) -> AbstractContextManager[object]:
        return self.compiler.keeping(self._flat)

    def player(self, segment: Segment, noise: np.ndarray) -> Callable[[int], Any]:
        if not self._bound_to or self._bound_to[0] is not noise or self._bound_to[1] is not segment.legal:
            seen = {name: EachStep(array) for name, array in segment.observations.items()}
            legal = None if segment.legal is None else EachStep(segment.legal)
            into = [EachStep(array) for array in (segment.heads, segment.values, segment.actions) if array.size]
            call = self._bind(seen, EachStep(segment.starts), self._state, legal, EachStep(noise), into=into)
            self._bound_to = [noise, segment.legal, call]
            self._spare = None
        return self._bound_to[2]

    def spare(self) -> SpareStep:
        """Of the latest `player`."""
        if self._spare is None:
            network = self._bound.network
            distribution = network.distribution
            rows = self._rows
            noise, legal, _ = self._bound_to
            blank = network.blank_inputs(rows, aligned)
            inputs: Arguments = {
                "observations": blank.observations,
                "starts": aligned((rows,), bool),
                "state": blank.state,
                "legal": None if legal is None else np.ones_like(legal[0]),
                "noise": aligned(noise[0].shape),
            }
            values = aligned((rows, len(network.architecture.value_weights)))
            actions = aligned((rows, distribution.action_size), distribution.action_dtype)
            into = [aligned((rows, self.head_size)), values, actions]
            run = self._bind(**inputs, into=into)
            self._spare = SpareStep(**inputs, values=values, actions=actions, run=run)
        return self._spare

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        spare = self.spare()
        values = np.empty((len(starts), spare.values.shape[1]), np.float32)
        for first in range(0, len(starts), self._rows):
            part = slice(first, first + self._rows)
            used = slice(len(starts) - first)
            for name, buffer in spare.observations.items():
                buffer[used] = observations[name][part]
            spare.starts[used] = starts[part]
            spare.state[used] = 0 if state is None else state[part]
            spare.run()
            values[part] = spare.values[used]
        return values

    def _bind(
        self,
        observations: ArrayTree,
        starts: ArrayTree,
        state: np.ndarray,
        legal: ArrayTree,
        noise: ArrayTree,
        into: list[ArrayTree],
    ) -> Callable[..., object]:
        def bind(inputs: ArrayTree, state: np.ndarray, into: ArrayTree) -> Callable[..., object]:
            seen, starts, legal, noise = inputs
            arrays = (self._flat, seen, starts, state, legal, noise)
            return self.compiler.bind(act, (self.network,), *arrays, into=[*into, state] if state.size else into).run

        arguments = ((observations, starts, legal, noise), state, tuple(into))
        fewest_rows = _FEWEST_ROWS if self.network.architecture.is_dense else _FEWEST_IMAGES
        count = count_shards(self._rows, self._rows, fewest_rows, self._flat.size)
        if count == 1 or not self.compiler.prefers_native:
            return bind(*arguments)
        width = self._rows // count
        shards = [slice(first, first + width) for first in range(0, self._rows, width)]
        calls = [bind(*mapped(partial(_rows_in, shard), arguments)) for shard in shards]
        return ShardedCall(calls, lambda: self.compiler.threads)


def _rows_in(shard: slice, array: np.ndarray | EachStep | None) -> np.ndarray | EachStep | None:
    if isinstance(array, EachStep):
        return EachStep(array.rows[:, shard])
    return None if array is None else array[shard]


class StepMethodSource:
    """Acts through `policy.step(obs, state, mask)`, which says nothing of the distribution."""

    head_size = 0

    def __init__(self, policy: Agent, state: object, observation_space: Space, action_space: Space) -> None:
        bound = getattr(policy, "bound_network", None)  # if it is one of ours
        network = None if bound is None else bound.network
        self.transform = None if bound is None else bound.transform
        self.distribution = distribution_for(action_space) if network is None else network.distribution
        self.takes_previous_reward = network is not None and network.architecture.previous_reward
        self._policy = policy
        self.observation_space = observation_space
        self.state = None if state is None else np.array(state)

    def player(self, segment: Segment, noise: np.ndarray) -> Callable[[int], object]:
        def play(t: int) -> None:
            options = {} if segment.legal is None else {"action_masks": segment.legal[t].copy()}
            seen = self._seen(segment.observations, t)
            state = None if self.state is None else self.state.copy()
            actions, values, state, _ = self._policy.step(
                seen, state, segment.starts[t].copy(), **options, **self._reward(segment.observations, t)
            )
            self.state = None if state is None else np.array(state)
            segment.actions[t] = self.distribution.from_space(actions)
            segment.values[t] = np.reshape(values, (-1, 1))

        return play

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        values = []
        for row in range(len(starts)):  # a policy written for one environment takes no other batch size
            arguments = (self._seen(observations, [row]), None if state is None else state[[row]], starts[[row]])
            has_value = hasattr(self._policy, "value")
            more = self._reward(observations, [row])
            values.append(
                self._policy.value(*arguments, **more) if has_value else self._policy.step(*arguments, **more)[1]
            )
        return np.reshape(values, (-1, 1))

    def keeping(self) -> AbstractContextManager[object]:
        return nullcontext()

    def _reward(self, observations: Observations, index: Any) -> dict[str, np.ndarray]:
        return {PREVIOUS_REWARD: observations[PREVIOUS_REWARD][index][:, 0]} if self.takes_previous_reward else {}

    def _seen(self, observations: Observations, index: Any) -> Observation:
        rows = {name: array[index].copy() for name, array in observations.items()}
        # `step` centres large readings itself. With the offset back on, it arrives at these very numbers.
        for name, offset in ((self.transform and self.transform.offsets) or {}).items():
            rows[name] = rows[name].astype(offset.dtype) + offset
        return unflatten(self.observation_space, rows)
