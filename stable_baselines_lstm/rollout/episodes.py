"""The return and length of episodes, which may span many rollouts."""

from typing import Any

import numpy as np

from .segment import Episode


class Tally:
    def __init__(self, size: int) -> None:
        self.returns = np.zeros(size)
        self._began = np.zeros(size, np.int64)
        self.steps = 0
        self._monitored = False
        self.latest: dict[int, Episode] = {}  # by environment

    @property
    def lengths(self) -> np.ndarray:
        return self.steps - self._began

    def add(self, rewards: np.ndarray) -> None:
        self.returns += rewards
        self.steps += 1

    def close(self, index: int, info: dict[str, Any]) -> Episode | None:
        """A Monitor knows better than we do: it sits under the wrappers that scale rewards or end on a lost life."""
        own = self.latest[index] = Episode(float(self.returns[index]), int(self.steps - self._began[index]))
        self.restart(index)
        report = info.get("episode")
        if isinstance(report, dict) and "r" in report:
            self._monitored = True
            return Episode(float(np.sum(report["r"])), int(np.sum(report.get("l", own.length))))
        return None if self._monitored else own

    def restart(self, which: Any = slice(None)) -> None:
        self.returns[which], self._began[which] = 0, self.steps

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns.copy(), "lengths": self.lengths, "monitored": self._monitored}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns[:], self._began[:] = state["returns"], self.steps - state["lengths"]
        self._monitored = state["monitored"]
