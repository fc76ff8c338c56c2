"""The memory states in a replay buffer, which go stale as the weights and the running statistics change."""

import numpy as np

from ..network.bound import BoundNetwork
from ..network.normalization import Rows
from ..network.transform import AGE, AS_SHOWN
from .buffer import ReplayStorage, as_half

_ROWS_AT_ONCE = 1024
_IMAGE_ROWS_AT_ONCE = 64
_LONGEST_RUN = 1024  # steps that a refresh takes one after another


def shown_at(replay: ReplayStorage, bound: BoundNetwork, indices: np.ndarray) -> Rows:
    names = [name for name in (*bound.network.input_types, AGE, AS_SHOWN) if name in replay.columns]
    return bound.transform({name: replay.columns[name][indices] for name in names})


def refresh_states(replay: ReplayStorage, bound: BoundNetwork) -> None:
    """Replace each stored memory state by the one that the present weights give.

    A long episode goes in runs, side by side. Each starts from its stored state, and leaves the next a newer one.
    """
    if not bound.network.state_size or not replay.steps:
        return
    columns = replay.columns
    indices = replay.indices()
    following = replay.after(indices)
    is_first = np.ones(replay.capacity, bool)
    is_first[following[following != indices]] = False  # all but those whose step before has left the buffer
    heads = indices[
        columns["is_step"][indices] & (is_first[indices] | (columns["opened"][indices] % _LONGEST_RUN == 0))
    ]
    is_head = np.zeros(replay.capacity, bool)
    is_head[heads] = True
    width = _ROWS_AT_ONCE if bound.network.architecture.is_dense else _IMAGE_ROWS_AT_ONCE
    for first in range(0, len(heads), width):
        _refresh_runs(replay, bound, heads[first : first + width], is_head)
    replay.files = []  # the next checkpoint writes all of it anew


def _refresh_runs(replay: ReplayStorage, bound: BoundNetwork, slots: np.ndarray, is_head: np.ndarray) -> None:
    columns = replay.columns
    state = columns["states"][slots].astype(np.float32)
    while len(slots):
        state = bound.decide(shown_at(replay, bound, slots), columns["starts"][slots], state).state
        bound.note_actions(state, columns["actions"][slots])
        slots = replay.after(slots)
        is_step = columns["is_step"][slots]
        columns["states"][slots[is_step]] = as_half(state[is_step])
        goes_on = is_step & ~is_head[slots]
        slots = slots[goes_on]
        state = state[goes_on]
