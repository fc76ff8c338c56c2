"""Drawing slots in proportion to their priorities (Schaul et al. 2016), in a time that does not depend on the fill."""

import numpy as np

from ..aliases import Tree

_BRANCHES = 16  # a wide tree takes few NumPy calls


class Priorities:
    """A tree of sums, and one of minima. Each node is worked out anew from its children, so no error builds up."""

    def __init__(self, capacity: int) -> None:
        self.highest = 1.0
        self._sums: list[np.ndarray] = []
        while not self._sums or len(self._sums[-1]) > _BRANCHES:
            capacity = -(-capacity // _BRANCHES)
            self._sums.append(np.zeros(capacity * _BRANCHES))
        self._minima = [np.full(len(level), np.inf) for level in self._sums]

    def renew(self, indices: np.ndarray, are_steps: np.ndarray) -> None:
        """New steps come first."""
        self.set(indices, self.highest * are_steps)

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.highest = max(self.highest, float(values.max(initial=0)))
        self._sums[0][indices] = values
        self._minima[0][indices] = np.where(values > 0, values, np.inf)
        for level in range(1, len(self._sums)):
            indices = np.unique(indices // _BRANCHES)
            self._sums[level][indices] = self._sums[level - 1].reshape(-1, _BRANCHES)[indices].sum(1)
            self._minima[level][indices] = self._minima[level - 1].reshape(-1, _BRANCHES)[indices].min(1)

    def at(self, indices: np.ndarray) -> np.ndarray:
        return self._sums[0][indices]

    def draw(self, shares: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """The places at those `shares` of the total, and the weights that undo `beta` of the bias; the largest is 1."""
        indices = np.zeros(len(shares), np.int64)
        mass = shares * self._sums[-1].sum()
        rows = np.arange(len(shares))
        for level in reversed(self._sums):
            children = level.reshape(-1, _BRANCHES)[indices]
            reached = children.cumsum(1)
            chosen = (reached <= np.minimum(mass, np.nextafter(reached[:, -1], -1))[:, None]).sum(1)
            indices = indices * _BRANCHES + chosen
            mass = np.maximum(mass - reached[rows, chosen] + children[rows, chosen], 0)
        lowest = min(self._minima[-1].min(), self.highest)
        return indices, (lowest / np.maximum(self._sums[0][indices], lowest)) ** beta

    def state_dict(self, indices: np.ndarray) -> Tree:
        return {"highest": self.highest, "values": self._sums[0][indices]}

    def load_state_dict(self, state: Tree, indices: np.ndarray) -> None:
        self.highest = state["highest"]
        self.set(indices, state["values"][len(state["values"]) - len(indices) :])
