"""Differences and leaky sums of the input, as a PID controller keeps them. It needs no learning to remember."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine import checks
from .._engine.ops import ArrayTree
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, ones


@dataclass(frozen=True)
class Traces(Memory):
    """The input x, `gain` times its change, and s ← λ·s + (1 − λ)·x for each λ = exp(−1 / span).

    Changes give velocities from positions, sums give positions from velocities, and the slow sums hold a cue. An input
    of up to `size` numbers needs no weights, so a state in a replay buffer stays right however much is learned. A wider
    one is first projected to that size.
    """

    name: ClassVar = "traces"

    size: int = 32
    spans: tuple[float, ...] = (3.0, 12.0, 48.0, 192.0)
    gain: float = 4.0

    def __post_init__(self) -> None:
        checks.count("the number of spans", len(self.spans))
        for span in self.spans:
            checks.number("a span", span, above=True)

    @property
    def state_size(self) -> int:
        return (len(self.spans) + 1) * self.size + 1  # the sums, the last input, and 1 if there was one

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return {"write": dense(inputs, self.size)} if inputs > self.size else {}

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        x = x @ weights["write"] if weights else x
        width = x.shape[1]
        sums, last, is_known = self._parts(ops, state, width)
        sums = self._advance(ops, sums, x)
        after = [sums, x, ones(ops, x)]
        if unused := (len(self.spans) + 1) * (self.size - width):
            after.append(ops.spread(np.zeros((1, unused), np.float32), x))
        return self._output(ops, x, last, is_known, sums), ops.concat(after)

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        def forth(_: None, now: ArrayTree, sums: Array) -> ArrayTree:
            return (self._advance(ops, sums * now[1], now[0]),) * 2

        x = ops.matmul(x, weights["write"]) if weights else x
        sums, last, is_known = self._parts(ops, state, x.shape[1])
        rows = state.shape[0]
        last = ops.concat([last, x[:-rows]], axis=0)
        is_known = ops.concat([is_known, ones(ops, x)[:-rows]], axis=0) * keep
        return self._output(ops, x, last, is_known, ops.scan(forth, None, (x, keep), sums))

    def _parts(self, ops: Ops, state: Array, width: int) -> list[Array]:
        sizes = [len(self.spans) * width, width, 1]
        return ops.split(state[:, : sum(sizes)], sizes)

    def _advance(self, ops: Ops, sums: Array, x: Array) -> Array:
        decay = np.repeat(np.exp(-1 / np.array(self.spans, np.float32)), x.shape[1])
        return decay * sums + (1 - decay) * ops.concat([x] * len(self.spans))

    def _output(self, ops: Ops, x: Array, last: Array, is_known: Array, sums: Array) -> Array:
        return ops.concat([x, self.gain * is_known * (x - last), sums])
