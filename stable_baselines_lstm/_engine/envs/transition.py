"""What a batch of environments answers to a step."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..aliases import Info, Observation

EPISODE_GOES_ON = "Monitor.episode_goes_on"  # in `info`
TERMINAL_MASK = "terminal_action_mask"  # in `info`: what would be legal after a step that a time limit made the last


class Transition(NamedTuple):
    """One step of N environments. Where an episode ended, `observations` opens the next one, unless a dummy follows."""

    observations: Observation  # [N, ...], nested like the space
    rewards: list[float] | np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    truncated: np.ndarray  # [N]
    infos: Sequence[Info]
    idle: np.ndarray | None  # [N]: dummy steps of next-step autoreset, after which an episode starts
    finals: dict[int, Observation]  # for each environment that ended: its last observation as a batch of one, if known


new_transition = partial(tuple.__new__, Transition)  # from a tuple, in a third of the constructor's time


def mentions(infos: Sequence[Info], key: str) -> bool:
    """False if no `info` has the key, without looking at each one where that can be helped."""
    return key in infos.columns if type(infos) is Rows else any(infos)


class Rows(Sequence[Info]):
    """A vector environment's `info`, which is split up only if someone looks."""

    def __init__(self, columns: Info, size: int) -> None:
        self.columns = columns
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    @cached_property
    def _rows(self) -> list[Info]:
        return split_info(self.columns, self._size)


def split_info(info: Any, size: int) -> list[Info]:
    """One dict per environment from gymnasium's dict of columns, where `_key` tells which rows of `key` are set."""
    if isinstance(info, list | tuple):
        return list(info)
    rows: list[Info] = [{} for _ in range(size)]
    for key, column in info.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in info:
            continue
        values = split_info(column, size) if isinstance(column, dict) else column
        for index in np.flatnonzero(info.get(f"_{key}", np.ones(size))):
            rows[index][key] = values[index] if isinstance(values, list | tuple | np.ndarray) else values
    return rows
