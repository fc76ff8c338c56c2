"""The one loop that steps environments to learn from them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..addresses import aligned
from ..aliases import Action, Env, Observation, Tree
from ..envs.batch import Environments
from ..envs.borrowing import Claim
from ..envs.compiled_layers import CompiledLayers, compiled_layers
from ..envs.normalizers import Normalizer
from ..envs.transition import TERMINAL_MASK, Transition, mentions
from ..envs.workers import Workers
from ..network.action_masks import legal_row, legal_rows
from ..network.actions import each_action, sender
from ..network.bound import BoundNetwork
from ..network.distributions import Categorical
from ..network.leaves import PREVIOUS_REWARD, check_range, flatten, leaves_of, unflatten
from ..network.transform import InputTransform
from ..trees import mapped
from .action_sources import ActionSource, CompiledSource, Observations
from .ahead import RunAhead
from .compiled_rollout import CompiledRollout
from .drift import Drift
from .episodes import EpisodeStatistics
from .observation_rows import ObservationRows, rows_for
from .segment import Fault, Segment, first_fault
from .streams import Streams

# (step, the actions that the environments got, what they answered) -> whether to go on
OnStep = Callable[[int, np.ndarray, Transition], bool]


@dataclass(frozen=True)
class RolloutConfig:
    horizon: int
    sequence_length: int
    streams: Streams
    bootstrap_time_limits: bool = True
    needs_values: bool = True


class Collector:
    """Carries observations, memory and episodes from one rollout to the next, which reuses the segment's arrays.

    A step does as little as it can: what can wait is checked and counted once, on whole arrays. After `collect`,
    `steps_taken` is short of the horizon if `on_step` asked to stop. If `fault` is set, the segment is of no use.
    """

    def __init__(self, env: Env, batch: Environments, source: ActionSource, rollout_config: RolloutConfig) -> None:
        self.env = env
        self.batch = batch
        self.source = source
        self.rollout_config = rollout_config
        self.space = source.observation_space
        self.distribution = source.distribution
        self.fault: Fault | None = None
        self.steps_taken = 0
        self.describe_step: Callable[[int, int], str] = lambda t, index: f"at step {t + 1:,} (environment {index})"
        self.leaves = leaves_of(self.space)
        self._episode_statistics = EpisodeStatistics(batch.size)
        self._counted_steps = 0
        self._claim = Claim(env)
        self._following: Observations = {}  # where the episodes stand; empty if new ones must open
        self._raw_following: Observations = {}
        self._raw_finals: dict[tuple[int, int], Observations] = {}
        self._opening: Observation = None  # of episodes that have been opened ahead of the rollout
        self._starts = np.ones(batch.size, bool)
        self._states_at_cutoffs: dict[
            tuple[int, int], np.ndarray | None
        ] = {}  # by step and environment, before the reset
        self._sizes: Any = None
        self._compiled_layers = compiled_layers(env, batch)
        self._whole: CompiledRollout | None = None
        self.drift = Drift.of_zeros(batch.size, self.distribution.action_size)  # for `collect_whole`
        self.segment: Segment
        self.rows: ObservationRows

    @property
    def episode_statistics(self) -> EpisodeStatistics:
        self._count_steps()
        return self._episode_statistics

    def _count_steps(self) -> None:
        if self._counted_steps < self.steps_taken:
            self._episode_statistics.add(self._earned[self._counted_steps : self.steps_taken])
            self._counted_steps = self.steps_taken

    def first_observations(self) -> Observations:
        """[N, ...], as the environments give them: those with which the next rollout starts new episodes."""
        self.abandon_episodes()
        self._opening = self.batch.reset()
        self._claim.disturbed = False
        return flatten(self.leaves, self._opening)

    def collect(
        self, noise: Callable[[tuple[int, int]], np.ndarray] | None, on_step: OnStep, workers: Workers | None = None
    ) -> Segment:
        """`noise((steps, environments))` gives what the distribution turns into samples.

        With the environments' `workers`, each goes at its own pace. `on_step` must then leave them alone.
        """
        self._begin(noise)
        ahead = None if workers is None else self._run_ahead(workers)
        with self.source.keeping():
            self._take_steps(on_step, ahead or self.batch)
            segment = self._finish()
        if ahead is not None and ahead.is_ahead:  # the rollout has ended early
            self.abandon_episodes()
        return segment

    def _run_ahead(self, workers: Workers) -> RunAhead:
        source = cast(CompiledSource, self.source)
        rows = rows_for(self.leaves, (1, 1), source.takes_previous_reward, source.transform, None)
        return RunAhead(workers, source, rows, self.noise, self.batch.action_masks())

    @property
    def can_run_whole(self) -> bool:
        """Whether the environments are compiled, and tell nothing that needs Python before the next step."""
        layers = self._compiled_layers
        if layers is None or not isinstance(self.source, CompiledSource) or self.rollout_config.streams.has_callables:
            return False
        return self._are_rows(layers.envs.record.legal) and self._is_transform_compiled(layers.normalizer)

    def _is_transform_compiled(self, normalizer: Normalizer | None) -> bool:
        transform = cast(InputTransform, self.source.transform)
        if normalizer is None:
            return transform.changes_nothing
        own = normalizer.normalization().observations
        is_all_its_own = not transform.offsets and own.keys() == transform.normalization.observations.keys()
        # The first steps decide where new statistics are centred, which takes float64.
        is_seeded = not normalizer.training or all(statistics.count >= 1 for statistics in own.values())
        return is_all_its_own and is_seeded and not self.source.takes_previous_reward

    def _are_rows(self, masks: np.ndarray | None) -> bool:
        """Whether compiled environments' masks are as the policy takes them."""
        shape = (self.batch.size, self.distribution.mask_size)
        is_flat = isinstance(self.distribution, Categorical)
        return masks is None or (is_flat and np.shape(masks) == shape and np.asarray(masks).dtype == bool)

    def collect_whole(self, noise: Callable[[tuple[int, int]], np.ndarray], drift: Drift | None = None) -> Segment:
        """What `collect` gives, in one call of compiled code."""
        self._begin(noise)
        self._set_legal(0, self.batch.action_masks() or ())
        segment = self.segment
        source = cast(CompiledSource, self.source)
        whole = self._whole
        if whole is None or whole.play is not source.player(segment, self.noise) or whole.drift is not drift:
            whole = self._whole = CompiledRollout(
                cast(CompiledLayers, self._compiled_layers),
                source,
                segment,
                self.rows.shown,
                self._legal,
                self.noise,
                self.rollout_config.sequence_length,
                drift,
            )
        if segment.states is not None:
            segment.states[0] = source.state
        with source.keeping():
            whole.run()
            self._read_record(whole)
            return self._finish()

    def _read_record(self, whole: CompiledRollout) -> None:
        segment = self.segment
        record = whole.record
        shown_finals, raw_finals, paid = whole.wrappers.end(record.finals, record.rewards[..., 0], record.ended)
        self._earned[:] = record.rewards[..., 0]
        self._paid[:] = paid
        self._is_reward_as_shown[:] = False
        self.rows.store_whole(whole.wrappers.stacks)
        if self.rollout_config.streams.named:
            segment.rewards[:] = self.rollout_config.streams.rewards_in_columns(self._paid, record.info)
        self.steps_taken = self._counted_steps = self.rollout_config.horizon
        segment.truncated[:] = record.truncated & self.rollout_config.bootstrap_time_limits
        segment.terminated[:] = record.ended ^ segment.truncated
        if (mask := record.info.get("loss_mask")) is not None:
            if mask.size != segment.valid.size or not np.isin(mask, (0, 1)).all():
                raise ValueError(f'info["loss_mask"] holds {np.unique(mask)}; expected one boolean at each step')
            segment.valid[:] = mask.reshape(segment.valid.shape)
        ends = np.argwhere(record.ended).tolist()
        segment.episodes.extend(self._episode_statistics.add_whole(self._earned, ends, record.info))
        for kept, rows, finals in (
            (segment.finals, self.rows.shown, shown_finals),
            (self._raw_finals, self.rows.raw, raw_finals),
        ):
            lasts = {name: finals.get(name, x[1:][record.ended]).astype(x.dtype) for name, x in rows.items()}
            for row, (t, index) in enumerate(ends):
                kept[t, index] = {name: x[row : row + 1] for name, x in lasts.items()}
        for t, index in np.argwhere(segment.truncated).tolist():
            self._states_at_cutoffs[t, index] = whole.memory_at_cutoff(t, index)
            if record.legal is not None and not self.rollout_config.needs_values:
                self._note_final_mask(t, index, record.info[TERMINAL_MASK][t, index])
        if segment.legal is not None:
            firsts = np.cumsum([0, *cast(Categorical, self.distribution).sizes[:-1]])
            for t in np.flatnonzero(~np.logical_or.reduceat(segment.legal, firsts, axis=2).all(axis=(1, 2))).tolist():
                self._set_legal(t, list(segment.legal[t]))  # which says what has no legal action

    def _take_steps(self, on_step: OnStep, batch: Environments | RunAhead) -> None:
        segment = self.segment
        source = self.source
        rows = self.rows
        # Looked up once, since a step of a small task takes only microseconds.
        actions = segment.actions
        states = segment.states
        length = self.rollout_config.sequence_length
        paid = self._paid
        store = rows.store
        claim = self._claim
        named = self.rollout_config.streams.named
        send = self._send
        masks_of = batch.action_masks
        step = batch.step
        continuous = actions.dtype.kind == "f"
        scales_rewards = self._earned is not paid
        feeds_rewards = PREVIOUS_REWARD in rows.shown
        play = None

        def starts() -> np.ndarray:
            ended = transition.terminated | transition.truncated
            return ended if transition.idle is None else ended | transition.idle

        for t in range(self.rollout_config.horizon if rows.fault is None else 0):
            if (masks := masks_of()) is not None or play is None:
                self._set_legal(t, masks or ())
                play = source.player(self.segment, self.noise)
            if states is not None and t % length == 0:
                states[t // length] = source.state
            play(t)
            chosen = actions[t]
            if continuous and not isfinite(sum(chosen.ravel().tolist())):  # which no environment should be given
                self.fault = first_fault("action", chosen, t)
                break
            sent = send(chosen)
            transition = step(sent)
            store(t + 1, transition.observations, starts)
            paid[t] = transition.rewards
            self.steps_taken = t + 1
            if scales_rewards:
                self._store_rewards(t)
            if feeds_rewards:
                rows.store_previous_rewards(t + 1, self._earned[t])
            if named or mentions(transition.infos, "loss_mask"):
                self._read_infos(t, sent, transition)
            if transition.finals or transition.idle is not None:
                self._close_episodes(t, transition)
            if not on_step(t, sent, transition) or rows.fault:
                break
            if claim.disturbed:
                self._cut_all_short(t)

    def _store_rewards(self, t: int) -> None:
        """Both sides of a scaling, of which the environments have given one."""
        if (normalizers := self.batch.normalizers) is not None:
            self._earned[t] = normalizers.rewards
            self._is_reward_as_shown[t] = normalizers.is_reward_changed
        elif (transform := self.source.transform) is not None:
            self._earned[t] = self._paid[t]
            self._paid[t] = transform.normalization.normalize_rewards(self._earned[t])

    def reevaluate(self, bound: BoundNetwork) -> Segment:
        """The latest segment with the distributions, values and memory that `bound` gives it now."""
        old = self.segment
        length = self.rollout_config.sequence_length
        segment = replace(old, heads=np.empty((*old.valid.shape, self.distribution.head_size), np.float32))
        first = bound.initial_state(self.batch.size) if old.states is None else old.states[0]
        for t, decision in enumerate(bound.retrace(old.observations, old.starts[:-1], old.actions, old.legal, first)):
            segment.heads[t] = decision.head
            segment.values[t] = decision.values
            for index in np.flatnonzero(old.truncated[t]).tolist() if segment.states is not None else ():
                if (t, index) in self._states_at_cutoffs:
                    self._states_at_cutoffs[t, index] = decision.state[[index]]
            if segment.states is not None and (t + 1) % length == 0 and t + 1 < len(old.valid):
                segment.states[(t + 1) // length] = decision.state
        if self.source.state is not None:
            self.source.state[...] = decision.state

        def values_of(rows: Observations, starts: np.ndarray, state: Any) -> np.ndarray:
            return bound.decide(rows, starts, bound.initial_state(len(starts)) if state is None else state).values

        self._bootstrap(values_of)
        return self._with_raw(segment)

    def copy_for_user(self) -> Segment:
        """Of the latest segment, with the observations that `predict` would take."""
        return replace(self.segment, observations={name: x[:-1] for name, x in self.rows.given.items()}).copy()

    def actions_in_space(self, actions: np.ndarray) -> Action:
        """[T, N, ...], unclipped."""
        rows = self.distribution.to_space(actions.reshape(-1, actions.shape[2]))
        return mapped(lambda part: part.reshape(*actions.shape[:2], *part.shape[1:]), rows)

    def abandon_episodes(self) -> None:
        """The next rollout starts with a reset."""
        self._following = {}
        self._opening = None

    def state_dict(self) -> Tree:
        under_way = bool(self._following) and not self._claim.disturbed
        return {
            "environments": self.batch.state_dict(),
            "observations": self._following if under_way else None,
            "raw_observations": self._raw_following if under_way else None,
            "starts": self._starts,
            "state": None if self.source.state is None else self.source.state.copy(),
            "tally": self.episode_statistics.state_dict(),
        }

    def load_state_dict(self, state: Tree | None) -> bool:
        """True if the episodes go on where they were; otherwise new ones open."""
        state = state if state is not None and len(state["starts"]) == self.batch.size else None
        restored = self.batch.load_state_dict(None if state is None else state["environments"])
        if state is None or not restored or state["observations"] is None:
            self.abandon_episodes()
            return False
        self._following = state["observations"]
        self._starts = state["starts"]
        self._claim.disturbed = False
        self._raw_following = state.get("raw_observations") or {}
        if self.source.state is not None:
            self.source.state[...] = state["state"]
        self.episode_statistics.load_state_dict(state["tally"])
        return True

    def __getstate__(self) -> dict[str, Any]:
        """In a copy, the segment's arrays would no longer be views of ours."""
        return {**vars(self), "_sizes": None, "_whole": None, "_send": None}

    def _begin(self, noise: Callable[[tuple[int, int]], np.ndarray] | None) -> None:
        steps = self.rollout_config.horizon
        size = self.batch.size
        state = self.source.state
        inputs = None if self.source.transform is None else self.source.transform.outline()
        sizes = (steps, self.rollout_config.sequence_length, len(self.rollout_config.streams), np.shape(state), inputs)  # type: ignore[arg-type]
        if sizes != self._sizes:
            self._sizes = sizes
            self._allocate()
        self.fault = None
        self.steps_taken = 0
        self._counted_steps = 0
        self._states_at_cutoffs = {}
        # As `replace`, which would take a twentieth of a short rollout's time.
        fresh: dict[str, Any] = {"episodes": [], "finals": {}, "following": {}, "final_legal": {}}
        self.segment = segment = Segment(**vars(self.segment) | fresh)
        self.rows.fault = None
        self._raw_finals = {}
        self._flags[:] = False
        segment.valid[:] = True
        if segment.legal is not None:
            segment.legal[:] = True
        if noise is not None:
            self.noise[...] = noise((steps, size))
        raw = self._following if self.rows.raw is self.rows.shown else self._raw_following
        if not self._following or self._claim.disturbed or raw.keys() != self.rows.raw.keys():
            self._restart(0)
            return
        segment.starts[0] = self._starts
        for name, array in self.rows.shown.items():
            array[0] = self._following[name]
        for name, array in () if raw is self._following else self.rows.raw.items():
            array[0] = raw[name]

    def _allocate(self) -> None:
        steps = self.rollout_config.horizon
        size = self.batch.size
        state = self.source.state
        streams = len(self.rollout_config.streams)
        transform = self.source.transform
        normalizers = self.batch.normalizers
        self.rows = rows_for(self.leaves, (steps + 1, size), self.source.takes_previous_reward, transform, normalizers)
        self._send = sender(self.distribution, self.batch.action_space, size)
        self.noise = aligned((steps, size, self.distribution.noise_size))
        # What the learner is paid, and what the environments paid. They differ only if rewards are scaled.
        self._paid = np.zeros((steps, size))
        is_scaled = normalizers is not None or (transform is not None and transform.normalization.rewards is not None)
        self._earned = np.zeros((steps, size)) if is_scaled else self._paid
        self._is_reward_as_shown = np.zeros((steps, size), bool)
        self._legal: np.ndarray | None = None  # the segment's, with the row after the last
        starts, terminated, truncated, idle = self._flags = np.zeros((4, steps + 1, size), bool)
        self.segment = Segment(
            observations={name: array[:-1] for name, array in self.rows.shown.items()},
            actions=aligned((steps, size, self.distribution.action_size), self.distribution.action_dtype),
            heads=aligned((steps, size, self.source.head_size)),
            rewards=aligned((steps, size, streams)),
            values=aligned((steps + 1, size, streams)),
            final_values=aligned((steps, size, streams)),
            starts=starts,
            terminated=terminated[:-1],
            truncated=truncated[:-1],
            valid=np.ones((steps, size), bool),
            idle=idle[:-1],
            legal=None,
            states=None if state is None else aligned((-(-steps // self.rollout_config.sequence_length), *state.shape)),
            episodes=[],
        )

    def _restart(self, t: int) -> None:
        opening = self.batch.reset() if self._opening is None or self._claim.disturbed else self._opening
        self._opening = None
        self.rows.store(t, opening, lambda: True)
        if self.source.state is not None:  # a start clears it by a product, which a NaN would survive
            np.nan_to_num(self.source.state, copy=False)
        self.segment.starts[t] = True
        self._claim.disturbed = False
        self.episode_statistics.restart(range(self.batch.size))

    def _set_legal(self, t: int, masks: Any) -> None:
        if masks and self.segment.legal is None:
            self._legal = np.ones((*self.segment.starts.shape, self.distribution.mask_size), bool)
            self.segment = replace(self.segment, legal=self._legal[:-1])
        for index, mask in enumerate(masks):
            if mask is not None:
                try:
                    self.segment.legal[t, index] = legal_row(self.distribution, mask)  # type: ignore[index]
                except ValueError as error:
                    raise ValueError(f"{self.describe_step(t, index)}, {error}") from None

    def _read_infos(self, t: int, sent: np.ndarray, transition: Transition) -> None:
        segment = self.segment
        streams = self.rollout_config.streams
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
                segment.rewards[t, index] = streams.rewards(self._paid[t, index], step, info)

    def _step_of(
        self, t: int, index: int, sent: np.ndarray, transition: Transition
    ) -> tuple[Observation, Action, Observation]:
        final = transition.finals.get(index)
        space = self.space
        later = index not in transition.finals
        before, after = ({name: x[at, index].copy() for name, x in self.rows.given.items()} for at in (t, t + later))
        if final is not None:
            shown, raw = self.rows.final(t, index, final)
            after = {
                name: (shown if x is self.rows.shown[name] else raw)[name][0] for name, x in self.rows.given.items()
            }
        return unflatten(space, before), each_action(self.batch.action_space, sent)[index], unflatten(space, after)

    def _close_episodes(self, t: int, transition: Transition) -> None:
        segment = self.segment
        episode_statistics = self.episode_statistics
        for index, final in transition.finals.items():
            segment.starts[t + 1, index] = True
            if episode := episode_statistics.close(index, transition.infos[index], transition.terminated[index]):
                segment.episodes.append(episode)
            is_cut_short = transition.truncated[index] and self.rollout_config.bootstrap_time_limits
            (segment.truncated if is_cut_short else segment.terminated)[t, index] = True
            if final is not None:
                self._note_final(t, index, *self.rows.final(t, index, final), is_cut_short)
            if is_cut_short and not self.rollout_config.needs_values:
                self._note_final_mask(t, index, transition.infos[index].get(TERMINAL_MASK))
        if (idle := transition.idle) is not None:
            segment.idle[t] = idle
            segment.valid[t, idle] = False
            segment.rewards[t, idle] = 0
            self._paid[t, idle] = 0
            self._earned[t, idle] = 0
            segment.starts[t + 1] |= idle
            episode_statistics.restart(np.flatnonzero(idle))

    def _note_final_mask(self, t: int, index: int, mask: ArrayLike | None) -> None:
        """One that leaves no action says only that the episode is over."""
        if mask is not None:
            with suppress(ValueError):
                self.segment.final_legal[t, index] = legal_row(self.distribution, mask).copy()

    def _note_final(self, t: int, index: int, shown: Observations, raw: Observations, is_cut_short: bool) -> None:
        self.segment.finals[t, index] = shown
        self._raw_finals[t, index] = raw
        if is_cut_short:
            self._states_at_cutoffs[t, index] = None if self.source.state is None else self.source.state[[index]]

    def _cut_all_short(self, t: int) -> None:
        """A callback has played on our environments, which ended our episodes as a time limit would."""
        for index in np.flatnonzero(~self.segment.starts[t + 1]).tolist():
            self.segment.truncated[t, index] = True
            shown, raw = (
                {name: x[t + 1, [index]] for name, x in rows.items()} for rows in (self.rows.shown, self.rows.raw)
            )
            self._note_final(t, index, shown, raw, is_cut_short=True)
        self._restart(t + 1)

    def rewards_so_far(self) -> np.ndarray:
        """[T, N, K]."""
        if not self.rollout_config.streams.named:
            with np.errstate(over="ignore"):  # which is then found as an infinity
                self.segment.rewards[: self.steps_taken, :, 0] = self._paid[: self.steps_taken]
        return self.segment.rewards

    def _finish(self) -> Segment:
        segment = self.segment
        taken = self.steps_taken
        self._following = {name: array[taken].copy() for name, array in self.rows.shown.items()}
        self._starts = segment.starts[taken].copy()
        self._count_steps()
        self.rewards_so_far()
        segment.following.update(self._following)
        self.fault = self.rows.fault or self.fault
        self.fault = self._first_fault()
        if self.fault is None and taken == self.rollout_config.horizon:
            for leaf in self.leaves:
                check_range(leaf, segment.observations[leaf.name])
            if self.source.transform is not None:
                self.source.transform.network.check_ids(segment.observations)
            if self.rollout_config.needs_values:
                self._bootstrap(self.source.values)
                self.fault = first_fault("value", segment.values)
            elif (masks := self.batch.action_masks()) is not None:
                segment = replace(segment, following_legal=legal_rows(self.distribution, masks, self.batch.size))
        return self._with_raw(segment)

    def _with_raw(self, segment: Segment) -> Segment:
        if self.rows.raw is self.rows.shown and self._earned is self._paid:
            return segment
        self._raw_following = {name: array[self.steps_taken].copy() for name, array in self.rows.raw.items()}
        raw = replace(
            segment,
            observations={name: array[:-1] for name, array in self.rows.raw.items()},
            rewards=np.where(self._is_reward_as_shown, self._paid, self._earned)[..., None],
            is_reward_as_shown=self._is_reward_as_shown,
            finals=self._raw_finals,
            following=self._raw_following,
        )
        return replace(segment, raw=raw)

    def _first_fault(self) -> Fault | None:
        """The earliest, since each bad number breeds others. In a step, the network comes before the environment."""
        segment = self.segment
        taken = self.steps_taken
        played = taken + (self.fault is not None)
        floats = [(x.name, self.rows.shown[x.name]) for x in self.leaves if x.dtype.kind == "f"]
        found = [first_fault(name, array[0], 0) for name, array in floats]
        found += [first_fault("policy output", segment.heads[:played]), first_fault("value", segment.values[:played])]
        found += [self.fault, *(first_fault(name, array[1 : taken + 1]) for name, array in floats)]
        for t, index in self._states_at_cutoffs:
            faults = (first_fault(name, segment.finals[t, index][name], t) for name, _ in floats)
            found += [fault._replace(environment=index) for fault in faults if fault]
        found.append(first_fault("reward", segment.rewards[:taken]))
        return min(filter(None, found), key=lambda fault: fault.step or 0, default=None)

    def _bootstrap(self, values_of: Callable[[Observations, np.ndarray, np.ndarray | None], np.ndarray]) -> None:
        segment = self.segment
        cutoffs = self._states_at_cutoffs
        state = self.source.state
        size = self.batch.size
        observations = self._following
        starts = self._starts
        if cutoffs:
            finals = [segment.finals[place] for place in cutoffs]
            observations = {
                name: np.concatenate([x, *(one[name] for one in finals)]) for name, x in observations.items()
            }
            starts = np.concatenate([starts, np.zeros(len(cutoffs), bool)])
            state = None if state is None else np.concatenate([state, *cutoffs.values()])
        values = values_of(observations, starts, state)
        segment.values[-1] = values[:size]
        # The last step's value stands in for that of a final observation which is not known.
        np.multiply(segment.values[:-1], segment.truncated[..., None], out=segment.final_values)
        for place, value in zip(cutoffs, values[size:], strict=True):
            segment.final_values[place] = value
