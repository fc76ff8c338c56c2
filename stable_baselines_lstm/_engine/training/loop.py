"""The one training loop. Every decision in it is taken from gathered values, so that all ranks take it alike."""

import math
import time
import warnings
from collections.abc import Hashable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..checkpoint.checkpoints import Checkpoints
from ..config import saved_code
from ..config.config import Config
from ..envs.normalizers import stacked_frames
from ..envs.transition import Transition
from ..learning.learner import Learner
from ..parallel.errors import SharedError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..rollout.episodes import logged_keys
from ..rollout.segment import Episode, Fault, Segment, UpdateFault
from ..seeds import Purpose, stream
from ..trainer.hooks import Hooks
from ..trainer.options import LearnOptions, LoopConventions
from ..trainer.placement import placed
from ..trainer.progress import Progress
from ..trainer.trainer import Trainer
from .agreement import check_settings_equal_across_ranks, check_weights_equal_across_ranks, synchronize
from .recovery import Recovery, blamed, refuse_bad_weights
from .reporting import Reporter
from .signals import Signals
from .watchdog import Watchdog

_ITERATIONS_BETWEEN_DRIFT_CHECKS = 10


class _Status(NamedTuple):
    """What a rank tells the others after each rollout."""

    fault: Fault | None
    signal: int | None
    stop_requested: bool
    checkpoint_due: bool
    is_listened_to: bool
    episodes: list[Episode]
    has_steps_that_count: bool
    is_limited_by_masks: bool


def check_ready(trainer: Trainer, options: LearnOptions, conventions: LoopConventions) -> None:
    """Raise whatever can be foreseen, before anything has changed."""
    if trainer.env is None:
        raise ValueError("the model has no environment to learn in; pass env= to load, or call set_env(env)")
    saved_code.refuse_missing(trainer.config.saved())
    trainer.check_config()
    trainer.check_size(trainer.n_envs)
    trainer.check_network()
    trainer.begin_learning(options.total_timesteps)
    rollout_steps = trainer.n_envs * trainer.rollout_config().horizon
    if conventions.rounds_down and 0 < options.total_timesteps < rollout_steps:
        warnings.warn(
            f"total_timesteps is {options.total_timesteps}, less than one rollout of {rollout_steps} steps, "
            "so nothing is learned; raise it, or lower n_steps",
            stacklevel=3,
        )


def train(trainer: Trainer, options: LearnOptions, conventions: LoopConventions, hooks: Hooks) -> None:
    """Collective."""
    before = trainer.state.copy()
    with collectively(trainer.config.comm) as group, trainer.training():
        sizes = {
            "number of environments": trainer.n_envs,
            "number of loss terms, with peers'": len(trainer.extra_losses(trainer.config)),
        }
        synchronize(trainer, group, total_timesteps=float(options.total_timesteps), **sizes)
        if group.broadcast(options.reset_num_timesteps):
            trainer.state.num_timesteps = 0
        with placed(trainer.config, trainer.n_envs, trainer.bound, group):
            _Loop(trainer, options, conventions, hooks, group).run()
    trainer.end_learning(before)


class _Loop:
    def __init__(
        self, trainer: Trainer, options: LearnOptions, conventions: LoopConventions, hooks: Hooks, group: Group
    ) -> None:
        self._trainer = trainer
        self._options = options
        self._conventions = conventions
        self._hooks = hooks
        self._group = group
        self._state = trainer.state
        self._signals = Signals()
        self._checkpoint_due = False
        self._progress = Progress(
            total=options.total_timesteps,
            window=conventions.episode_window,
            rounds_down=conventions.rounds_down,
            info_keys=logged_keys(trainer.config.info_keys),
        )
        self._checkpoints = Checkpoints(trainer, options, conventions, group, self._progress)
        self._reporter = Reporter(self._progress, trainer.config.verbose, group.rank == 0)
        self._recovery = Recovery(trainer, self._progress, hooks, self._checkpoints, self._signals)
        self._cached_for = trainer.bound
        self._cache: dict[Hashable, Any] = {}
        if not conventions.continues_episodes:
            trainer.collector = None
        self._collector = trainer.current_collector()

    def run(self) -> None:
        with closing(self._reporter):
            with (
                closing(self._checkpoints),
                self._signals.watching(self._checkpoints.enabled, self._group.size > 1),
                Watchdog(self._options.stall_timeout, self._group.rank, self._signals).watching(),
            ):
                try:
                    self._open()
                    stopped = False
                    while not stopped and not self._is_over():
                        stopped = not self._iterate()
                    self._close(stopped)
                except BaseException:
                    self._collector.abandon_episodes()
                    raise
            self._hooks.end()

    def _open(self) -> None:
        options = self._options
        self._hooks.attach()
        new_run = not self._recovery.resume() and self._state.num_timesteps == 0
        self._reporter.open(self._trainer.config.tensorboard_log, options.tb_log_name, new_run, options.progress_bar)
        total = options.total_timesteps
        variables = {
            **vars(options),
            **dict.fromkeys(("t_start", "t_first_start"), time.time()),
            "writer": self._reporter.writer,
            "new_tb_log": new_run,
            "n_updates": int(total // self._batch_steps) if total < math.inf else math.inf,
        }
        self._hooks.start(self._progress, variables)
        self._recovery.resume_global_random()

    def _is_over(self) -> bool:
        self._collector = self._trainer.current_collector()
        return self._checkpoints.call_has_finished or self._progress.is_complete(self._batch_steps)

    def _iterate(self) -> bool:
        """False if a callback has stopped the training."""
        self._recovery.open_iteration(self._checkpoint_due)
        try:
            self._seed_environments()
            self._choose_offsets()
            segment, status = self._roll_out()
            statuses = self._group.gather(status)
            if not self._goes_on(statuses):
                return False
            assert segment is not None
            row = self._learn_from(segment, statuses)
            self._advance(statuses)
            self._report(row, statuses)
        except BaseException as error:
            # With several ranks, the others may not be there to take part in a checkpoint.
            if self._group.size == 1 and not isinstance(error, SharedError):
                self._recovery.save_last_whole_iteration()
            raise
        return True

    def _seed_environments(self) -> None:
        if self._trainer.seeds_pending and self._trainer.config.seed is not None:
            seeds = self._stream(Purpose.ENVIRONMENTS).integers(2**30, size=self._collector.batch.size)
            with self._signals.excusing_errors():
                self._collector.batch.seed(seeds.tolist())
        self._trainer.seeds_pending = False

    def _choose_offsets(self) -> None:
        """A new model centres readings that are too large for float32 on rank 0's first."""
        transform = self._trainer.bound.transform
        first = None
        if not transform.awaits_offsets:
            return
        with self._signals.excusing_errors():
            first = {name: np.asarray(rows)[0] for name, rows in self._collector.first_observations().items()}
        if (first := self._group.broadcast(first)) is not None:
            transform.choose_offsets(first, stacked_frames(self._trainer.env))

    def _roll_out(self) -> tuple[Segment | None, _Status]:
        state = self._state
        hooks = self._hooks
        signals = self._signals
        collector = self._collector
        stride = self._stride
        alone = self._group.size == 1
        after_step = None
        game = self._trainer.self_play
        left = self._progress.total - self._progress.steps
        if self._conventions.shortens_last_rollout and left < self._batch_steps:
            collector.rollout_config = replace(collector.rollout_config, horizon=math.ceil(left / stride))
        collector.describe_step = lambda t, index: self._describe(self._group.rank, t, index)
        collector.fault = None
        collector.steps_taken = 0
        # A policy whose `step` is overridden, or that a callback asks, draws what ours draws from the first.
        self._trainer.built_policy.draw_from(
            partial(stream, self._trainer.seed(), Purpose.ACTIONS, self._group.rank, state.iterations)
        )

        def on_step(t: int, sent: np.ndarray, transition: Transition) -> bool:
            state.num_timesteps += stride
            if after_step is not None:
                after_step(t, sent, transition)
            if game is not None:
                game._check_learner(collector.rows.raw, t, sent)
            if hooks.is_given:
                hooks.step(collector, t, sent, transition)
            return signals.received is None and not (hooks.stop_requested and alone)

        segment = None
        with signals.excusing_errors():
            if game is not None:
                game._follow(self._trainer.bound, self._trainer.env, state.iterations)
            hooks.start_rollout()
            explorer = self._trainer.explorer(collector, self._stream(Purpose.ACTIONS), stride)
            after_step = explorer.after_step
            if collector.can_run_whole and after_step is None and not hooks.is_given:
                segment = explorer.finish(collector.collect_whole(explorer.noise))
                state.num_timesteps += stride * collector.steps_taken
            else:
                segment = explorer.finish(collector.collect(explorer.noise, on_step))
        # Other ranks' callbacks may be waiting for ours in a collective of their own.
        for _ in range(0 if alone else collector.rollout_config.horizon - collector.steps_taken):
            state.num_timesteps += stride
            with signals.excusing_errors():
                hooks.idle_step()
        return segment, _Status(
            fault=collector.fault,
            signal=signals.received,
            stop_requested=hooks.stop_requested,
            checkpoint_due=self._checkpoints.is_due(),
            is_listened_to=self._reporter.is_listened_to,
            episodes=[] if segment is None else segment.episodes,
            has_steps_that_count=segment is not None and bool(segment.valid.any() or segment.idle.all()),
            is_limited_by_masks=segment is not None and segment.legal is not None and not segment.legal.all(),
        )

    def _goes_on(self, statuses: list[_Status]) -> bool:
        """Closes the rollout. Raises if any rank has met a signal or a bad number."""
        self._checkpoint_due = statuses[0].checkpoint_due
        self._recovery.obey((status.signal for status in statuses), in_rollout=True)
        for rank, status in enumerate(statuses):
            if status.fault is not None:
                self._fail(status.fault, rank)
        if (normalizer := self._trainer.vec_normalize) is not None:
            normalizer.pool(self._group)
        stopping = any(status.stop_requested for status in statuses)
        if not stopping or self._conventions.ends_a_stopped_rollout:
            self._hooks.end_rollout(self._collector)
        if stopping:
            self._recovery.save_opening()
        elif self._group.rank == 0 and not any(status.has_steps_that_count for status in statuses):
            warnings.warn(
                'info["loss_mask"] hides every step of a rollout, so nothing is learned from it', stacklevel=1
            )
        return not stopping

    def _learn_from(self, segment: Segment, statuses: list[_Status]) -> dict[str, float]:
        trainer = self._trainer
        bound = trainer.bound
        config = trainer.config.at(self._progress.remaining(self._batch_steps))
        algorithm = trainer.make_algorithm(config)
        learner = self._learner(config, statuses)
        if self._group.size > 1:  # a callback may have changed a setting on one rank alone
            sizes = {"steps collected": segment.valid.size, "loss terms": len(learner.extra_terms)}
            check_settings_equal_across_ranks(self._group, config, environments=trainer.n_envs, **sizes)
        try:
            with trainer.updating():
                if not segment.heads.size:  # an overridden `step` tells nothing of the distributions
                    segment = self._collector.reevaluate(bound)
                data = algorithm.prepare(learner, segment)
                row = algorithm.update(learner, data)
                moved = learner.moved
                algorithm.conclude(learner, segment, data)
                refuse_bad_weights(self._state.parameters)
        except UpdateFault as error:
            fault, rank, cause = blamed(error, segment, self._group)
            self._fail(fault, rank, cause + trainer.drop_bad_steps(self._group))
        except BaseException:
            self._recovery.roll_back()  # Ctrl-C must not leave half a line search behind
            raise
        bound.transform.needs_masks |= any(status.is_limited_by_masks for status in statuses)
        bound.transform.distance_learned += moved
        return row | learner.log

    def _learner(self, config: Config, statuses: list[_Status]) -> Learner:
        trainer = self._trainer
        bound = trainer.bound
        if bound is not self._cached_for:  # a callback has replaced the network
            self._cached_for = bound
            self._cache = {}
        return trainer.make_learner(
            bound=bound,
            state=self._state,
            group=self._group,
            optimizer=trainer.config.optimizer_in_use,
            rollout_config=self._collector.rollout_config,
            environments=self._collector.batch.size,
            make_rng=partial(self._stream, Purpose.MINIBATCHES),
            initial_parameters=self._recovery.opening.parameters,
            reevaluate=partial(self._collector.reevaluate, bound),
            extra_terms=trainer.extra_losses(config),
            is_listened_to=any(status.is_listened_to for status in statuses),
            is_verbose=config.verbose >= 1 and self._group.rank == 0,
            cache=self._cache,
        )

    def _advance(self, statuses: list[_Status]) -> None:
        progress = self._progress
        self._state.iterations += 1
        progress.advance(self._batch_steps, list(chain.from_iterable(status.episodes for status in statuses)))
        progress.num_timesteps = self._state.num_timesteps
        progress.serial_steps = progress.steps // self._stride

    def _report(self, row: dict[str, float], statuses: list[_Status]) -> None:
        progress = self._progress
        conventions = self._conventions
        if progress.iterations % _ITERATIONS_BETWEEN_DRIFT_CHECKS == 0:
            check_weights_equal_across_ranks(self._group, self._trainer.bound)
        if any(status.is_listened_to for status in statuses):
            is_due = progress.is_due(conventions.log_unit, self._options.log_interval)
            self._reporter.record(conventions.log_row(progress, row), is_due)
        self._reporter.tick()
        self._hooks.end_iteration()

    def _close(self, stopped: bool) -> None:
        check_weights_equal_across_ranks(self._group, self._trainer.bound)
        if not stopped:
            self._recovery.finish()
            self._reporter.warn_of_absent_keys()
        self._recovery.obey(self._group.gather(self._signals.received), in_rollout=False)
        self._checkpoints.finish_call()

    def _fail(self, fault: Fault, rank: int, cause: str = "") -> NoReturn:
        self._recovery.fail(fault, self._describe(rank, fault.step, fault.environment) + cause)

    def _describe(self, rank: int, t: int | None, environment: int | None) -> str:
        step = self._recovery.opening.num_timesteps + (self._batch_steps if t is None else self._stride * (t + 1))
        place = f"rank {rank}" + ("" if environment is None else f", environment {environment}")
        return f"{'in the update at' if t is None else 'at'} step {step:,} ({place})"

    @property
    def _stride(self) -> int:
        """How many steps all environments of all ranks take together."""
        return self._collector.batch.size * self._group.size

    @property
    def _batch_steps(self) -> int:
        return self._stride * self._collector.rollout_config.horizon

    def _stream(self, purpose: Purpose) -> np.random.Generator:
        return stream(self._trainer.seed(), purpose, self._group.rank, self._state.iterations)
