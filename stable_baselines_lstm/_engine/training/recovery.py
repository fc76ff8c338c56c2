"""Going back to the start of the iteration under way, after a signal or a bad number, or in a new process."""

import math
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

import numpy as np

from ... import logger
from ..aliases import Tree
from ..checkpoint import run_state
from ..checkpoint.checkpoints import Checkpoints
from ..learning.state import TrainState
from ..parallel.errors import NonFiniteError
from ..parallel.group import Group
from ..rollout.segment import HUGE, Fault, Segment, UpdateFault
from ..trainer import randomness
from ..trainer.hooks import Hooks
from ..trainer.lesson import Lesson
from ..trainer.progress import Progress
from .signals import Signals, error_for


class Recovery:
    """Every method that may write a checkpoint is collective.

    Attributes:
        opening: The state of learning at the start of the iteration, which is what rolling back restores.
    """

    opening: TrainState

    def __init__(self, lesson: Lesson, progress: Progress, hooks: Hooks, checkpoints: Checkpoints, signals: Signals):
        self._lesson = lesson
        self._trainer = lesson.trainer
        self._progress = progress
        self._hooks = hooks
        self._checkpoints = checkpoints
        self._signals = signals
        self._run_state: run_state.RunState | None = None  # of the same moment, if there are checkpoints
        self._global_random: Tree | None = None  # of the checkpoint that was resumed
        self._saved_iteration: int | None = None  # that of the newest checkpoint

    def resume(self) -> bool:
        """Take up the folder's checkpoint, if it has one for this call."""
        saved = self._checkpoints.read()
        if saved is None:
            return False
        logger.continue_logs()
        run_state.resume(self._lesson, self._progress, self._hooks, saved)
        self._global_random = saved.rank.global_random
        self._saved_iteration = saved.learning.iterations
        if self._trainer.config.verbose >= 1 and self._checkpoints.latest is not None:
            logger.info(f"Resuming from {self._checkpoints.latest}, at step {saved.learning.num_timesteps:,}")
        return True

    def resume_global_random(self) -> None:
        """Last of all, since replaying episodes and starting callbacks may draw from it."""
        if self._global_random is not None:
            randomness.load_global_state(self._global_random)

    def open_iteration(self, checkpoint: bool) -> None:
        """The first always gets a checkpoint, to find out at once whether the folder can be written to."""
        if not self._checkpoints.enabled:
            self.opening = self._trainer.snapshot()
            return
        episodes = None
        with self._signals.excusing_errors():
            episodes = self._lesson.episodes_state()
        self._run_state = run_state.capture(self._lesson, self._progress, self._hooks, episodes)
        self.opening = self._run_state.learning
        is_first = self._saved_iteration is None
        if checkpoint or is_first:
            self._checkpoints.write(self._run_state, must_succeed=is_first)
            self._saved_iteration = self.opening.iterations

    def finish(self) -> None:
        """A job that was finished already leaves its folder as it is."""
        if self._checkpoints.enabled and self._saved_iteration != self._trainer.state.iterations:
            self.open_iteration(checkpoint=True)

    def roll_back(self) -> None:
        self._trainer.restore(self.opening)

    def save_opening(self) -> None:
        if self._run_state is not None:
            self._checkpoints.write(self._run_state)

    def save_last_whole_iteration(self) -> None:
        """After an exception. If that came once the update was done, the iteration counts."""
        if self._trainer.state.iterations == self.opening.iterations:
            self.save_opening()
        else:
            self.open_iteration(checkpoint=True)

    def obey(self, received: Iterable[int | None], in_rollout: bool) -> None:
        """Stop if any rank has received a signal."""
        if (number := next(filter(None, received), None)) is None:
            return
        if in_rollout:
            self.roll_back()
            self.save_opening()
        if (latest := self._checkpoints.latest) is not None:
            print(f"Stopped by {signal.Signals(number).name}. Run again to resume from {latest}", file=sys.stderr)
        raise error_for(number)

    def fail(self, fault: Fault, where: str) -> NoReturn:
        self.roll_back()
        self.save_opening()
        raise NonFiniteError(f"{fault.source} is {fault.value} {where}; no weights were changed") from None


def refuse_bad_weights(flat: np.ndarray) -> None:
    """No loss is computed after an update's last step. All ranks hold the same weights, so all raise."""
    if not math.isfinite(np.vdot(flat, flat)) and (bad := flat[~np.isfinite(flat)]).size:
        raise UpdateFault(Fault("a weight", float(bad[0])), rank=0)


def blamed(error: UpdateFault, segment: Segment | None, group: Group) -> tuple[Fault, int, str]:
    """Collective. The fault, its rank, and words on its cause.

    One huge input spoils the pooled statistics, and with them the loss of every environment on every rank.
    """
    if segment is None:
        return error.fault, error.rank, ""
    inputs = {"reward": segment.rewards, **segment.observations}
    own = max(_largest(name, array) for name, array in inputs.items() if array.dtype.kind == "f")
    (size, name, environment), rank = max((found, rank) for rank, found in enumerate(group.gather(own)))
    if size < HUGE:
        return error.fault, error.rank, ""
    return error.fault._replace(environment=environment), rank, f", whose {name} reached a size of {size:.3g}"


def _largest(name: str, array: np.ndarray) -> tuple[float, str, int]:
    """Of an array [T, N, ...]."""
    by_environment = np.abs(array).reshape(*array.shape[:2], -1).max(axis=(0, 2), initial=0)
    return float(by_environment.max()), name, int(by_environment.argmax())
