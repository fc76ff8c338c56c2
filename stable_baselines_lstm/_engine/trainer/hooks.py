"""The points of the training loop at which a user's code runs."""

from typing import Protocol

import numpy as np

from ..aliases import Tree
from ..envs.transition import Transition
from ..rollout.collector import Collector
from .progress import Progress


class Hooks(Protocol):
    """The loop calls these in the order in which they stand."""

    is_given: bool  # if not, the loop need not call `step`
    stop_requested: bool

    def attach(self) -> None:
        """Before a checkpoint is resumed."""

    def load_state_dict(self, state: Tree) -> None:
        """Take up what a checkpoint has kept."""

    def start(self, progress: Progress, variables: dict[str, object]) -> None:
        """Training begins. `variables` are the arguments of `learn`, and the like."""

    def state_dict(self) -> Tree:
        """What a checkpoint keeps."""

    def start_rollout(self) -> None: ...

    def lockstep_reason(self) -> str | None:
        """Why no worker may be ahead of the step that the callbacks see; None if any may."""

    def sleep_through(self, calls: int, timesteps: int) -> bool:
        """If no callback would act in so many calls, which end at `timesteps`, count those in place of `step`."""

    def step(self, collector: Collector, t: int, sent: np.ndarray, transition: Transition, /) -> None:
        """After step `t` of a rollout, in which the environments were sent those actions."""

    def idle_step(self) -> None:
        """In place of `step`, where no environment was stepped, as on a rank whose rollout has ended early."""

    def end_rollout(self, collector: Collector | None) -> None:
        """None if no environment was stepped."""

    def take_records(self) -> dict[int, dict[str, float]]:
        """What the callbacks have recorded for the log since the last call, by the step at which they did."""

    def end_iteration(self) -> None: ...

    def end(self) -> None: ...
