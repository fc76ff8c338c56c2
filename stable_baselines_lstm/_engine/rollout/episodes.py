"""The return and length of episodes, which may span many rollouts."""

from collections.abc import Iterable, Sequence
from operator import add

import numpy as np

from ..aliases import Info, Tree
from ..envs.transition import EPISODE_GOES_ON
from .segment import Episode

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def logged_keys(chosen: Sequence[str] | str | None) -> tuple[str, ...]:
    """From a model's `info_keys`."""
    keys = [chosen] if isinstance(chosen, str) else chosen or ()
    return tuple(dict.fromkeys(["is_success", *keys]))


def mean_of_info(episodes: Iterable[Episode], key: str) -> float | None:
    """Over the episodes whose last `info` has that number; None if none has."""
    values = [episode.numbers[key] for episode in episodes if episode.numbers and key in episode.numbers]
    return sum(values) / len(values) if values else None


def _is_one_number(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf"


class EpisodeStatistics:
    """In lists, since a step of a few environments costs NumPy more than it costs Python."""

    def __init__(self, size: int) -> None:
        self.returns = [0.0] * size
        self._began = [0] * size
        self.steps = 0
        self._monitored = False
        self.latest: dict[int, Episode] = {}  # by environment

    @property
    def lengths(self) -> np.ndarray:
        return self.steps - np.array(self._began)

    def add(self, rewards: np.ndarray) -> None:
        """[steps, N], in which no episode ends before the last step."""
        self.returns = list(map(add, self.returns, map(sum, rewards.T.tolist())))
        self.steps += len(rewards)

    def add_whole(self, rewards: np.ndarray, ends: list[list[int]], columns: Info) -> list[Episode]:
        """[T, N], in which episodes end at these steps and environments. `columns` are the infos, as [T, N]."""
        opening = self.steps
        sums = np.cumsum(rewards, axis=0)
        episodes = []
        offsets = np.array(self.returns)  # which turn `sums` into the present episodes' returns
        columns = {key: column for key, column in columns.items() if np.ndim(column) == 2}
        for t, index in ends:
            self.steps = opening + t + 1
            self.returns[index] = float(offsets[index] + sums[t, index])
            episodes.append(self.close(index, {key: column[t, index] for key, column in columns.items()}, False))
            offsets[index] = -sums[t, index]
        self.steps = opening + len(rewards)
        self.returns = (offsets + sums[-1]).tolist()
        return list(filter(None, episodes))

    def so_far(self, index: int) -> Episode:
        return Episode(self.returns[index], self.steps - self._began[index])

    def close(self, index: int, info: Info, terminated: bool) -> Episode | None:
        """A Monitor knows better than we do: it sits under the wrappers that scale rewards or end on a lost life."""
        numbers = {key: float(x) for key, x in info.items() if isinstance(x, _NUMBERS) or _is_one_number(x)}
        own = self.latest[index] = Episode(self.returns[index], self.steps - self._began[index], numbers)
        self.restart([index])
        report = info.get("episode")
        if isinstance(report, dict) and "r" in report:
            self._monitored = True
            return Episode(float(np.sum(report["r"])), int(np.sum(report.get("l", own.length))), numbers)
        return None if info.get(EPISODE_GOES_ON, self._monitored and terminated) else own

    def restart(self, indices: Iterable[int]) -> None:
        for index in indices:
            self.returns[index] = 0.0
            self._began[index] = self.steps

    def state_dict(self) -> Tree:
        return {"returns": np.array(self.returns), "lengths": self.lengths, "monitored": self._monitored}

    def load_state_dict(self, state: Tree) -> None:
        self.returns = state["returns"].tolist()
        self._began = (self.steps - state["lengths"]).tolist()
        self._monitored = state["monitored"]
