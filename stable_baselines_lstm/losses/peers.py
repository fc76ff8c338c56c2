"""Terms that keep a policy away from other models. PPO1 makes them of `peers`, `divcoeff` and `sepcoeff`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from .base import Array, Batch, Loss, Ops, Outputs, Segment
from .terms import LOG_RATIO_BOUND

_DENSITY_CAP = 20.0
_SEPARATION_FLOOR = 0.01  # so 1 / KL is at most 100, and its gradient stays of that order


@dataclass(frozen=True)
class _AgainstPeer(Loss):
    column: str = "peer0"
    peer: Any = field(default=None, compare=False, repr=False)  # its BoundNetwork, which only `columns` uses

    def columns(self, segment: Segment, carried: dict[str, np.ndarray]) -> dict[str, Callable[[], np.ndarray]]:
        def heads() -> np.ndarray:
            """What the peer, on its own memory, makes of our episodes."""
            empty = self.peer.initial_state(segment.valid.shape[1])
            found = np.empty((*segment.valid.shape, self.peer.network.distribution.head_size))
            state = carried[self.column] if np.shape(carried.get(self.column, ())) == empty.shape else empty
            steps = self.peer.retrace(self._shown(segment), segment.starts[:-1], segment.actions, segment.legal, state)
            for t, decision in enumerate(steps):
                found[t] = decision.head
                carried[self.column] = decision.state
            return found

        return {self.column: heads}

    def _shown(self, segment: Segment) -> dict[str, np.ndarray]:
        """Through the peer's own transform. One from upstream's file does not know it, and sees what we see."""
        transform = self.peer.transform
        if not transform.is_known and not transform.normalization.observations:
            return segment.observations
        transform.repeatable_normalization()
        return transform((segment.raw or segment).observations)


@dataclass(frozen=True)
class Diversity(_AgainstPeer):
    """(π(a) - min(π_peer(a), 20))², which a negative weight rewards."""

    name: ClassVar = "diversity"
    cap: ClassVar = 5.0

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        own = ops.minimum(outputs.log_probability(batch.actions), LOG_RATIO_BOUND)
        theirs = ops.minimum(outputs.log_probability(batch.actions, batch.columns[self.column]), math.log(_DENSITY_CAP))
        gap = ops.exp(own) - ops.exp(theirs)
        return gap * gap


@dataclass(frozen=True)
class Separation(_AgainstPeer):
    """1 / (KL(π ‖ π_peer) + 0.01)."""

    name: ClassVar = "closeness"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return 1 / (ops.maximum(outputs.kl(outputs.policy, batch.columns[self.column]), 0.0) + _SEPARATION_FLOOR)
