"""The one loop that steps environments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..network.action_masks import legal_row
from ..network.bound import BoundNetwork
from ..network.definition import Decision
from ..network.distributions import clipped, distribution_for
from ..network.leaves import check_range, leaves_of, unflatten
from .action_sources import ActionSource, Observations
from .borrowing import Claim
from .environments import Environments, Transition
from .episodes import Tally
from .segment import Fault, Segment, first_fault
from .streams import Streams

# (step, decision, the actions that the environments got, what they answered) -> whether to go on
OnStep = Callable[[int, Decision, np.ndarray, Transition], bool]
_FLOAT32 = np.dtype(np.float32)
_SURELY_FINITE = 1e30  # in float32 too
_FEW = 64  # numbers, which Python adds sooner than NumPy sets up a call


@dataclass(frozen=True)
class Plan:
    horizon: int
    sequence_length: int
    streams: Streams
    bootstrap_time_limits: bool = True


class _Cutoff(NamedTuple):
    """An episode that was cut short, and what its value is bootstrapped from."""

    step: int
    environment: int
    observations: Observations  # a batch of one
    state: np.ndarray | None  # [1, state_size], before the reset


def _seems_finite(array: np.ndarray) -> bool:
    """The cheapest screen. A dot product can overflow on finite numbers, so False is never the verdict."""
    return isfinite(sum(array.ravel().tolist()) if array.size <= _FEW else np.vdot(array, array))


class Collector:
    """Carries observations, memory and episodes from one rollout to the next.

    After `collect`, `steps_taken` is short of the horizon if `on_step` asked to stop or if `fault` is set.
    """

    def __init__(self, env: Any, batch: Environments, source: ActionSource, plan: Plan) -> None:
        self.env, self.batch, self.source, self.plan = env, batch, source, plan
        self.tally = Tally(self.batch.size)
        self.fault: Fault | None = None
        self.steps_taken = 0
        self.describe_step: Callable[[int, int], str] = lambda t, index: f"at step {t + 1:,} (environment {index})"
        self._claim = Claim(env)
        self.distribution = distribution_for(self.batch.action_space)
        self.leaves = leaves_of(self.batch.observation_space)
        self._expected = [(leaf, leaf.name, (self.batch.size, *leaf.shape), leaf.dtype) for leaf in self.leaves]
        self._categories = [x for x in self.leaves if isinstance(x.space, spaces.Discrete | spaces.MultiDiscrete)]
        self._no_starts = np.zeros(self.batch.size, bool)
        self._starts = ~self._no_starts
        self._observations: Observations = {}
        self._cutoffs: list[_Cutoff] = []

    def collect(self, rng: Any, on_step: OnStep) -> Segment:
        batch, source, streams = self.batch, self.source, self.plan.streams
        to_space, space, length = self.distribution.to_space, batch.action_space, self.plan.sequence_length
        self.fault, self.steps_taken, self._cutoffs = None, 0, []
        if not self._observations or self._claim.disturbed:
            self._restart(0)
        source.prepare(rng)
        self.segment = segment = self._blank_segment()
        heads, values, actions, rewards = segment.heads, segment.values, segment.actions, segment.rewards[..., 0]
        continuous = isinstance(space, spaces.Box)
        for t in range(self.plan.horizon):
            if self.fault:
                break
            observations, masks = self._observations, batch.action_masks()
            for name, stored in segment.observations.items():
                stored[t] = observations[name]
            if segment.states is not None and t % length == 0:
                segment.states[t // length] = source.state
            starts = None if self._starts is self._no_starts else self._starts
            decision = source.play(observations, starts, None if masks is None else self._legal(t, masks))
            heads[t], values[t], actions[t], _ = decision
            if continuous and self._is_faulty("action", actions[t], t):
                break
            sent = clipped(space, to_space(decision.actions)) if continuous else to_space(decision.actions)
            transition = batch.step(sent)
            self._observations = self._read(transition.observations, t)
            self._starts = self._no_starts
            rewards[t], listed = transition.rewards, transition.rewards.tolist()
            self.tally.add(listed)
            if any(transition.infos) or streams.named:
                self._read_infos(t, sent, transition)
            if transition.finals or transition.idle is not None:
                self._close_episodes(t, transition)
            if streams.named or not -_SURELY_FINITE < sum(listed) < _SURELY_FINITE:
                self._is_faulty("reward", segment.rewards[t], t)
            if self.fault:
                break
            self.steps_taken = t + 1
            if not on_step(t, decision, sent, transition):
                break
            if self._claim.disturbed:
                self._cut_all_short(t)
        return self._finish()

    def reevaluate(self, bound: BoundNetwork) -> Segment:
        """The latest segment with the distributions, values and memory that `bound` gives it now."""
        old, length = self.segment, self.plan.sequence_length
        heads = np.empty((*old.valid.shape, self.distribution.head_size), np.float32)
        self.segment = segment = replace(old, heads=heads)
        first = bound.initial_state(self.batch.size) if old.states is None else old.states[0]
        states_after: dict[int, Any] = dict.fromkeys([len(heads) - 1, *(cutoff.step for cutoff in self._cutoffs)])
        for t, decision in enumerate(bound.retrace(old.observations, old.starts[:-1], old.actions, old.legal, first)):
            heads[t], segment.values[t] = decision.head, decision.values
            if t in states_after:
                states_after[t] = decision.state
            if segment.states is not None and (t + 1) % length == 0 and t + 1 < len(heads):
                segment.states[(t + 1) // length] = decision.state
        if self.source.state is not None:
            self.source.state[...] = states_after[len(heads) - 1]
            self._cutoffs = [one._replace(state=states_after[one.step][[one.environment]]) for one in self._cutoffs]
        self._bootstrap(
            lambda rows, starts, state: (
                bound.decide(rows, starts, first[[0] * len(starts)] if state is None else state).values
            )
        )
        return segment

    def abandon_episodes(self) -> None:
        """The next rollout opens with a reset."""
        self._observations = {}

    def state_dict(self) -> dict[str, Any]:
        under_way = bool(self._observations) and not self._claim.disturbed
        return {
            "environments": self.batch.state_dict(),
            "observations": {name: array.copy() for name, array in self._observations.items()} if under_way else None,
            "starts": self._starts.copy(),
            "state": None if self.source.state is None else self.source.state.copy(),
            "tally": self.tally.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any] | None) -> bool:
        """True if the episodes go on where they were; otherwise new ones open."""
        state = state if state is not None and len(state["starts"]) == self.batch.size else None
        restored = self.batch.load_state_dict(None if state is None else state["environments"])
        if state is None or not restored or state["observations"] is None:
            self.abandon_episodes()
            return False
        self._observations, self._starts, self._claim.disturbed = state["observations"], state["starts"], False
        if self.source.state is not None:
            self.source.state[...] = state["state"]
        self.tally.load_state_dict(state["tally"])
        return True

    def _blank_segment(self) -> Segment:
        steps, size, streams = self.plan.horizon, self.batch.size, len(self.plan.streams)
        state, sequences = self.source.state, -(-steps // self.plan.sequence_length)
        starts = np.zeros((steps + 1, size), bool)
        starts[0] = self._starts
        return Segment(
            observations={leaf.name: np.zeros((steps, size, *leaf.shape), leaf.dtype) for leaf in self.leaves},
            actions=np.zeros((steps, size, self.distribution.action_size), self.distribution.action_dtype),
            heads=np.zeros((steps, size, self.source.head_size), np.float32),
            rewards=np.zeros((steps, size, streams), np.float32),
            values=np.zeros((steps + 1, size, streams), np.float32),
            final_values=np.zeros((steps, size, streams), np.float32),
            starts=starts,
            terminated=np.zeros((steps, size), bool),
            truncated=np.zeros((steps, size), bool),
            valid=np.ones((steps, size), bool),
            idle=np.zeros((steps, size), bool),
            legal=None,
            states=None if state is None else np.zeros((sequences, *state.shape), np.float32),
            episodes=[],
        )

    def _restart(self, t: int) -> None:
        self._observations = self._read(self.batch.reset(), t)
        self._starts, self._claim.disturbed = ~self._no_starts, False
        self.tally.restart(range(self.batch.size))

    def _read(self, batched: Any, t: int) -> Observations:
        arrays = {}
        for leaf, name, shape, dtype in self._expected:
            array = np.asarray(leaf.pick(batched) if leaf.path else batched)
            if array.shape != shape:
                array = self._reshaped(name, array, shape)
            if array.dtype is not dtype:
                array = self._converted(name, array, dtype, t)
            elif dtype is _FLOAT32 and not _seems_finite(array):
                self._is_faulty(name, array, t)
            arrays[name] = array
        return arrays

    def _converted(self, name: str, array: np.ndarray, dtype: np.dtype, t: int) -> np.ndarray:
        if array.dtype.kind != "f":
            return array.astype(dtype)
        floats = array.astype(np.float32)
        return floats if self._is_faulty(name, floats, t) or dtype is _FLOAT32 else array.astype(dtype)

    @staticmethod
    def _reshaped(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if np.squeeze(array).shape != tuple(side for side in shape if side != 1):
            raise ValueError(f"the environment's {name} has shape {array.shape[1:]}; its space says {shape[1:]}")
        return array.reshape(shape)

    def _is_faulty(self, source: str, array: np.ndarray, t: int) -> bool:
        if not _seems_finite(array):
            self.fault = self.fault or first_fault(source, array, t)
        return self.fault is not None

    def _legal(self, t: int, masks: list[Any]) -> np.ndarray:
        if self.segment.legal is None:
            everything = np.ones((*self.segment.valid.shape, self.distribution.mask_size), bool)
            self.segment = replace(self.segment, legal=everything)
        assert self.segment.legal is not None
        legal = self.segment.legal[t]
        for index, mask in enumerate(masks):
            if mask is not None:
                try:
                    legal[index] = legal_row(self.distribution, mask)
                except ValueError as error:
                    raise ValueError(f"{self.describe_step(t, index)}, {error}") from None
        return legal

    def _read_infos(self, t: int, sent: np.ndarray, transition: Transition) -> None:
        segment, streams = self.segment, self.plan.streams
        for index, info in enumerate(transition.infos):
            if transition.idle is not None and transition.idle[index]:
                continue
            if "loss_mask" in info:
                mask = info["loss_mask"]
                if np.size(mask) != 1 or np.ravel(mask)[0] not in (0, 1):
                    where = self.describe_step(t, index)
                    raise ValueError(f'{where}, info["loss_mask"] is {mask!r}; expected one boolean')
                segment.valid[t, index] = np.ravel(mask)[0]
            if streams.named:
                step = self._step_of(t, index, sent, transition) if streams.has_callables else (None, None, None)
                segment.rewards[t, index] = streams.rewards(transition.rewards[index], step, info)

    def _step_of(self, t: int, index: int, sent: np.ndarray, transition: Transition) -> tuple[Any, Any, Any]:
        final, space = transition.finals.get(index), self.batch.observation_space
        before = {name: stored[t, index].copy() for name, stored in self.segment.observations.items()}
        after = {
            x.name: (self._observations[x.name][index] if final is None else x.pick(final)[0]) for x in self.leaves
        }
        after = before if final is None and index in transition.finals else after
        return unflatten(space, before), sent[index], unflatten(space, after)

    def _close_episodes(self, t: int, transition: Transition) -> None:
        segment = self.segment
        for index, final in transition.finals.items():
            episode = self.tally.close(index, transition.infos[index], transition.terminated[index])
            if episode is not None:
                segment.episodes.append(episode)
            if final is not None:
                segment.finals[t, index] = {
                    x.name: np.asarray(x.pick(final), x.dtype).reshape(1, *x.shape) for x in self.leaves
                }
            if not (transition.truncated[index] and self.plan.bootstrap_time_limits):
                segment.terminated[t, index] = True
            elif final is None:
                segment.truncated[t, index] = True
            else:
                self._note_cutoff(t, index, segment.finals[t, index])
        self._starts = transition.terminated | transition.truncated
        if transition.idle is not None:
            segment.idle[t] = transition.idle
            segment.valid[t, transition.idle], segment.rewards[t, transition.idle] = False, 0
            self.tally.restart(np.flatnonzero(transition.idle))
            self._starts |= transition.idle
        segment.starts[t + 1] = self._starts

    def _note_cutoff(self, t: int, index: int, observations: Observations) -> None:
        self.segment.truncated[t, index], self.segment.finals[t, index] = True, observations
        state = None if self.source.state is None else self.source.state[[index]]
        self._cutoffs.append(_Cutoff(t, index, observations, state))
        for name, array in observations.items():
            fault = first_fault(name, array, t) if array.dtype.kind == "f" else None
            self.fault = self.fault or (fault and fault._replace(environment=index))

    def _cut_all_short(self, t: int) -> None:
        """A callback has played on our environments, which ended our episodes as a time limit would."""
        for index in np.flatnonzero(~self._starts).tolist():
            self._note_cutoff(t, index, {name: array[[index]] for name, array in self._observations.items()})
        self._restart(t)
        self.segment.starts[t + 1] = True

    def _finish(self) -> Segment:
        segment, taken = self.segment, self.steps_taken
        if self.fault is None and taken == self.plan.horizon:
            for leaf in self._categories:
                check_range(leaf, segment.observations[leaf.name])
            segment.following.update(self._observations)
            self._bootstrap(self.source.values)
        # If the network went wrong first, then a bad observation or reward is only its consequence.
        for source, array in (("policy output", segment.heads), ("value", segment.values)):
            if not _seems_finite(array):
                self.fault = first_fault(source, array) or self.fault
        return segment

    def _bootstrap(self, values_of: Callable[[Observations, np.ndarray, Any], np.ndarray]) -> None:
        segment, cutoffs, state = self.segment, self._cutoffs, self.source.state
        values = values_of(
            {
                name: np.concatenate([now, *(c.observations[name] for c in cutoffs)])
                for name, now in self._observations.items()
            },
            np.concatenate([self._starts, np.zeros(len(cutoffs), bool)]),
            None if state is None else np.concatenate([state, *(cutoff.state for cutoff in cutoffs)]),
        )
        segment.values[-1] = values[: self.batch.size]
        segment.final_values[segment.truncated] = segment.values[:-1][segment.truncated]  # unless we know better
        for cutoff, value in zip(cutoffs, values[self.batch.size :], strict=True):
            segment.final_values[cutoff.step, cutoff.environment] = value
