"""The GRU (Cho et al. 2014)."""

from dataclasses import dataclass
from typing import ClassVar

from .._engine.ops import ArrayTree
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, filled


@dataclass(frozen=True)
class Gru(Memory):
    """h ← z·h + (1 - z)·tanh(x·W + r·(h·U)), with the reset gate r after the product, as in cuDNN."""

    name: ClassVar = "gru"
    size: int = 256

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return {"wx": dense(inputs, 3 * self.size), "wh": dense(self.size, 3 * self.size), "b": filled(3 * self.size)}

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        return self._advance(ops, weights["wh"], x @ weights["wx"] + weights["b"], state)

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        def forth(kernel: Array, now: ArrayTree, state: Array) -> ArrayTree:
            return self._advance(ops, kernel, now[0], state * now[1])

        return ops.scan(forth, weights["wh"], (ops.matmul(x, weights["wx"]) + weights["b"], keep), state)

    def _advance(self, ops: Ops, kernel: Array, projected: Array, state: Array) -> tuple[Array, Array]:
        given, recalled = (ops.split(part, [self.size] * 3) for part in (projected, ops.matmul(state, kernel)))
        reset, hold = (ops.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        candidate = ops.tanh(given[2] + reset * recalled[2])
        state = candidate + hold * (state - candidate)
        return state, state
