"""Action noise that carries over from step to step, as a call that joins a compiled rollout's steps."""

from dataclasses import dataclass

import numpy as np

from ..addresses import aligned
from ..ops import Array, Ops


@dataclass(frozen=True)
class Drift:
    """x ← decay·x + push, where the pushes are in the rollout's noise, and x is put in their place."""

    latest: np.ndarray  # [N, action size]: x
    first: np.ndarray  # [action size]: x when an episode starts
    decay: np.ndarray  # [1]

    @classmethod
    def of_zeros(cls, environments: int, action_size: int) -> "Drift":
        return cls(latest=aligned((environments, action_size)), first=aligned((action_size,)), decay=aligned((1,)))


def drift(ops: Ops, latest: Array, noise: Array, first: Array, decay: Array, starts: Array) -> tuple[Array, Array]:
    """`noise` is one step's, as `Bounded` takes it. Where the action is random, x waits."""
    size = latest.shape[1]
    pushes, rest = ops.split(noise, [size, noise.shape[1] - size])
    is_the_policys = rest[:, :1] > 0
    before = ops.where(starts[:, None], first, latest)
    after = decay * before + pushes
    return ops.where(is_the_policys, after, before), ops.concat([ops.where(is_the_policys, after, pushes), rest])
