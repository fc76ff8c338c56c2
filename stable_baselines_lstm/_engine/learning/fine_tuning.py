"""How far reinforcement learning has come since a policy was imitated or learned from logs.

Its critic then knows little of other actions, and full steps along it would undo the policy.
"""

import math

import numpy as np

from .state import TrainState

_PREFIX = "fine_tuning/"
_STEPS = f"{_PREFIX}steps"


def begin(state: TrainState) -> None:
    """Anew, with nothing kept of an earlier time."""
    for name in [name for name in state.buffers if name.startswith(_PREFIX)]:
        del state.buffers[name]
    state.buffer(_STEPS, (), dtype=np.int64)[...] = 0


def advance(state: TrainState, steps: int) -> None:
    if _STEPS in state.buffers:
        state.buffers[_STEPS] += steps


def progress(state: TrainState, steps: float) -> float:
    """From 0 to 1 over that many steps of the environments. It is 1 for a policy that has only ever been rewarded."""
    return min(1.0, float(state.buffers.get(_STEPS, math.inf)) / steps)


def has_begun(state: TrainState) -> bool:
    return _STEPS in state.buffers
