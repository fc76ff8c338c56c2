"""How much of the trust region a rollout has earned. This module needs no TensorFlow.

Once a task is solved, the advantages are only the critic's small errors. Standardising them hides that, and a full
step along noise in every iteration is a random walk away from the solution.
"""

from typing import Any

from ..parallel.adam import Adam


class TrustRegionOptimizer(Adam):
    """All that TRPO carries between updates: the critic's Adam, and the advantages' variance so far."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._spread_sum, self._spread_count = 0.0, 0

    def earned_share(self, variance: float) -> float:
        """min(1, variance / its mean over all updates), so that a step's length follows the advantages' size."""
        self._spread_sum += variance
        self._spread_count += 1
        return min(1.0, variance * self._spread_count / self._spread_sum)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "spread_sum": self._spread_sum, "spread_count": self._spread_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._spread_sum, self._spread_count = state["spread_sum"], state["spread_count"]
