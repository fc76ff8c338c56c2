"""Causal attention (Vaswani et al. 2017) over a window of past steps, whose keys and values are the state."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine import checks
from .._engine.ops import ArrayTree
from .base import Array, Ops, Parameter, TrainingOps, Weights, dense, filled, ones
from .block import Block

_HIDDEN = 1e9  # taken from a score, it leaves a weight of exactly 0
_LAG_GAIN = 8.0  # a bias has to reach several units, at a learning rate that suits the other weights
_SHORTEST_CHUNK = 16


@dataclass(frozen=True)
class Attention(Block):
    """Each of `heads` looks at this step and at the `window` before it in the episode, with a learned bias by lag."""

    name: ClassVar = "attention"
    window: int = 64
    heads: int = 4

    def __post_init__(self) -> None:
        checks.count("the window of Attention", self.window)
        if checks.count("the size of Attention", self.size) % checks.count("the heads of Attention", self.heads):
            raise ValueError(f"the size of Attention is {self.size}; expected a multiple of its {self.heads} heads")

    @property
    def state_size(self) -> int:
        """Keys, values, and a 1 for each place that is filled; the oldest step first."""
        return self.window * (2 * self.size + 1)

    def _mixing_parameters(self) -> dict[str, Parameter]:
        lags = filled(self.heads * (self.window + 1))
        return {"qkv": dense(self.size, 3 * self.size), "lags": lags, "read": dense(self.size, self.size)}

    def _mix(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        query, *newest = self._projected(ops, weights, x)
        seen = [
            ops.concat(pair) for pair in map(list, zip(self._parts(ops, state), [*newest, ones(ops, x)], strict=True))
        ]
        keys, values = (
            ops.reshape(part, (-1, self.window + 1, self.heads, self.size // self.heads)) for part in seen[:2]
        )
        scores = ops.transpose(ops.total(keys * ops.reshape(query, (-1, 1, *keys.shape[2:]))), (0, 2, 1))
        shares = ops.exp(ops.log_softmax(scores + self._bias(ops, weights) + (seen[2][:, None] - 1) * _HIDDEN))
        mixed = ops.total(ops.transpose(values, (0, 2, 3, 1)) * shares[:, :, None])
        state = ops.concat([seen[0][:, self.size :], seen[1][:, self.size :], seen[2][:, 1:]])
        return ops.reshape(mixed, (-1, self.size)) @ weights["read"], state

    def _mix_sequences(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        """In chunks of queries, each with the keys that it can reach, so that the work is linear in the length."""
        rows = state.shape[0]
        width = self.size // self.heads
        past = max(self.window, _SHORTEST_CHUNK)
        length = x.shape[0] // rows
        chunk = min(past, length)
        chunks = -(-length // chunk)

        def in_chunks(steps: Array, earlier: Array | None = None) -> Array:
            """[L·B, n] to [B, chunks, steps, n]. With `earlier` [B, window·n], a chunk has its `past` too."""
            n = steps.shape[1]
            line = [ops.transpose(ops.reshape(steps, (length, rows, n)), (1, 0, 2))]
            line.append(np.zeros((rows, chunks * chunk - length, n), np.float32))
            own = ops.reshape(ops.concat(line, axis=1), (rows, chunks, chunk, n))
            if earlier is None:
                return own
            first = ops.concat(
                [np.zeros((rows, past - self.window, n), np.float32), ops.reshape(earlier, (rows, -1, n))], axis=1
            )
            before = ops.concat([first[:, None], own[:, :-1]], axis=1) if chunks > 1 else first[:, None]
            return ops.concat([before, own], axis=2)

        def by_head(chunked: Array) -> Array:
            return ops.transpose(ops.reshape(chunked, (*chunked.shape[:3], self.heads, width)), (0, 1, 3, 2, 4))

        # Steps carry the number of their episode: 1 for the one under way, which the state's filled places share.
        episodes = ops.scan(lambda _, keep, number: (number + 1 - keep,) * 2, None, keep, ones(ops, state))
        query, key, value = self._projected(ops, weights, x)
        keys, values, is_filled = self._parts(ops, state)
        apart = abs(in_chunks(episodes) - ops.transpose(in_chunks(episodes, is_filled), (0, 1, 3, 2)))
        scores = by_head(in_chunks(query)) @ ops.transpose(by_head(in_chunks(key, keys)), (0, 1, 2, 4, 3))
        scores += self._band(ops, weights, chunk, past) - ops.minimum(apart, 1.0)[:, :, None] * _HIDDEN
        mixed = ops.exp(ops.log_softmax(scores)) @ by_head(in_chunks(value, values))
        steps = ops.reshape(ops.transpose(mixed, (1, 3, 0, 2, 4)), (-1, self.size))[: length * rows]
        return ops.matmul(steps, weights["read"])

    def _projected(self, ops: Ops, weights: Weights, x: Array) -> tuple[Array, ...]:
        query, key, value = ops.split(ops.matmul(x, weights["qkv"]), [self.size] * 3)
        return query / math.sqrt(self.size // self.heads), key, value

    def _parts(self, ops: Ops, state: Array) -> ArrayTree:
        return ops.split(state, [self.window * self.size] * 2 + [self.window])

    def _bias(self, ops: Ops, weights: Weights) -> Array:
        """[heads, window + 1], the longest lag first."""
        return ops.reshape(weights["lags"], (self.heads, -1)) * _LAG_GAIN

    def _band(self, ops: Ops, weights: Weights, chunk: int, past: int) -> Array:
        """[heads, queries, keys]. Rows that are read one place too short each begin one place further along."""
        before, after = (np.full((self.heads, n), -_HIDDEN, np.float32) for n in (past - self.window, chunk))
        rows = ops.concat([before, self._bias(ops, weights), after])[:, None] + np.zeros((chunk, 1), np.float32)
        return ops.reshape(ops.reshape(rows, (self.heads, -1))[:, : chunk * (past + chunk)], (self.heads, chunk, -1))
