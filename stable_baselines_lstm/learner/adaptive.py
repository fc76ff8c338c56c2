"""How long a step a rollout has earned.

Once a task is solved, the advantages are only the critic's small errors. Standardising them hides that, and a full
step along noise in every iteration is a random walk away from the solution.
"""

import math
from typing import Any

from ..network.agent import Agent
from ..parallel.adam import Adam
from .advantage_statistics import Standard


class AdaptiveAdam(Adam):
    """All that is carried between updates: Adam's moments, and the advantages' variance so far."""

    _spread_sum, _spread_count = 0.0, 0

    def earned_share(self, agent: Agent, advantages: Standard) -> float:
        """min(1, the advantages' variance / its mean over all updates), in the critic's units."""
        unit = math.hypot(*(agent.value_scale() * agent.network.architecture.value_weights).tolist()) or 1.0
        deviation = advantages.deviation / unit
        variance = deviation * deviation
        if not advantages.steps or not 0 < variance < math.inf:
            return 1.0
        self._spread_sum += variance
        self._spread_count += 1
        return min(1.0, variance * self._spread_count / self._spread_sum)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "spread_sum": self._spread_sum, "spread_count": self._spread_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._spread_sum, self._spread_count = float(state.get("spread_sum", 0)), int(state.get("spread_count", 0))
