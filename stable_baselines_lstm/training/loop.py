"""The one training loop. Every decision in it is taken from gathered values, so that all ranks take it alike."""

import math
import os
import signal
import sys
import time
from contextlib import closing
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .. import _checks, logger
from ..common.callbacks import BaseCallback
from ..parallel.errors import NonFiniteError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..rollout.segment import Episode, Fault, Segment, UpdateFault
from . import agreement, randomness, statistics
from .actors import Actors, Prepared
from .checkpoints import Checkpoints, Snapshot
from .hooks import Hooks
from .randomness import Purpose, stream
from .reporting import Progress, Reporter, critic_row
from .signals import Signals, error_for
from .threads import limited_threads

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

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Request":
        _checks.number("total_timesteps", arguments["total_timesteps"])
        _checks.number("checkpoint_interval", arguments["checkpoint_interval"])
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


def train(model: "OnPolicyModel", request: Request) -> None:
    with collectively(model.comm) as group, limited_threads(model):
        _Run(model, request, group).run()


def synchronize(model: "OnPolicyModel", group: Group, **also: Any) -> None:
    """Collective. Check that the ranks agree, and give them all rank 0's state."""
    if group.size > 1:
        agreement.insist_on(group, {**agreement.identity(model), **agreement.hyperparameters(model), **also})
        state = group.broadcast(model._state_dict() if group.rank == 0 else {})
        model._load_state_dict(state)


class _Run:
    def __init__(self, model: "OnPolicyModel", request: Request, group: Group) -> None:
        self._model, self._request, self._group = model, request, group
        self._progress = Progress(request.total_timesteps, model._episode_window)
        self._hooks = Hooks(model, request.callback, self._progress)
        self._reporter = Reporter(self._progress, model.verbose, group.rank == 0)
        self._signals = Signals()
        if model._actors is None or not model._continues_episodes:
            model._actors = self._new_actors()
        self._actors = model._actors

    def run(self) -> None:
        model, request, group = self._model, self._request, self._group
        sizes = {"total_timesteps": float(request.total_timesteps), "number of environments": model.n_envs}
        synchronize(model, group, **sizes, **{"number of peers": len(model._peers())})
        if group.broadcast(request.reset_num_timesteps):
            model.num_timesteps = 0
        model._trained_through = model.get_vec_normalize_env()
        self._checkpoints = Checkpoints(model, request.checkpoint_dir, request.checkpoint_interval, group)
        with self._signals.watching(self._checkpoints.enabled, group.size > 1), closing(self._reporter):
            try:
                self._open()
                while not self._is_over() and self._iterate():
                    pass
            except BaseException:
                self._actors.collector.abandon_episodes()
                raise
            self._close()

    def _open(self) -> None:
        model, request = self._model, self._request
        resumed = self._checkpoints.newest()
        self._hooks.callback.init_callback(model)
        self._was_finished = resumed is not None and resumed.call > self._checkpoints.call
        if resumed is not None:
            self._resume(resumed)
        self._checkpoint_due, self._is_claimed = resumed is None, resumed is not None
        new_run = resumed is None and model.num_timesteps == 0
        self._reporter.open(model.tensorboard_log, request.tb_log_name, new_run, request.progress_bar)
        batch_steps = self._stride * model._horizon
        whole_updates = int(request.total_timesteps // batch_steps) if request.total_timesteps < math.inf else math.inf
        times = dict.fromkeys(("t_start", "t_first_start"), time.time())
        more = {"writer": self._reporter.writer, "new_tb_log": new_run, "n_updates": whole_updates}
        self._hooks.start({**vars(request), **times, **more, "policy": model.policy_pi})

    def _is_over(self) -> bool:
        return self._was_finished or self._model._has_finished(self._progress, self._stride * self._model._horizon)

    def _iterate(self) -> bool:
        """False if a callback has stopped the training."""
        model, group = self._model, self._group
        opening = self._snapshot()
        if self._checkpoint_due:
            self._checkpoints.write(opening, must_succeed=not self._is_claimed)
            self._is_claimed = True
        segment, status = self._roll_out(opening)
        statuses = group.gather(status)
        self._checkpoint_due = statuses[0].checkpoint_due
        for rank, other in enumerate(statuses):
            if other.fault is not None:
                self._fail(opening, other.fault, rank)
        self._obey_signals([other.signal for other in statuses], opening)
        if (normalizer := model.get_vec_normalize_env()) is not None:
            normalizer.pool(group)
        stopping = any(other.stop_requested for other in statuses)
        assert segment is not None
        if not stopping or model._ends_a_stopped_rollout:
            self._hooks.end_rollout(self._actors.collector)
        if stopping:
            self._checkpoints.write(opening)
            return False
        self._learn_from(segment, statuses, opening)
        return True

    def _roll_out(self, opening: Snapshot) -> tuple[Segment | None, _Status]:
        model, hooks, signals, rank = self._model, self._hooks, self._signals, self._group.rank
        if model._actors is not self._actors:  # a callback has set another environment, or seed
            model._actors = self._actors = self._new_actors()
        collector, stride, alone, plan = self._actors.collector, self._stride, self._group.size == 1, model._plan()
        collector.describe_step = lambda t, index: self._describe(opening, rank, t, index)
        if model._seeds_pending and model.seed is not None:
            rng = stream(model._drawn_entropy(), Purpose.ENVIRONMENTS, rank, model._iterations)
            collector.batch.seed(rng.integers(2**30, size=model.n_envs).tolist())
        model._seeds_pending = False
        # A policy whose `step` is overridden draws from the second generator what ours would draw from the first.
        rng, model.policy_pi._rng = (self._stream(Purpose.ACTIONS) for _ in range(2))

        def on_step(*step: Any) -> bool:
            model.num_timesteps += stride
            hooks.step(collector, *step)
            return signals.received is None and not (alone and hooks.stop_requested)

        segment = None
        try:
            hooks.callback.on_rollout_start()
            segment = self._actors.collect(plan, rng, on_step)
        except Exception:
            # A signal to the whole process group also ends whatever processes the environments have.
            if signals.received is None:
                if alone:
                    self._checkpoints.write(opening)
                raise
        # Other ranks' callbacks may be waiting for ours in a collective of their own.
        for _ in range(0 if alone else plan.horizon - collector.steps_taken):
            model.num_timesteps += stride
            hooks.idle_step()
        episodes = [] if segment is None else segment.episodes
        flags = (hooks.stop_requested, self._checkpoints.is_due(), self._reporter.is_listened_to)
        return segment, _Status(collector.fault, signals.received, *flags, episodes)

    def _learn_from(self, segment: Segment, statuses: list[_Status], opening: Snapshot) -> None:
        model, group, progress = self._model, self._group, self._progress
        reporting = any(status.is_listened_to for status in statuses)
        settings = model._settings(model._remaining(progress, self._stride * len(segment.valid)))
        agreement.insist_on_settings(group, settings)
        try:
            prepared = self._actors.prepare(segment, model.lam, [peer._agent for peer in model._peers()], group)
            row = model._update(prepared.sequences, settings, group, self._stream(Purpose.MINIBATCHES))
            row |= self._count_observations(prepared, reporting)
        except UpdateFault as error:
            self._fail(opening, error.fault, error.rank)
        except BaseException:
            model._load_state_dict(opening.model)  # Ctrl-C must not leave half a line search behind
            raise
        model._iterations += 1
        progress.advance(self._stride * len(segment.valid), list(chain.from_iterable(s.episodes for s in statuses)))
        if progress.iterations % _ITERATIONS_BETWEEN_DRIFT_CHECKS == 0:
            agreement.insist_on_weights(group, model._agent)
        if reporting:
            explained_variance, streams_row = critic_row(prepared, self._actors.collector.plan.streams, group)
            row = {**row, **model._progress_row(progress, explained_variance), **streams_row}
            to_log = model._logs_iteration(progress.iterations, self._request.log_interval)
            self._reporter.record(row, model.num_timesteps, to_log)
        self._reporter.tick()
        self._hooks.end_iteration()

    def _count_observations(self, prepared: Prepared, reporting: bool) -> dict[str, float]:
        """Only after the update, so that it begins with the very policy that acted."""
        agent = self._model._agent
        if not agent.network.standardized_leaves:
            return {}
        before = agent.flat.copy() if reporting else None
        if not prepared.observations_counted:
            statistics.add_observations(agent, prepared.segment.observations, prepared.segment.valid, self._group)
        return {} if before is None else self._model._statistics_row(prepared.sequences, before, self._group)

    def _close(self) -> None:
        agreement.insist_on_weights(self._group, self._model._agent)
        stopped = any(self._group.gather(self._hooks.stop_requested))
        if self._checkpoints.enabled and not stopped and not self._was_finished:
            self._checkpoints.write(self._snapshot())
        self._obey_signals(self._group.gather(self._signals.received), None)
        self._checkpoints.finish_call()
        self._hooks.callback.on_training_end()

    def _obey_signals(self, received: list[int | None], opening: Snapshot | None) -> None:
        number = next(filter(None, received), None)
        if number is None:
            return
        if opening is not None:
            self._model._load_state_dict(opening.model)
            self._checkpoints.write(opening)
        if self._checkpoints.latest is not None:
            print(
                f"Stopped by {signal.Signals(number).name}. Run again to resume from {self._checkpoints.latest}",
                file=sys.stderr,
            )
        raise error_for(number)

    def _fail(self, opening: Snapshot, fault: Fault, rank: int) -> NoReturn:
        self._model._load_state_dict(opening.model)
        self._checkpoints.write(opening)
        where = self._describe(opening, rank, fault.step, fault.environment)
        raise NonFiniteError(f"{fault.source} is {fault.value} {where}; no weights were changed") from None

    def _describe(self, opening: Snapshot, rank: int, t: int | None, environment: int | None) -> str:
        step = opening.model["num_timesteps"] + self._stride * (self._model._horizon if t is None else t + 1)
        place = f"rank {rank}" + ("" if environment is None else f", environment {environment}")
        return f"{'in the update at' if t is None else 'at'} step {step:,} ({place})"

    def _snapshot(self) -> Snapshot:
        model = self._model
        if not self._checkpoints.enabled:
            return Snapshot(model._state_dict())
        own = {
            "actors": self._actors.state_dict(),
            "callbacks": BaseCallback._progress(self._hooks.callback),
            "global_random": randomness.global_state(),
            "seeds_pending": model._seeds_pending,
        }
        return Snapshot(model._state_dict(), self._progress.state_dict(), own, self._checkpoints.call)

    def _resume(self, saved: Snapshot) -> None:
        model, own = self._model, saved.own
        self._progress.load_state_dict(saved.progress)
        logger.continue_logs()
        self._actors.load_state_dict(own.get("actors"))
        model._load_state_dict(saved.model)
        model._seeds_pending = own.get("seeds_pending", True)
        BaseCallback._resume(self._hooks.callback, own["callbacks"])
        if "global_random" in own:
            randomness.load_global_state(own["global_random"])

    @property
    def _stride(self) -> int:
        """How many steps all environments of all ranks take together."""
        return self._model.n_envs * self._group.size

    def _stream(self, purpose: Purpose) -> Any:
        return stream(self._model._drawn_entropy(), purpose, self._group.rank, self._model._iterations)

    def _new_actors(self) -> Actors:
        model = self._model
        assert model._batch is not None
        return Actors(model.env, model._batch, model._policy, model._plan())
