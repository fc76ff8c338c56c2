"""The residual block around the linear recurrences, attention and the matrix memory."""

from dataclasses import dataclass

import numpy as np

from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, filled, normalized


@dataclass(frozen=True)
class Block(Memory):
    """x += mix(norm(x)), which alone sees other steps, and then x += a gated layer of norm(x) (Shazeer 2020)."""

    size: int = 64

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        entry = {} if inputs == self.size else {"entry": dense(inputs, self.size)}
        gated = {
            "up": dense(self.size, 2 * self.size),
            "up_bias": filled(2 * self.size),
            "down": dense(self.size, self.size, 0.5),
        }
        return entry | self._mixing_parameters() | gated

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        x = x @ weights["entry"] if "entry" in weights else x
        mixed, state = self._mix(ops, weights, normalized(ops, x), state)
        return self._leave(ops, weights, x + mixed), state

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        x = ops.matmul(x, weights["entry"]) if "entry" in weights else x
        return self._leave(ops, weights, x + self._mix_sequences(ops, weights, normalized(ops, x), keep, state))

    def _leave(self, ops: Ops, weights: Weights, x: Array) -> Array:
        value, gate = ops.split(ops.matmul(normalized(ops, x), weights["up"]) + weights["up_bias"], [self.size] * 2)
        return x + ops.matmul(value * ops.sigmoid(gate), weights["down"])

    def _mixing_parameters(self) -> dict[str, Parameter]:
        raise NotImplementedError

    def _mix(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _mix_sequences(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        raise NotImplementedError


def log_spans(rng: np.random.Generator, shape: tuple[int, ...], shortest: float, longest: float) -> np.ndarray:
    """The logarithm of how many steps each unit remembers at first."""
    return rng.uniform(np.log(shortest), np.log(longest), shape)
