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

    @property
    def can_run_whole(self) -> bool:
        """Whether a compiled rollout can do without `after_step`."""
        return self.after_step is None

    def collect_whole(self) -> Segment:
        return self.collector.collect_whole(self.noise)

    def finish(self, segment: Segment) -> Segment:
        return segment
