"""The policy that fine-tuning stays near: the best one so far, by the returns in training.

A critic that has seen only good behaviour cannot know where that ends, however long it is trained. So the policy may
leave the anchor only as far as the returns have shown to be safe.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..learning.state import TrainState

_PARAMETERS = "fine_tuning/anchor/parameters"
_STRENGTH = "fine_tuning/anchor/strength"
_ROUND = "fine_tuning/anchor/round"  # its steps, its episodes, and the sums of their returns and squared returns
_RECORD = "fine_tuning/anchor/record"  # the mean return under the anchor, and that mean's variance

_FIRST_STRENGTH = 2.0
_RELEASED = 0.01
_FEWEST_EPISODES = 10
_FEWEST_STEPS = 2000
_MOST_STEPS = 20_000  # for episodes that seldom end
# Factors on the strength after a round that was better than the record, about as good, or worse.
_IF_BETTER = 0.6
_IF_SAME = 0.95
_IF_WORSE = 4.0
_FORGETTING = 0.1  # of a record, which may have been luck


def parameters(state: TrainState) -> np.ndarray:
    return state.buffer(_PARAMETERS, state.parameters.shape, state.parameters)


def strength(state: TrainState) -> float:
    """How firmly it holds the policy. Once that is 0, it stays so."""
    return float(state.buffers.get(_STRENGTH, _FIRST_STRENGTH))


def judge(state: TrainState, steps: int, returns: Sequence[float]) -> None:
    """Count in the latest steps and episodes of all ranks."""
    sums = state.buffer(_ROUND, (4,), dtype=np.float64)
    sums += steps, len(returns), np.sum(returns), np.sum(np.square(returns))
    steps, episodes, total, squares = sums.tolist()
    if steps < (_FEWEST_STEPS if episodes >= _FEWEST_EPISODES else _MOST_STEPS):
        return
    sums[:] = 0
    factor = _IF_SAME
    if episodes > 1:
        mean = total / episodes
        factor = _compare(state, mean, max(squares / episodes - mean * mean, 0) / (episodes - 1))
    new = min(factor * strength(state), _FIRST_STRENGTH)
    state.buffer(_STRENGTH, (), dtype=np.float64)[...] = new if new > _RELEASED else 0
    if not strength(state):
        del state.buffers[_PARAMETERS]


def _compare(state: TrainState, mean: float, variance: float) -> float:
    """Returns the factor on the strength. A better policy becomes the anchor."""
    record = state.buffer(_RECORD, (2,), (mean, variance), np.float64)
    gain = mean - record[0]
    if gain > math.sqrt(variance + record[1]):
        record[:] = mean, variance
        parameters(state)[...] = state.parameters
        return _IF_BETTER
    # A few failed episodes raise the round's own variance, which must not excuse them.
    if gain < -2 * math.sqrt(2 * record[1]):
        record[0] += _FORGETTING * max(gain, -math.sqrt(variance + record[1]))
        return _IF_WORSE
    record += _FORGETTING * (np.array([mean, variance]) - record)
    return _IF_SAME
