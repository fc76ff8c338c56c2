"""The one training loop. Every decision in it is taken from gathered values, so that all ranks take it alike."""

import math
import time
import warnings
from collections.abc import Hashable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..checkpoint.checkpoints import Checkpoints
from ..config import saved_code
from ..config.config import Config
from ..learning.learner import Learner
from ..parallel.errors import SharedError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..rollout.episodes import logged_keys
from ..rollout.segment import Episode, Fault, UpdateFault
from ..seeds import Purpose, stream
from ..trainer.hooks import Hooks
from ..trainer.lesson import Collected, Iteration, Lesson
from ..trainer.options import LearnOptions, LoopConventions
from ..trainer.placement import placed
from ..trainer.progress import Progress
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
    hides_every_step: bool
    is_limited_by_masks: bool


def check_ready(lesson: Lesson, options: LearnOptions, conventions: LoopConventions) -> None:
    """Raise whatever can be foreseen, before anything has changed."""
    trainer = lesson.trainer
    saved_code.refuse_missing(trainer.config.saved())
    trainer.check_config()
    lesson.check(options.total_timesteps)
    trainer.check_size(trainer.n_envs)
    trainer.check_network()
    rollout_steps = lesson.stride(ranks=1) * lesson.horizon
    if conventions.rounds_down and 0 < options.total_timesteps < rollout_steps:
        warnings.warn(
            f"total_timesteps is {options.total_timesteps}, less than one rollout of {rollout_steps} steps, "
            "so nothing is learned; raise it, or lower n_steps",
            stacklevel=4,
        )


def train(lesson: Lesson, options: LearnOptions, conventions: LoopConventions, hooks: Hooks) -> None:
    """Collective."""
    trainer = lesson.trainer
    before = trainer.state.counters()
    with collectively(trainer.config.comm) as group, trainer.training():
        sizes = {
            "method that they have called": lesson.name,
            "number of environments": trainer.n_envs,
            "number of loss terms, with peers'": len(trainer.extra_losses(trainer.config)),
        }
        synchronize(trainer, group, total_timesteps=float(options.total_timesteps), **sizes)
        if group.broadcast(options.reset_num_timesteps):
            trainer.state.num_timesteps = 0
        with placed(trainer.config, trainer.n_envs, trainer.bound, group):
            _Loop(lesson, options, conventions, hooks, group).run()
    lesson.end(before)


class _Loop:
    _stride: int  # the steps that all environments of all ranks take together
    _batch_steps: int  # of the iteration under way

    def __init__(
        self, lesson: Lesson, options: LearnOptions, conventions: LoopConventions, hooks: Hooks, group: Group
    ) -> None:
        trainer = self._trainer = lesson.trainer
        self._lesson = lesson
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
        self._checkpoints = Checkpoints(lesson, options, conventions, group, self._progress)
        self._reporter = Reporter(self._progress, trainer.config.verbose, group.rank == 0)
        self._recovery = Recovery(lesson, self._progress, hooks, self._checkpoints, self._signals)
        self._cached_for = trainer.bound
        self._cache: dict[Hashable, Any] = {}
        self._measure_iteration()

    def run(self) -> None:
        with closing(self._reporter):
            with (
                self._lesson.teaching(self._conventions.continues_episodes),
                closing(self._checkpoints),
                self._signals.watching(self._checkpoints.enabled, self._group.size > 1),
                Watchdog(self._options.stall_timeout, self._group.rank, self._signals).watching(),
            ):
                self._open()
                stopped = False
                while not stopped and not self._is_over():
                    stopped = not self._iterate()
                self._close(stopped)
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
        self._measure_iteration()
        return self._checkpoints.call_has_finished or self._progress.is_complete(self._batch_steps)

    def _iterate(self) -> bool:
        """False if a callback has stopped the training."""
        self._recovery.open_iteration(self._checkpoint_due)
        try:
            collected = self._collect()
            statuses = self._group.gather(self._status(collected))
            if not self._goes_on(statuses):
                self._report_records()
                return False
            row = self._learn_from(collected, statuses)
            self._advance(statuses)
            self._report(row, statuses)
        except BaseException as error:
            # With several ranks, the others may not be there to take part in a checkpoint.
            if self._group.size == 1 and not isinstance(error, SharedError):
                self._recovery.save_last_whole_iteration()
            raise
        return True

    def _collect(self) -> Collected:
        left = self._progress.total - self._progress.steps
        if self._conventions.shortens_last_rollout and left < self._batch_steps:
            self._batch_steps = self._stride * math.ceil(left / self._stride)
        iteration = Iteration(
            group=self._group,
            hooks=self._hooks,
            horizon=self._batch_steps // self._stride,
            stream=self._stream,
            # Not a partial, through which a copy of the collector would copy this loop.
            describe_step=lambda t, index: self._describe(self._group.rank, t, index),
            is_signalled=lambda: self._signals.received is not None,
            excusing_errors=self._signals.excusing_errors,
        )
        return self._lesson.collect(iteration)

    def _status(self, collected: Collected) -> _Status:
        segment = collected.segment
        return _Status(
            fault=collected.fault,
            signal=self._signals.received,
            stop_requested=self._hooks.stop_requested,
            checkpoint_due=self._checkpoints.is_due(),
            is_listened_to=self._reporter.is_listened_to,
            episodes=[] if segment is None else segment.episodes,
            hides_every_step=segment is not None and not (np.count_nonzero(segment.valid) or segment.idle.all()),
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
            self._lesson.end_collecting(self._hooks)
        if stopping:
            self._recovery.save_opening()
        elif self._group.rank == 0 and all(status.hides_every_step for status in statuses):
            warnings.warn(
                'info["loss_mask"] hides every step of a rollout, so nothing is learned from it', stacklevel=1
            )
        return not stopping

    def _learn_from(self, collected: Collected, statuses: list[_Status]) -> dict[str, float]:
        trainer = self._trainer
        bound = trainer.bound
        remaining = self._progress.remaining(self._batch_steps)
        config = trainer.config.at(remaining)
        learner = self._learner(config, statuses)
        if self._group.size > 1:  # a callback may have changed a setting on one rank alone
            sizes = {"steps collected": self._batch_steps, "loss terms": len(learner.extra_terms)}
            check_settings_equal_across_ranks(self._group, config, environments=trainer.n_envs, **sizes)
        try:
            with self._lesson.updating():
                row = self._lesson.learn(learner, config, collected, remaining)
                refuse_bad_weights(self._state.parameters)
        except UpdateFault as error:
            fault, rank, cause = blamed(error, collected.segment, self._group)
            self._fail(fault, rank, cause + trainer.drop_bad_steps(self._group))
        except BaseException:
            self._recovery.roll_back()  # Ctrl-C must not leave half a line search behind
            raise
        bound.transform.needs_masks |= any(status.is_limited_by_masks for status in statuses)
        bound.transform.distance_learned += learner.moved
        return row | learner.log

    def _learner(self, config: Config, statuses: list[_Status]) -> Learner:
        trainer = self._trainer
        bound = trainer.bound
        if bound is not self._cached_for:  # a callback has replaced the network
            self._cached_for = bound
            self._cache = {}
        return self._lesson.make_learner(
            bound=bound,
            state=self._state,
            group=self._group,
            optimizer=trainer.config.optimizer_in_use,
            make_rng=partial(self._stream, Purpose.MINIBATCHES),
            initial_parameters=self._recovery.opening.parameters,
            extra_terms=trainer.extra_losses(config),
            is_listened_to=any(status.is_listened_to for status in statuses),
            is_verbose=config.verbose >= 1 and self._group.rank == 0,
            cache=self._cache,
            **self._lesson.learner_parts(),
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
        records = self._hooks.take_records()
        if any(status.is_listened_to for status in statuses):
            is_due = progress.is_due(conventions.log_unit, self._options.log_interval)
            self._reporter.record(conventions.log_row(progress, row), is_due, records)
        self._reporter.tick()
        self._hooks.end_iteration()

    def _report_records(self) -> None:
        """Those of an iteration that a callback has stopped, such as the evaluation which made it do so."""
        if (records := self._hooks.take_records()) and self._reporter.is_listened_to:
            self._progress.num_timesteps = self._state.num_timesteps
            self._reporter.record(self._conventions.log_row(self._progress, {}), True, records)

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

    def _measure_iteration(self) -> None:
        """Once for each, since a callback may change the settings or the environment at any time."""
        self._stride = self._lesson.stride(self._group.size)
        self._batch_steps = self._stride * self._lesson.horizon

    def _stream(self, purpose: Purpose) -> np.random.Generator:
        return stream(self._trainer.seed(), purpose, self._group.rank, self._state.iterations)
