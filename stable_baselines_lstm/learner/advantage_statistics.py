"""The advantages' mean and deviation, from sums that ranks can pool."""

import math
from typing import NamedTuple

import numpy as np

from ..parallel.group import Group
from ..rollout.sequences import Sequences


class Standard(NamedTuple):
    """Of the advantages that count."""

    mean: float
    deviation: float
    steps: float

    @classmethod
    def of(cls, steps: float, total: float, squares: float) -> "Standard":
        mean = total / max(steps, 1)
        return cls(mean, math.sqrt(max(squares / max(steps, 1) - mean * mean, 0)) + 1e-8, steps)


def of_rollout(data: Sequences, group: Group) -> Standard:
    """Collective."""
    advantages = data.advantages[data.valid].astype(np.float64)
    return Standard.of(*group.sum(np.array([len(advantages), advantages.sum(), advantages @ advantages])).tolist())


def of_minibatches(data: Sequences, minibatches: list[np.ndarray], group: Group) -> list[Standard]:
    """Collective."""
    advantages = np.where(data.valid, data.advantages, 0).astype(np.float64)
    by_sequence = np.stack([data.valid.sum(0), advantages.sum(0), np.square(advantages).sum(0)], axis=-1)
    sums = group.sum(np.array([by_sequence[rows].sum(0) for rows in minibatches]))
    return [Standard.of(*one) for one in sums.tolist()]
