"""The points of the training loop at which a user's code runs."""

from typing import Any, Protocol

import numpy as np

from ..rollout.collector import Collector
from ..rollout.transition import Transition


class Hooks(Protocol):
    """The loop calls these in the order in which they stand."""

    is_given: bool  # if not, the loop need not call `step`
    stop_requested: bool

    def attach(self) -> None:
        """Before a checkpoint is resumed."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what a checkpoint has kept."""

    def start(self, variables: dict[str, Any]) -> None:
        """Training begins. `variables` are the arguments of `learn`, and the like."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps."""

    def start_rollout(self) -> None: ...

    def step(self, collector: Collector, t: int, sent: np.ndarray, transition: Transition, /) -> None:
        """After step `t` of a rollout, in which the environments were sent those actions."""

    def idle_step(self) -> None:
        """In place of `step`, on a rank whose rollout has ended before the others'."""

    def end_rollout(self, collector: Collector) -> None: ...

    def end_iteration(self) -> None: ...

    def end(self) -> None: ...
