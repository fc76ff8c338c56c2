"""What a rollout's actions are drawn with."""

import numpy as np

from .collector import Collector, OnStep
from .segment import Segment


class Explorer:
    """It lasts for one rollout. This one samples the policy."""

    after_step: OnStep | None = None

    def __init__(self, collector: Collector, rng: np.random.Generator) -> None:
        self.collector = collector
        self.rng = rng

    def noise(self, rows: tuple[int, int]) -> np.ndarray:
        return self.collector.distribution.noise(self.rng, rows)

    def finish(self, segment: Segment) -> Segment:
        return segment
