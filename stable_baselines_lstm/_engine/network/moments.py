"""A running mean and variance."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class Moments:
    """Batches are merged by the pairwise rule of Chan, Golub and LeVeque, in float64."""

    def __init__(self, shape: tuple[int, ...] = (), count: float = 1e-4) -> None:
        self.mean: np.ndarray = np.zeros(shape, np.float64)
        self.var: np.ndarray = np.ones(shape, np.float64)
        self.count = count

    def update(self, batch: np.ndarray) -> None:
        if len(batch):
            self.merge(np.mean(batch, axis=0, dtype=np.float64), np.var(batch, axis=0, dtype=np.float64), len(batch))

    def merge(self, mean: ArrayLike, var: Any, count: float) -> None:
        if count == 0:
            return
        share = count / (self.count + count)
        shift = mean - self.mean
        self.mean = self.mean + share * shift
        self.var = (1 - share) * self.var + share * var + share * (1 - share) * np.square(shift)
        self.count = self.count + count
