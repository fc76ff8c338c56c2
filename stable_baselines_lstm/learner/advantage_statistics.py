"""The advantages' mean and deviation, from sums that ranks can pool."""

from typing import Any

import numpy as np

from ..rollout.sequences import Sequences


def advantage_sums(data: Sequences) -> np.ndarray:
    """[B, 3]: each sequence's count, sum and sum of squares of the advantages that count."""
    advantages = np.where(data.valid, data.advantages, 0).astype(np.float64)
    return np.stack([data.valid.sum(0), advantages.sum(0), np.square(advantages).sum(0)], axis=-1)


def mean_and_deviation(sums: np.ndarray) -> tuple[Any, Any]:
    """From pooled `advantage_sums` [..., 3]."""
    count = np.maximum(sums[..., 0], 1)
    mean = sums[..., 1] / count
    return mean, np.sqrt(np.maximum(sums[..., 2] / count - mean * mean, 0)) + 1e-8
