"""Differences, averages and peaks of the input, much as a PID controller keeps. It needs no learning to remember."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine import checks
from .._engine.ops import ArrayTree
from .base import Array, Memory, Ops, Parameter, TrainingOps, Weights, dense, ones

# A standardised reading's usual peaks would only tell a critic which episode it is looking at, so they are not shown.
_USUAL_PEAK = 4.0
_PEAK_GAIN = 0.1


@dataclass(frozen=True)
class Traces(Memory):
    """The input x, `gain` times its change, s ← λ·s + (1 − λ)·x for each λ = exp(−1 / span), and any rare peak of x.

    Changes give velocities from positions, averages give positions from velocities, and the peak holds a reading that
    is shown only once. An input of up to `size` numbers needs no weights; a wider one is first projected to that size.
    """

    name: ClassVar = "traces"

    size: int = 32
    spans: tuple[float, ...] = (3.0, 12.0, 48.0)
    gain: float = 4.0

    def __post_init__(self) -> None:
        checks.count("the number of spans", len(self.spans))
        for span in self.spans:
            checks.number("a span", span, above=True)

    @property
    def state_size(self) -> int:
        return (len(self.spans) + 2) * self.size + 1  # the averages, the peak, the last input, and 1 if there was one

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return {"write": dense(inputs, self.size)} if inputs > self.size else {}

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        x = x @ weights["write"] if weights else x
        width = x.shape[1]
        averages, peak, last, is_known = self._parts(ops, state, width)
        averages, peak = self._advance(ops, averages, peak, x)
        after = [averages, peak, x, ones(ops, x)]
        if unused := (len(self.spans) + 2) * (self.size - width):
            after.append(ops.spread(np.zeros((1, unused), np.float32), x))
        return self._output(ops, x, last, is_known, averages, peak), ops.concat(after)

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        def forth(_: None, now: ArrayTree, state: ArrayTree) -> ArrayTree:
            return (self._advance(ops, state[0] * now[1], state[1] * now[1], now[0]),) * 2

        x = ops.matmul(x, weights["write"]) if weights else x
        averages, peak, last, is_known = self._parts(ops, state, x.shape[1])
        rows = state.shape[0]
        last = ops.concat([last, x[:-rows]], axis=0)
        is_known = ops.concat([is_known, ones(ops, x)[:-rows]], axis=0) * keep
        return self._output(ops, x, last, is_known, *ops.scan(forth, None, (x, keep), (averages, peak)))

    def _parts(self, ops: Ops, state: Array, width: int) -> list[Array]:
        sizes = [len(self.spans) * width, width, width, 1]
        return ops.split(state[:, : sum(sizes)], sizes)

    def _advance(self, ops: Ops, averages: Array, peak: Array, x: Array) -> tuple[Array, Array]:
        decay = np.repeat(np.exp(-1 / np.array(self.spans, np.float32)), x.shape[1])
        return decay * averages + (1 - decay) * ops.concat([x] * len(self.spans)), ops.where(
            abs(x) > abs(peak), x, peak
        )

    def _output(self, ops: Ops, x: Array, last: Array, is_known: Array, averages: Array, peak: Array) -> Array:
        excess = peak - ops.minimum(ops.maximum(peak, -_USUAL_PEAK), _USUAL_PEAK)
        return ops.concat([x, self.gain * is_known * (x - last), averages, _PEAK_GAIN * excess])
