"""What one call of training learns from, and by which algorithm. The loop and the checkpoints know only this."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..aliases import Tree
from ..config.config import Config
from ..learning.learner import Learner
from ..learning.state import TrainState
from ..parallel.group import Group
from ..replay.buffer import ReplayStorage
from ..rollout.segment import Fault, Segment
from ..seeds import Purpose
from .hooks import Hooks
from .trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class Iteration:
    """What the loop lends a lesson, to collect one iteration's steps."""

    group: Group
    hooks: Hooks
    horizon: int  # the lesson's, or less at the end of the call
    stream: Callable[[Purpose], np.random.Generator]
    describe_step: Callable[[int, int], str]  # from its number in the rollout, and its environment
    is_signalled: Callable[[], bool]
    excusing_errors: Callable[[], AbstractContextManager[None]]  # those that a signal causes in an environment


@dataclass(frozen=True)
class Collected:
    segment: Segment | None = None  # None if there is no environment, or if a signal has broken it
    fault: Fault | None = None


class Lesson(ABC):
    """A call of `learn`, `distill` or `learn_offline`. By default it uses the trainer's own learner and buffer."""

    name: ClassVar[str]  # of the model's method

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    @property
    @abstractmethod
    def horizon(self) -> int:
        """The number of steps in an iteration, each of which adds `stride` to `num_timesteps`."""

    @abstractmethod
    def stride(self, ranks: int) -> int: ...

    @abstractmethod
    def check(self, total_timesteps: float) -> None:
        """Raise if something is missing. Nothing has changed yet."""

    @abstractmethod
    def collect(self, iteration: Iteration) -> Collected:
        """Collective."""

    @abstractmethod
    def end_collecting(self, hooks: Hooks) -> None:
        """Tell the callbacks."""

    @abstractmethod
    def learner_parts(self) -> dict[str, Any]:
        """The fields of a `Learner` that describe the steps."""

    @abstractmethod
    def learn(self, learner: Learner, config: Config, collected: Collected, remaining: float) -> dict[str, float]:
        """Collective. Returns values for the log. `config` is that for the `remaining` share of the call."""

    def make_learner(self, **parts: Any) -> Learner:
        return self.trainer.make_learner(**parts)

    def updating(self) -> AbstractContextManager[None]:
        return self.trainer.updating()

    @property
    def replay(self) -> ReplayStorage | None:
        """The buffer that a checkpoint keeps."""
        return self.trainer.replay

    def teaching(self, continues_episodes: bool) -> AbstractContextManager[None]:
        """Around the whole call."""
        return nullcontext()

    def end(self, before: TrainState) -> None:  # noqa: B027
        """After a call that began with those counters."""

    def episodes_state(self) -> Tree | None:
        """The episodes that are under way."""
        return None

    def resume_episodes(self, state: Tree | None) -> bool:
        """True if they go on where they were."""
        return False
