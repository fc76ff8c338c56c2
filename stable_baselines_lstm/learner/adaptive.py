"""How long a step a rollout has earned. This module needs no TensorFlow.

Once a task is solved, the advantages are only the critic's small errors. Standardising them hides that, and a full
step along noise in every iteration is a random walk away from the solution.
"""

import math
from typing import Any

import numpy as np

from ..network.agent import Agent
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from .advantage_statistics import advantage_sums, mean_and_deviation


class AdaptiveAdam(Adam):
    """All that is carried between updates: Adam's moments, and the advantages' variance so far."""

    _spread_sum, _spread_count = 0.0, 0

    def earned_share(self, agent: Agent, data: Sequences, group: Group) -> float:
        """Collective. min(1, the advantages' variance / its mean over all updates), in the critic's units."""
        sums = group.sum(advantage_sums(data).sum(0))
        unit = float(np.linalg.norm(agent.value_scale() * agent.network.architecture.value_weights)) or 1.0
        deviation = float(mean_and_deviation(sums)[1]) / unit
        variance = deviation * deviation
        if not sums[0] or not 0 < variance < math.inf:
            return 1.0
        self._spread_sum += variance
        self._spread_count += 1
        return min(1.0, variance * self._spread_count / self._spread_sum)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "spread_sum": self._spread_sum, "spread_count": self._spread_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._spread_sum, self._spread_count = float(state.get("spread_sum", 0)), int(state.get("spread_count", 0))
