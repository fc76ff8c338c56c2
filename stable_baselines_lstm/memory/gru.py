"""The GRU (Cho et al. 2014)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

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
        state, _ = self._advance(ops, weights["wh"], x @ weights["wx"] + weights["b"], state)
        return state, state

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        """With its gradient by hand, so that the loop back in time works nothing out again."""

        def forth(kernel: Array, now: ArrayTree, state: Array) -> ArrayTree:
            projected, keep = now
            entering = state * keep
            state, gates = self._advance(ops, kernel, projected, entering)
            return (state, entering, gates), state

        def back(kernel: Array, now: ArrayTree, d_next: Array) -> ArrayTree:
            d_output, by_recalled, hold, keep = now
            d_state = d_next + d_output
            d_recalled = ops.concat([d_state] * 3) * by_recalled
            return d_state, (d_state * hold + ops.times_transpose(d_recalled, kernel)) * keep

        @ops.custom_gradient
        def run(projected: Array, kernel: Array) -> ArrayTree:
            states, entering, (reset, hold, candidate, recalled) = ops.scan(forth, kernel, (projected, keep), state)

            def backward(d_outputs: Array) -> ArrayTree:
                # The slopes of the new state, by what goes into each of the three nonlinearities.
                by_candidate = (1 - hold) * (1 - candidate * candidate)
                by_reset = by_candidate * recalled * reset * (1 - reset)
                by_hold = (entering - candidate) * hold * (1 - hold)
                by_recalled = ops.concat([by_reset, by_hold, by_candidate * reset])
                zeros = ops.to_float(np.zeros(state.shape, np.float32))
                d_states = ops.scan(back, kernel, (d_outputs, by_recalled, hold, keep), zeros, reverse=True)
                d_projected = ops.concat([d_states * by_reset, d_states * by_hold, d_states * by_candidate])
                return d_projected, ops.summed_outer(entering, ops.concat([d_states] * 3) * by_recalled)

            return states, backward

        return run(ops.matmul(x, weights["wx"]) + weights["b"], weights["wh"])

    def _advance(self, ops: Ops, kernel: Array, projected: Array, state: Array) -> tuple[Array, tuple[Array, ...]]:
        """The next state, and what its gradient needs: r, z, the tanh, and the part of h·U inside that."""
        given, recalled = (ops.split(part, [self.size] * 3) for part in (projected, ops.matmul(state, kernel)))
        reset, hold = (ops.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        candidate = ops.tanh(given[2] + reset * recalled[2])
        return candidate + hold * (state - candidate), (reset, hold, candidate, recalled[2])
