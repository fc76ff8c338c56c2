"""Linear recurrences. Their loop over time is elementwise, so a gradient neither fades nor costs much along it."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine import checks
from .._engine.ops import ArrayTree
from .base import Array, Ops, Parameter, TrainingOps, Weights, dense, filled
from .block import Block, log_spans


@dataclass(frozen=True)
class _Linear(Block):
    shortest_span: float = 2.0
    longest_span: float = 2000.0

    def __post_init__(self) -> None:
        checks.number(
            "longest_span", self.longest_span, checks.number("shortest_span", self.shortest_span, above=True), 1e6
        )

    def _spans(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return log_spans(rng, shape, self.shortest_span, self.longest_span)

    def _mix(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        state = self._advance(ops, *self._terms(ops, weights, x), state)
        return state @ weights["read"], state

    def _mix_sequences(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        def forth(constants: ArrayTree, now: ArrayTree, state: Array) -> ArrayTree:
            return (self._advance(ops, constants, now[0], state * now[1]),) * 2

        constants, inputs = self._terms(ops, weights, x)
        return ops.matmul(ops.scan(forth, constants, (inputs, keep), state), weights["read"])

    def _terms(self, ops: Ops, weights: Weights, x: Array) -> tuple[ArrayTree, ArrayTree]:
        """What the recurrence takes from the weights alone, and what from each step's input."""
        raise NotImplementedError

    def _advance(self, ops: Ops, constants: ArrayTree, inputs: ArrayTree, state: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Lru(_Linear):
    """s ← λ·s + √(1 - |λ|²)·x·B, with `size` complex λ inside the unit circle (Orvieto et al. 2023).

    It tells well how long ago something happened. At first 1 / -log |λ| lies between the two spans.
    """

    name: ClassVar = "lru"

    @property
    def state_size(self) -> int:
        return 2 * self.size

    def _mixing_parameters(self) -> dict[str, Parameter]:
        return {
            "log_span": Parameter((self.size,), self._spans),
            "phase": Parameter((self.size,), lambda rng, shape: rng.uniform(0, math.pi, shape)),
            "write": dense(self.size, 2 * self.size),
            "read": dense(2 * self.size, self.size),
        }

    def _terms(self, ops: Ops, weights: Weights, x: Array) -> tuple[ArrayTree, ArrayTree]:
        rate = ops.exp(-weights["log_span"])
        phase = weights["phase"]
        gain = ops.sqrt(1e-8 - ops.expm1(-2 * rate))
        written = ops.matmul(x, weights["write"]) * ops.concat([gain, gain])
        return (ops.exp(-rate) * ops.cos(phase), ops.exp(-rate) * ops.sin(phase)), written

    def _advance(self, ops: Ops, constants: ArrayTree, inputs: ArrayTree, state: Array) -> Array:
        cosine, sine = constants
        real, imaginary = ops.split(state, [self.size] * 2)
        return ops.concat([real * cosine - imaginary * sine, real * sine + imaginary * cosine]) + inputs


@dataclass(frozen=True)
class Gated(_Linear):
    """s ← s + z·(x·V - s), where the gate z depends on the input alone, as in minGRU (Feng et al. 2024).

    It picks out what is worth keeping. At first 1 / z lies between the two spans. `gain` multiplies what the input adds
    to the gate's logit: at 1, a gate that must span hundreds of steps never opens far enough to learn from.
    """

    name: ClassVar = "gated"
    gain: float = 4.0

    def _mixing_parameters(self) -> dict[str, Parameter]:
        return {
            "log_span": Parameter((self.size,), self._spans),
            "write": dense(self.size, 2 * self.size),
            "write_bias": filled(2 * self.size),
            "read": dense(self.size, self.size),
        }

    def _terms(self, ops: Ops, weights: Weights, x: Array) -> tuple[ArrayTree, ArrayTree]:
        gate, value = ops.split(ops.matmul(x, weights["write"]) + weights["write_bias"], [self.size] * 2)
        return None, (ops.sigmoid(self.gain * gate - weights["log_span"]), value)

    def _advance(self, ops: Ops, constants: ArrayTree, inputs: ArrayTree, state: Array) -> Array:
        return state + inputs[0] * (inputs[1] - state)
