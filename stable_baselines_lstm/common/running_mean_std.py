"""A running mean and variance."""

import numpy as np

from .._engine.network.moments import Moments

__all__ = ["RunningMeanStd"]


class RunningMeanStd(Moments):
    """The `mean`, `var` and `count` of all rows seen, after a prior of mean 0 and variance 1 that weighs `epsilon`."""

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        super().__init__(shape, epsilon)

    def update(self, arr: np.ndarray) -> None:
        """Take in a batch of rows."""
        super().update(arr)

    def update_from_moments(self, batch_mean: np.ndarray, batch_var: np.ndarray, batch_count: float) -> None:
        """Take in a batch of which only the statistics are known."""
        self.merge(batch_mean, batch_var, batch_count)
