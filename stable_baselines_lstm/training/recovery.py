"""The opening of the iteration under way: a signal, a bad number or a new process goes back to it."""

import signal
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from .. import logger
from ..common.callbacks import BaseCallback
from ..parallel.errors import NonFiniteError
from ..rollout.segment import Fault
from . import randomness
from .actors import Actors
from .checkpoints import Checkpoints, Snapshot
from .reporting import Progress
from .signals import Signals, error_for

if TYPE_CHECKING:
    from .model import OnPolicyModel


class Recovery:
    """Every method that may write a checkpoint is collective."""

    def __init__(
        self,
        model: "OnPolicyModel",
        progress: Progress,
        callback: BaseCallback,
        checkpoints: Checkpoints,
        signals: Signals,
    ) -> None:
        self._model, self._progress, self._callback = model, progress, callback
        self._checkpoints, self._signals = checkpoints, signals
        self._opening: Snapshot
        self._resumed: Snapshot | None = None
        self._saved_iteration: int | None = None  # that of the newest checkpoint

    def resume(self, actors: Actors) -> bool:
        """Take up the folder's checkpoint, if it has one for this call."""
        self._resumed = saved = self._checkpoints.open()
        if saved is None:
            return False
        model, own = self._model, saved.own
        self._progress.load_state_dict(saved.progress)
        logger.continue_logs()
        environments = own.get("actors") if own.get("n_envs") == model.n_envs else None
        actors.load_state_dict(environments)
        model._load_state_dict(saved.model)
        model._seeds_pending = environments is None or own["seeds_pending"]
        BaseCallback._resume(self._callback, own["callbacks"])
        self._saved_iteration = model._iterations
        if model.verbose >= 1 and self._checkpoints.latest is not None:
            logger.info(f"Resuming from {self._checkpoints.latest}, at step {model.num_timesteps:,}")
        return True

    def resume_global_random(self) -> None:
        """Last of all, since replaying episodes and starting callbacks may draw from it."""
        if self._resumed is not None and "global_random" in self._resumed.own:
            randomness.load_global_state(self._resumed.own["global_random"])
        self._resumed = None

    def open_iteration(self, actors: Actors, checkpoint: bool) -> None:
        """The first always gets a checkpoint, to find out at once whether the folder can be written to."""
        self._opening = self._snapshot(actors)
        is_first = self._saved_iteration is None
        if checkpoint or is_first:
            self._checkpoints.write(self._opening, must_succeed=is_first)
            self._saved_iteration = self._model._iterations

    def finish(self, actors: Actors) -> None:
        """A job that was finished already leaves its folder as it is."""
        if self._checkpoints.enabled and self._saved_iteration != self._model._iterations:
            self.open_iteration(actors, checkpoint=True)

    @property
    def opening_step(self) -> int:
        return self._opening.model["num_timesteps"]

    def roll_back(self) -> None:
        self._model._load_state_dict(self._opening.model)

    def save_opening(self) -> None:
        """Write its checkpoint, and leave the model as it is now."""
        if self._checkpoints.enabled:
            now = self._model._state_dict()
            self.roll_back()  # the file takes its observation transform from the live VecNormalize
            self._checkpoints.write(self._opening)
            self._model._load_state_dict(now)

    def obey(self, received: Iterable[int | None], in_rollout: bool) -> None:
        """Stop if any rank has received a signal."""
        if (number := next(filter(None, received), None)) is None:
            return
        if in_rollout:
            self.roll_back()
            self._checkpoints.write(self._opening)
        if (latest := self._checkpoints.latest) is not None:
            print(f"Stopped by {signal.Signals(number).name}. Run again to resume from {latest}", file=sys.stderr)
        raise error_for(number)

    def fail(self, fault: Fault, where: str) -> NoReturn:
        self.roll_back()
        self._checkpoints.write(self._opening)
        raise NonFiniteError(f"{fault.source} is {fault.value} {where}; no weights were changed") from None

    def _snapshot(self, actors: Actors) -> Snapshot:
        model = self._model
        if not self._checkpoints.enabled:
            return Snapshot(model._state_dict())
        own: dict[str, Any] = {
            "actors": None,
            "n_envs": model.n_envs,
            "seeds_pending": model._seeds_pending,
            "callbacks": BaseCallback._progress(self._callback),
            "global_random": randomness.global_state(),
        }
        with self._signals.excusing_errors():
            own["actors"] = actors.state_dict()
        return Snapshot(model._state_dict(), self._progress.state_dict(), own)
