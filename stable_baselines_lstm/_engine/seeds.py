"""Random streams that depend only on a seed and a place, so that a checkpoint need not hold them."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    WEIGHTS = 0
    ENVIRONMENTS = 1
    ACTIONS = 2
    MINIBATCHES = 3
    PREDICTIONS = 4
    PRETRAINING = 5
    OTHER_WEIGHTS = 6
    CURIOSITY = 7


def stream(seed: int, purpose: Purpose, rank: int = 0, iteration: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose, rank, iteration))))
