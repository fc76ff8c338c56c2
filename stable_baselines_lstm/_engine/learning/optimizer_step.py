"""An epoch of gradient steps. A lone rank's is one call of machine code."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ...optimizers import Optimizer
from ..addresses import aligned
from ..backends.compiled import in_turn
from ..network.bound import BoundNetwork
from ..ops import Array, ArrayTree, TrainingOps
from .gradients import GradientAccumulator

NO_LIMIT = 1e30


class OptimizerStep:
    """For each minibatch: the gradient's sums, pooling them, judging them, and the optimiser's step."""

    COUNT_SHAPE: ClassVar[tuple[int, ...]] = ()
    # From a minibatch's rows and its mean gradient, the direction for the optimiser to take in place of that.
    redirect: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def __init__(
        self,
        accumulator: GradientAccumulator,
        bound: BoundNetwork,
        optimizer: Optimizer,
        weights: np.ndarray,
        moments: dict[str, np.ndarray],
        count: np.ndarray,
        watched: int,
    ) -> None:
        self.accumulator = accumulator
        self.optimizer = optimizer
        self.count = count
        self._size = len(weights)
        sums = accumulator.sums
        self.limits = aligned((3,))
        self.totals = aligned((len(sums) - self._size,))
        self._judge, (_, numbers, self._flag) = bound.compiler.bind(
            judge, (self._size, watched), self.totals, sums, self.limits, into=[self.totals]
        )
        self._step = self._bind_step(bound, weights, moments, sums[: self._size], numbers)
        self._numbers = numbers
        self._keeping = partial(bound.compiler.keeping, bound.flat, moments, count, accumulator.data)
        self.link()

    def link(self) -> None:
        self._rounds = in_turn([self.accumulator.run, self._judge, self._step], len(self.accumulator.rows), self._flag)

    def _bind_step(
        self, bound: BoundNetwork, weights: np.ndarray, moments: dict[str, np.ndarray], *given: object
    ) -> Any:
        into = [weights, *moments.values(), self.count]
        return bound.compiler.bind(
            optimizer_step, (self.optimizer,), weights, moments, self.count, *given, into=into
        ).run

    def run(
        self, minibatches: Sequence[np.ndarray], environments: int, pooled: Callable[[np.ndarray], object] | None
    ) -> bool:
        """True if the limit on a term has ended it. `pooled(rows)` works out the sums where that takes Python."""
        self.totals[:] = 0
        t = 0
        for row, rows in zip(self.accumulator.rows, minibatches if pooled is None else (), strict=False):
            row[: len(rows)] = rows
            row[len(rows) :] = -1
        with self._keeping() if self.redirect is None else nullcontext():
            while t < len(minibatches):
                self._flag[0] = 0
                if pooled is None:
                    t = self._rounds(t, len(minibatches))
                else:
                    pooled(minibatches[t])
                    self._judge()
                    if not self._flag[0]:
                        self._redirect(minibatches[t])
                        self._step()
                if self._flag[0] and self.accumulator.sums[-1] != 0:
                    self.accumulator.check_finite(self._size, minibatches[t], environments)
                    return True
                t += 1
        return False

    def _redirect(self, rows: np.ndarray) -> None:
        if self.redirect is not None:
            summed = self.accumulator.sums[: self._size]
            summed[:] = self.redirect(rows, summed * self._numbers[1])
            self._numbers[1] = 1


def judge(ops: TrainingOps, size: int, watched: int, totals: Array, sums: Array, limits: Array) -> ArrayTree:
    """Between a gradient and its step: the `totals` of the other sums, the optimiser's numbers, and a flag.

    `limits` are the learning rate, the largest gradient norm, and the largest mean of the sum `watched`. The flag asks
    for the caller's attention, in place of a step.
    """
    gradient = sums[:size]
    rest = sums[size:]
    # In many short sums side by side, since one long sum waits for each of its additions.
    whole, left = (x * x for x in ops.split(gradient, [size - size % 64, size % 64]))
    columns = [ops.total(ops.transpose(ops.reshape(whole, (-1, 64)), (1, 0)))] if size >= 64 else []
    steps = rest[-1]
    squared = ops.total(ops.concat([*columns, left]))
    is_finite = abs(squared + ops.total(rest)) < math.inf
    is_usual = is_finite & (steps > 0) & (rest[watched] <= limits[2] * steps)
    scale = ops.minimum(1.0, limits[1] * steps / ops.maximum(ops.sqrt(squared), 1e-30)) / steps
    return (
        ops.where(is_finite, totals + rest, totals),
        ops.concat([limits[:1], scale[None]]),
        ops.cast(~is_usual, "int32")[None],
    )


def optimizer_step(
    ops: TrainingOps,
    optimizer: Optimizer,
    weights: Array,
    moments: dict[str, Array],
    count: Array,
    gradient: Array,
    numbers: Array,
) -> ArrayTree:
    """`numbers` are the learning rate, and a factor for the gradient."""
    weights, moved = optimizer.step(ops, weights, gradient * numbers[1], moments, numbers[0], count + 1)
    return weights, {name: moved[name] for name in moments}, count + 1
