"""Hindsight experience replay."""

from .._engine.unsupported import missing_names as _missing_names
from .her import HER
from .replay_buffer import GoalSelectionStrategy
from .utils import HERGoalEnvWrapper

__all__ = ["HER", "GoalSelectionStrategy", "HERGoalEnvWrapper"]

__getattr__ = _missing_names(__name__)
