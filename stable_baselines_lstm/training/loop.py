"""The one training loop. Every decision in it is taken from gathered values, so that all ranks take it alike."""

import math
import os
import time
import warnings
from contextlib import closing
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from .. import _checks
from ..parallel.errors import SharedError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..rollout.segment import Episode, Fault, Segment, UpdateFault
from . import bad_numbers, statistics
from .actors import Actors, Prepared
from .agreement import insist_on_settings, insist_on_weights, synchronize
from .checkpoints import Checkpoints
from .hooks import Hooks
from .randomness import Purpose, stream
from .recovery import Recovery
from .reporting import Progress, Reporter, critic_row
from .signals import Signals
from .threads import limited_threads
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .model import OnPolicyModel

_ITERATIONS_BETWEEN_DRIFT_CHECKS = 10


@dataclass(frozen=True)
class Request:
    """The arguments of `learn`."""

    total_timesteps: float
    callback: Any
    log_interval: int
    tb_log_name: str
    reset_num_timesteps: bool
    checkpoint_dir: str | os.PathLike[str] | None
    checkpoint_interval: float
    progress_bar: bool
    stall_timeout: float | None

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Request":
        _checks.number("total_timesteps", arguments["total_timesteps"])
        _checks.number("checkpoint_interval", arguments["checkpoint_interval"])
        if arguments["stall_timeout"] is not None:
            _checks.number("stall_timeout", arguments["stall_timeout"], high=1e9, above=True)
        if not isinstance(folder := arguments["checkpoint_dir"], str | os.PathLike | None) or folder == "":
            raise ValueError(f"checkpoint_dir is {folder!r}; expected the path of a folder, or None")
        interval = _checks.count("log_interval", arguments["log_interval"] or 1)
        return replace(cls(**{field.name: arguments[field.name] for field in fields(cls)}), log_interval=interval)


class _Status(NamedTuple):
    """What a rank tells the others after each rollout."""

    fault: Fault | None
    signal: int | None
    stop_requested: bool
    checkpoint_due: bool
    is_listened_to: bool
    episodes: list[Episode]
    has_steps_that_count: bool


def train(model: "OnPolicyModel", request: Request) -> None:
    with collectively(model.comm) as group:
        sizes = {"number of environments": model.n_envs, "number of peers": len(model._peers())}
        synchronize(model, group, total_timesteps=float(request.total_timesteps), **sizes)
        if group.broadcast(request.reset_num_timesteps):
            model.num_timesteps = 0
        model._trained_through = model.get_vec_normalize_env()
        with limited_threads(model):
            _Run(model, request, group).run()


class _Run:
    def __init__(self, model: "OnPolicyModel", request: Request, group: Group) -> None:
        self._model, self._request, self._group = model, request, group
        self._checkpoints = Checkpoints(model, request.checkpoint_dir, request.checkpoint_interval, group)
        self._signals, self._checkpoint_due = Signals(), False
        self._progress = Progress(request.total_timesteps, model._episode_window)
        self._hooks = Hooks(model, request.callback, self._progress)
        self._reporter = Reporter(self._progress, model.verbose, group.rank == 0)
        self._recovery = Recovery(model, self._progress, self._hooks.callback, self._checkpoints, self._signals)
        if not model._continues_episodes:
            model._actors = None
        self._actors = self._current_actors()

    def run(self) -> None:
        with closing(self._reporter):
            with (
                closing(self._checkpoints),
                self._signals.watching(self._checkpoints.enabled, self._group.size > 1),
                Watchdog(self._request.stall_timeout, self._group.rank, self._signals).watching(),
            ):
                try:
                    self._open()
                    stopped = False
                    while not stopped and not self._is_over():
                        stopped = not self._iterate()
                    self._close(stopped)
                except BaseException:
                    self._actors.collector.abandon_episodes()
                    raise
            self._hooks.callback.on_training_end()

    def _open(self) -> None:
        model, request = self._model, self._request
        self._hooks.callback.init_callback(model)
        new_run = not self._recovery.resume(self._actors) and model.num_timesteps == 0
        self._reporter.open(model.tensorboard_log, request.tb_log_name, new_run, request.progress_bar)
        batch_steps = self._stride * model._horizon
        whole_updates = int(request.total_timesteps // batch_steps) if request.total_timesteps < math.inf else math.inf
        times = dict.fromkeys(("t_start", "t_first_start"), time.time())
        more = {"writer": self._reporter.writer, "new_tb_log": new_run, "n_updates": whole_updates}
        self._hooks.start({**vars(request), **times, **more, "policy": model.policy_pi})
        self._recovery.resume_global_random()

    def _is_over(self) -> bool:
        batch_steps = self._stride * self._model._horizon
        return self._checkpoints.call_has_finished or self._model._has_finished(self._progress, batch_steps)

    def _iterate(self) -> bool:
        """False if a callback has stopped the training."""
        self._actors = self._current_actors()
        self._recovery.open_iteration(self._actors, self._checkpoint_due)
        try:
            segment, status = self._roll_out()
            statuses = self._group.gather(status)
            if not self._goes_on(statuses):
                return False
            assert segment is not None
            self._learn_from(segment, statuses)
        except BaseException as error:
            # With several ranks, the others may not be there to take part in a checkpoint.
            if self._group.size == 1 and not isinstance(error, SharedError):
                self._recovery.save_opening()
            raise
        return True

    def _roll_out(self) -> tuple[Segment | None, _Status]:
        model, hooks, signals, rank = self._model, self._hooks, self._signals, self._group.rank
        collector, stride, alone, plan = self._actors.collector, self._stride, self._group.size == 1, model._plan()
        collector.describe_step = lambda t, index: self._describe(rank, t, index)
        collector.fault, collector.steps_taken = None, 0
        # A policy whose `step` is overridden draws from the second generator what ours would draw from the first.
        rng, model.policy_pi._rng = (self._stream(Purpose.ACTIONS) for _ in range(2))

        def on_step(*step: Any) -> bool:
            model.num_timesteps += stride
            hooks.step(collector, *step)
            return signals.received is None and not (alone and hooks.stop_requested)

        segment = None
        with signals.excusing_errors():
            if model._seeds_pending and model.seed is not None:
                collector.batch.seed(self._stream(Purpose.ENVIRONMENTS).integers(2**30, size=model.n_envs).tolist())
            model._seeds_pending = False
            hooks.callback.on_rollout_start()
            segment = self._actors.collect(plan, rng, on_step)
        # Other ranks' callbacks may be waiting for ours in a collective of their own.
        for _ in range(0 if alone else plan.horizon - collector.steps_taken):
            model.num_timesteps += stride
            with signals.excusing_errors():
                hooks.idle_step()
        episodes = [] if segment is None else segment.episodes
        flags = (hooks.stop_requested, self._checkpoints.is_due(), self._reporter.is_listened_to)
        return segment, _Status(
            collector.fault, signals.received, *flags, episodes, segment is not None and bool(segment.valid.any())
        )

    def _goes_on(self, statuses: list[_Status]) -> bool:
        """Closes the rollout. Raises if any rank has met a signal or a bad number."""
        self._checkpoint_due = statuses[0].checkpoint_due
        self._recovery.obey((status.signal for status in statuses), in_rollout=True)
        for rank, status in enumerate(statuses):
            if status.fault is not None:
                self._fail(status.fault, rank)
        if (normalizer := self._model.get_vec_normalize_env()) is not None:
            normalizer.pool(self._group)
        stopping = any(status.stop_requested for status in statuses)
        if not stopping or self._model._ends_a_stopped_rollout:
            self._hooks.end_rollout(self._actors.collector)
        if stopping:
            self._recovery.save_opening()
        return not stopping

    def _learn_from(self, segment: Segment, statuses: list[_Status]) -> None:
        model, group, progress = self._model, self._group, self._progress
        reporting, steps = any(status.is_listened_to for status in statuses), segment.valid.size * group.size
        settings = model._settings(model._remaining(progress, steps))
        insist_on_settings(model, group, settings, segment.valid.size)
        if group.rank == 0 and not any(status.has_steps_that_count for status in statuses) and not segment.idle.all():
            warnings.warn(
                'info["loss_mask"] hides every step of a rollout, so nothing is learned from it', stacklevel=1
            )
        try:
            prepared = self._actors.prepare(segment, model.lam, [peer._agent for peer in model._peers()], group)
            row = model._update(prepared.sequences, settings, group, self._stream(Purpose.MINIBATCHES))
            row |= self._count_observations(prepared, settings)
            bad_numbers.refuse_bad_weights(model._agent.flat)
        except UpdateFault as error:
            self._fail(*bad_numbers.traced(error, segment, group))
        except BaseException:
            self._recovery.roll_back()  # Ctrl-C must not leave half a line search behind
            raise
        model._iterations += 1
        progress.advance(steps, list(chain.from_iterable(status.episodes for status in statuses)))
        if progress.iterations % _ITERATIONS_BETWEEN_DRIFT_CHECKS == 0:
            insist_on_weights(group, model._agent)
        if reporting:
            explained_variance, streams_row = critic_row(prepared, self._actors.collector.plan.streams, group)
            row = {**row, **model._progress_row(progress, explained_variance), **streams_row}
            to_log = model._logs_iteration(progress.iterations, self._request.log_interval)
            self._reporter.record(row, model.num_timesteps, to_log)
        self._reporter.tick()
        self._hooks.end_iteration()

    def _count_observations(self, prepared: Prepared, settings: Any) -> dict[str, float]:
        """Only after the update, so that it begins with the very policy that acted."""
        model, segment = self._model, prepared.segment

        def count() -> None:
            if not prepared.observations_counted:
                statistics.add_observations(model._agent, segment.observations, segment.valid, self._group)

        if not model._agent.network.standardized_leaves:
            return {}
        return model._move_statistics(count, prepared.sequences, settings, self._group)

    def _close(self, stopped: bool) -> None:
        insist_on_weights(self._group, self._model._agent)
        if not stopped:
            self._recovery.finish(self._current_actors())
        self._recovery.obey(self._group.gather(self._signals.received), in_rollout=False)
        self._checkpoints.finish_call()

    def _fail(self, fault: Fault, rank: int, cause: str = "") -> NoReturn:
        self._recovery.fail(fault, self._describe(rank, fault.step, fault.environment) + cause)

    def _describe(self, rank: int, t: int | None, environment: int | None) -> str:
        step = self._recovery.opening_step + self._stride * (self._model._horizon if t is None else t + 1)
        place = f"rank {rank}" + ("" if environment is None else f", environment {environment}")
        return f"{'in the update at' if t is None else 'at'} step {step:,} ({place})"

    @property
    def _stride(self) -> int:
        """How many steps all environments of all ranks take together."""
        return self._model.n_envs * self._group.size

    def _stream(self, purpose: Purpose) -> np.random.Generator:
        return stream(self._model._drawn_entropy(), purpose, self._group.rank, self._model._iterations)

    def _current_actors(self) -> Actors:
        """New ones if a callback has set another environment, or seed."""
        model = self._model
        if model._actors is None:
            assert model._batch is not None
            model._actors = Actors(model.env, model._batch, model._policy, model._plan())
        return model._actors
