"""Upstream's names for the ways to choose a goal."""

from enum import Enum

from .._engine.unsupported import missing_names

__all__ = ["KEY_TO_GOAL_STRATEGY", "GoalSelectionStrategy"]
__getattr__ = missing_names(__name__)


class GoalSelectionStrategy(Enum):
    """A goal that was reached later in the step's episode, at its end, anywhere in it, or anywhere in the buffer."""

    FUTURE = 0
    FINAL = 1
    EPISODE = 2
    RANDOM = 3


KEY_TO_GOAL_STRATEGY = {strategy.name.lower(): strategy for strategy in GoalSelectionStrategy}
