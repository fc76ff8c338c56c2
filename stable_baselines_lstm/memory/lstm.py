"""The LSTM (Hochreiter and Schmidhuber 1997), in upstream's layout: state [c, h], gates i, f, o, g."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine.ops import ArrayTree
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, filled, normalized


@dataclass(frozen=True)
class Lstm(Memory):
    """c ← f·c + i·g and h ← o·tanh(c), with gates that see the input and h."""

    name: ClassVar = "lstm"
    size: int = 256

    @property
    def state_size(self) -> int:
        return 2 * self.size

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return {"wx": dense(inputs, 4 * self.size), "wh": dense(self.size, 4 * self.size), "b": filled(4 * self.size)}

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        cell, hidden, _ = self._advance(
            ops, weights, self._project(ops, weights, x), *ops.split(state, [self.size] * 2)
        )
        return hidden, ops.concat([cell, hidden])

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        """With its gradient by hand: the loop back in time works nothing out again, and carries only two gradients."""
        first_cell, first_hidden = first = tuple(ops.split(state, [self.size] * 2))

        def before(first: Array, steps: Array) -> Array:
            return ops.concat([first, steps[: -first.shape[0]]], axis=0) * keep

        def forth(kernel: Array, now: ArrayTree, state: ArrayTree) -> ArrayTree:
            cell, hidden, gates = self._advance(ops, {"wh": kernel}, now[0], state[0] * now[1], state[1] * now[1])
            return (cell, gates), (cell, hidden)

        def back(kernel: Array, now: ArrayTree, d_state: ArrayTree) -> ArrayTree:
            d_output, by_gate, by_cell, carry, keep = now
            d_hidden = d_state[1] + d_output
            d_cell = d_state[0] + d_hidden * by_cell
            d_gates = ops.concat([d_cell, d_cell, d_hidden, d_cell]) * by_gate
            return d_gates, (d_cell * carry, ops.times_transpose(d_gates, kernel) * keep)

        @ops.custom_gradient
        def run(projected: Array, kernel: Array) -> ArrayTree:
            cells, gates = ops.scan(forth, kernel, (projected, keep), first)
            i, f, o, g = ops.split(gates, [self.size] * 4)
            squashed = ops.tanh(cells)
            hiddens = o * squashed

            def backward(d_hiddens: Array) -> ArrayTree:
                entering = before(first_cell, cells)
                by_gate = ops.concat([g * i * (1 - i), entering * f * (1 - f), squashed * o * (1 - o), i * (1 - g * g)])
                slopes = (d_hiddens, by_gate, o * (1 - squashed * squashed), f * keep, keep)
                zeros = np.zeros(first_cell.shape, np.float32)
                d_gates = ops.scan(back, kernel, slopes, (ops.to_float(zeros),) * 2, reverse=True)
                return d_gates, ops.summed_outer(before(first_hidden, hiddens), d_gates)

            return hiddens, backward

        return run(self._project(ops, weights, x), weights["wh"])

    def _project(self, ops: Ops, weights: Weights, x: Array) -> Array:
        """All that the gates get from the input and the biases, which needs no loop over time."""
        return ops.matmul(x, weights["wx"]) + weights["b"]

    def _advance(self, ops: Ops, weights: Weights, projected: Array, cell: Array, hidden: Array) -> tuple[Array, ...]:
        cell, output_gate, gates = self._gated(ops, projected + ops.matmul(hidden, weights["wh"]), cell)
        return cell, output_gate * ops.tanh(cell), gates

    def _gated(self, ops: Ops, total: Array, cell: Array) -> tuple[Array, ...]:
        # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one tanh serves all four gates.
        scale = np.repeat(np.float32([0.5, 0.5, 0.5, 1.0]), self.size)  # type: ignore[arg-type]
        gates = ops.tanh(total * scale) * scale + (1 - scale)
        i, f, o, g = ops.split(gates, [self.size] * 4)
        return f * cell + i * g, o, gates


@dataclass(frozen=True)
class LayerNormLstm(Lstm):
    """The same, with both products and the cell normalised (Ba et al. 2016)."""

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        widths = {"x": 4 * self.size, "h": 4 * self.size, "c": self.size}
        norms = {kind + part: filled(width, kind == "g") for part, width in widths.items() for kind in "gb"}
        return super().parameters(inputs) | norms

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        def forth(weights: Weights, now: ArrayTree, state: ArrayTree) -> ArrayTree:
            cell, hidden, _ = self._advance(ops, weights, now[0], state[0] * now[1], state[1] * now[1])
            return hidden, (cell, hidden)

        first = tuple(ops.split(state, [self.size] * 2))
        return ops.scan(forth, weights, (self._project(ops, weights, x), keep), first)

    def _project(self, ops: Ops, weights: Weights, x: Array) -> Array:
        biases = weights["b"] + weights["bx"] + weights["bh"]
        return normalized(ops, ops.matmul(x, weights["wx"])) * weights["gx"] + biases

    def _advance(self, ops: Ops, weights: Weights, projected: Array, cell: Array, hidden: Array) -> tuple[Array, ...]:
        total = projected + normalized(ops, ops.matmul(hidden, weights["wh"])) * weights["gh"]
        cell, output_gate, gates = self._gated(ops, total, cell)
        return cell, output_gate * ops.tanh(normalized(ops, cell) * weights["gc"] + weights["bc"]), gates
