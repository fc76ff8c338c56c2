"""What the training loop needs of a self-play environment."""

from abc import ABC, abstractmethod

import numpy as np

from ..aliases import Env
from ..network.bound import BoundNetwork
from .pool import Pool


class SelfPlayEnv(ABC):
    """An environment whose opponents are past versions of the model that learns in it."""

    _pool: Pool  # which checkpoints keep

    @abstractmethod
    def _follow(self, learner: BoundNetwork, outermost: Env, iterations: int) -> None:
        """Called before each rollout, so that the pool can take a new version. `outermost` is the learner's `env`."""

    @abstractmethod
    def _check_learner(self, observations: dict[str, np.ndarray], t: int, sent: np.ndarray) -> None:
        """Called after step `t`, with the learner's raw observations [T + 1, N, ...] and its actions."""
