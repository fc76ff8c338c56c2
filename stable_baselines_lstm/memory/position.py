"""A clock, which tells later memories and the heads how far the episode has come."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine import checks
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights

_MOST_PERIODS = 24  # so that float32 holds each phase exactly


@dataclass(frozen=True)
class Position(Memory):
    """The input, and beside it cos(2πt / p) and sin(2πt / p) for the step's number t and p = 2, 4, … 2^size.

    The state is t / p modulo 1 for each period p, so it stays bounded however long an episode is.
    """

    name: ClassVar = "position"
    size: int = 12

    def __post_init__(self) -> None:
        checks.number("the size of Position", checks.count("the size of Position", self.size), 1, _MOST_PERIODS)

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return {}

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        return self._joined(ops, x, state), self._advance(ops, state)

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        phases = ops.scan(lambda _, keep, last: (last * keep, self._advance(ops, last * keep)), None, keep, state)
        return self._joined(ops, x, ops.stop_gradient(phases))

    def _advance(self, ops: Ops, phases: Array) -> Array:
        later = phases + 0.5 ** np.arange(1, self.size + 1, dtype=np.float32)
        return later - ops.to_float(later >= 1.0)

    def _joined(self, ops: Ops, x: Array, phases: Array) -> Array:
        angles = 2 * math.pi * phases
        return ops.concat([x, ops.cos(angles), ops.sin(angles)])
