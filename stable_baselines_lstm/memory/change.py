"""A memory of one step, which turns positions into velocities."""

from dataclasses import dataclass
from typing import ClassVar

from .base import Array, Memory, Ops, Parameter, Weights, dense, ones


@dataclass(frozen=True)
class Change(Memory):
    """y = x·W, and beside it `gain` times y's change since the last step; none on an episode's first.

    From one step of a physical system to the next, little changes, so a recurrence takes long to find the difference.
    """

    name: ClassVar = "change"
    size: int = 16
    gain: float = 4.0

    @property
    def state_size(self) -> int:
        return self.size + 1  # the last y, and 1 if there was one

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        return {"write": dense(inputs, self.size)}

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        after = ops.concat([x @ weights["write"], ones(ops, x)])
        return self._compared(ops, after, state), after

    def unroll(self, ops: Ops, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        after = ops.concat([ops.matmul(x, weights["write"]), ones(ops, x)])
        return self._compared(ops, after, ops.concat([state, after[: -state.shape[0]]], axis=0) * keep)

    def _compared(self, ops: Ops, after: Array, before: Array) -> Array:
        y = after[:, : self.size]
        last, is_known = ops.split(before, [self.size, 1])
        return ops.concat([y, self.gain * is_known * (y - last)])
