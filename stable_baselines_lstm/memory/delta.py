"""A matrix memory that is written and read by content: the gated delta rule (Yang et al. 2025)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine import checks
from .._engine.ops import ArrayTree
from .base import Array, Ops, Parameter, TrainingOps, Weights, dense, filled
from .block import Block

_SPANS = (30.0, 3000.0)  # the steps that the first head and the last one remember at first
_GATE_GAIN = 2.0
_NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Delta(Block):
    """S ← α·S + β·(v − α·S·k)·kᵀ, and the output is S·q. Each of `heads` has a square matrix S of its own.

    A write replaces what the key k held by the value v. Keys, queries, values and both gates come from this step's
    input and the last one's, so that an item can be stored under the one before it.
    """

    name: ClassVar = "delta"
    heads: int = 4

    def __post_init__(self) -> None:
        if checks.count("the size of Delta", self.size) % checks.count("the heads of Delta", self.heads):
            raise ValueError(f"the size of Delta is {self.size}; expected a multiple of its {self.heads} heads")

    @property
    def state_size(self) -> int:
        """The matrices, and then the last input."""
        return self.size * self._width + self.size

    @property
    def _width(self) -> int:
        return self.size // self.heads

    def _mixing_parameters(self) -> dict[str, Parameter]:
        return {
            "qkv": dense(2 * self.size, 3 * self.size),
            "gates": dense(2 * self.size, 2 * self.heads, 0.3),
            "write_bias": filled(self.heads, -1.0),
            "log_span": Parameter((self.heads,), lambda _, shape: np.linspace(*np.log(_SPANS), *shape)),
            "read": dense(self.size, self.size),
        }

    def _mix(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        matrices, last_x = self._parts(ops, state)
        recalled, matrices = self._advance(ops, self._terms(ops, weights, x, last_x), matrices)
        return recalled @ weights["read"], ops.concat([matrices, x])

    def _mix_sequences(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        matrices, first_x = self._parts(ops, state)
        last_x = ops.concat([first_x, x[: -state.shape[0]]], axis=0) * keep
        query, key, value, write, retain = self._terms(ops, weights, x, last_x)
        terms = query, key, value, write, retain * keep
        recalled = ops.scan(lambda _, now, matrices: self._advance(ops, now, matrices), None, terms, matrices)
        return ops.matmul(recalled, weights["read"])

    def _parts(self, ops: Ops, state: Array) -> list[Array]:
        return ops.split(state, [self.size * self._width, self.size])

    def _terms(self, ops: Ops, weights: Weights, x: Array, last_x: Array) -> ArrayTree:
        """q, k and v, each [R, size], and β and α, each [R, heads]."""
        both = ops.concat([x, last_x])
        query, key, value = ops.split(ops.matmul(both, weights["qkv"]), [self.size] * 3)
        write, forget = ops.split(_GATE_GAIN * ops.matmul(both, weights["gates"]), [self.heads] * 2)
        write = ops.sigmoid(write + weights["write_bias"])
        retain = ops.sigmoid(weights["log_span"] - forget)
        return self._unit(ops, query), self._unit(ops, key), value, write, retain

    def _unit(self, ops: Ops, x: Array) -> Array:
        """Each head's part with length 1. With such keys and β ≤ 1, S cannot diverge."""
        by_head = ops.reshape(x, (-1, self.heads, self._width))
        length = ops.sqrt(ops.total(by_head * by_head, keepdims=True) + _NORM_EPSILON)
        return ops.reshape(by_head / length, (-1, self.size))

    def _advance(self, ops: Ops, terms: ArrayTree, matrices: Array) -> tuple[Array, Array]:
        query, key, value, write, retain = terms
        query = ops.reshape(query, (-1, self.heads, 1, self._width))
        key = ops.reshape(key, (-1, self.heads, 1, self._width))
        value = ops.reshape(value, (-1, self.heads, self._width, 1))
        write = ops.reshape(write, (-1, self.heads, 1, 1))
        retain = ops.reshape(retain, (-1, self.heads, 1, 1))
        kept = retain * ops.reshape(matrices, (-1, self.heads, self._width, self._width))
        written = kept + write * (value - ops.total(kept * key, keepdims=True)) * key
        recalled = ops.total(written * query)
        return ops.reshape(recalled, (-1, self.size)), ops.reshape(written, (-1, self.size * self._width))
