"""The opening of the iteration under way: a signal, a bad number or a new process goes back to it."""

import math
import signal
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ... import logger
from ..parallel.errors import NonFiniteError
from ..parallel.group import Group
from ..replay.buffer import ReplayStorage
from ..rollout.segment import Fault, Segment, UpdateFault
from . import randomness
from .checkpoints import Checkpoints, Snapshot
from .hooks import Hooks
from .job import Job
from .reporting import Progress
from .signals import Signals, error_for


class Recovery:
    """Every method that may write a checkpoint is collective."""

    def __init__(self, job: Job, progress: Progress, hooks: Hooks, checkpoints: Checkpoints, signals: Signals):
        self._job = job
        self._workspace = job.workspace
        self._progress = progress
        self._hooks = hooks
        self._checkpoints = checkpoints
        self._signals = signals
        self.opening: Snapshot
        self._resumed: Snapshot | None = None
        self._saved_iteration: int | None = None  # that of the newest checkpoint

    def resume(self) -> bool:
        """Take up the folder's checkpoint, if it has one for this call."""
        self._resumed = saved = self._checkpoints.open()
        if saved is None:
            return False
        workspace = self._workspace
        own = saved.own
        collector = self._workspace.current_collector(self._job.rollout_config())
        self._progress.load_state_dict(saved.progress)
        logger.continue_logs()
        episodes = own.get("collector") if own.get("n_envs") == collector.batch.size else None
        workspace.restore(replace(saved.state, own=own["carried"] if collector.load_state_dict(episodes) else {}))
        workspace.seeds_pending = episodes is None or own["seeds_pending"]
        if saved.pool is not None and workspace.self_play is not None:
            workspace.self_play._pool.load_state_dict(saved.pool)
        self._hooks.load_state_dict(own["callbacks"])
        self._saved_iteration = saved.state.iterations
        if self._job.model.verbose >= 1 and self._checkpoints.latest is not None:
            logger.info(f"Resuming from {self._checkpoints.latest}, at step {saved.state.num_timesteps:,}")
        return True

    def resume_global_random(self) -> None:
        """Last of all, since replaying episodes and starting callbacks may draw from it."""
        if self._resumed is not None and "global_random" in self._resumed.own:
            randomness.load_global_state(self._resumed.own["global_random"])
        self._resumed = None

    def open_iteration(self, checkpoint: bool) -> None:
        """The first always gets a checkpoint, to find out at once whether the folder can be written to."""
        self.opening = self._snapshot()
        is_first = self._saved_iteration is None
        if checkpoint or is_first:
            self._checkpoints.write(self.opening, must_succeed=is_first)
            self._saved_iteration = self.opening.state.iterations

    def finish(self) -> None:
        """A job that was finished already leaves its folder as it is."""
        if self._checkpoints.enabled and self._saved_iteration != self._workspace.state.iterations:
            self.open_iteration(checkpoint=True)

    def roll_back(self) -> None:
        self._workspace.restore(self.opening.state)

    def save_opening(self) -> None:
        """Write its checkpoint, and leave the model as it is now."""
        if self._checkpoints.enabled:
            now = self._workspace.snapshot()
            self.roll_back()  # the file takes its observation transform from the live VecNormalize
            self._checkpoints.write(self.opening)
            self._workspace.restore(now)

    def save_last_whole_iteration(self) -> None:
        """After an exception. If that came once the update was done, the iteration counts."""
        if self._workspace.state.iterations == self.opening.state.iterations:
            self.save_opening()
        else:
            self.open_iteration(checkpoint=True)

    def obey(self, received: Iterable[int | None], in_rollout: bool) -> None:
        """Stop if any rank has received a signal."""
        if (number := next(filter(None, received), None)) is None:
            return
        if in_rollout:
            self.roll_back()
            self._checkpoints.write(self.opening)
        if (latest := self._checkpoints.latest) is not None:
            print(f"Stopped by {signal.Signals(number).name}. Run again to resume from {latest}", file=sys.stderr)
        raise error_for(number)

    def fail(self, fault: Fault, where: str) -> NoReturn:
        self.roll_back()
        self._checkpoints.write(self.opening)
        raise NonFiniteError(f"{fault.source} is {fault.value} {where}; no weights were changed") from None

    def _snapshot(self) -> Snapshot:
        if not self._checkpoints.enabled:
            return Snapshot(self._workspace.snapshot())
        collector = self._workspace.current_collector(self._job.rollout_config())
        state = self._workspace.snapshot()
        own: dict[str, Any] = {
            "collector": None,
            "carried": state.own,
            "n_envs": collector.batch.size,
            "seeds_pending": self._workspace.seeds_pending,
            "callbacks": self._hooks.state_dict(),
            "global_random": randomness.global_state(),
        }
        with self._signals.excusing_errors():
            own["collector"] = collector.state_dict()
        game = self._workspace.self_play
        return Snapshot(state, self._progress.state_dict(), own, None if game is None else game._pool.state_dict())


# The square of a gradient that is quadratic in such a number is near the end of float32.
_HUGE = 1e9


def refuse_bad_weights(flat: np.ndarray) -> None:
    """No loss is computed after an update's last step. All ranks hold the same weights, so all raise."""
    if not math.isfinite(np.vdot(flat, flat)) and (bad := flat[~np.isfinite(flat)]).size:
        raise UpdateFault(Fault("a weight", float(bad[0])), rank=0)


def blamed(error: UpdateFault, segment: Segment, group: Group) -> tuple[Fault, int, str]:
    """Collective. The fault, its rank, and words on its cause.

    One huge input spoils the pooled statistics, and with them the loss of every environment on every rank.
    """
    inputs = {"reward": segment.rewards, **segment.observations}
    own = max(_largest(name, array) for name, array in inputs.items() if array.dtype.kind == "f")
    (size, name, environment), rank = max((found, rank) for rank, found in enumerate(group.gather(own)))
    if size < _HUGE:
        return error.fault, error.rank, ""
    return error.fault._replace(environment=environment), rank, f", whose {name} reached a size of {size:.3g}"


def purge(replay: ReplayStorage | None, group: Group) -> str:
    """Collective, after a failed update. Takes the rollout out of the buffer again, and any steps that would make
    every later attempt fail too. Returns words on those.
    """
    if replay is None:
        return ""
    replay.undo()
    dropped = sum(group.gather(replay.drop_absurd(_HUGE)))
    return f"; {dropped:,} stored step(s) with numbers beyond {_HUGE:.0e} left the replay buffer" if dropped else ""


def _largest(name: str, array: np.ndarray) -> tuple[float, str, int]:
    """Of an array [T, N, ...]."""
    by_environment = np.abs(array).reshape(*array.shape[:2], -1).max(axis=(0, 2), initial=0)
    return float(by_environment.max()), name, int(by_environment.argmax())
