"""What a kind of memory is."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from .._engine.ops import Array, Ops, TrainingOps
from .._engine.parameters import Initializer, constant, orthogonal

Weights = Mapping[str, Array]


class Parameter(NamedTuple):
    """An array to learn. `initializer(rng, shape)` gives its first value."""

    shape: tuple[int, ...]
    initializer: Initializer


def dense(inputs: int, outputs: int, gain: float = 1.0) -> Parameter:
    """A matrix that starts orthogonal."""
    return Parameter((inputs, outputs), orthogonal(gain))


def filled(size: int, value: float = 0.0) -> Parameter:
    """A vector that starts as `value` throughout."""
    return Parameter((size,), constant(value))


def ones(ops: Ops, like: Array) -> Array:
    """A column with as many rows as `like`. TFLite's converter would fold `x * 0 + 1` into one with none."""
    return ops.spread(np.ones((1, 1), np.float32), like)


def normalized(ops: Ops, x: Array, epsilon: float = 1e-5) -> Array:
    """`x` with mean 0 and variance 1 along its last axis (Ba et al. 2016)."""
    share = 1.0 / x.shape[-1]
    centred = x - ops.total(x, keepdims=True) * share
    return centred / ops.sqrt(ops.total(centred * centred, keepdims=True) * share + epsilon)


class Memory:
    """The base class of recurrent layers. A subclass has a `size`, and defines `parameters` and `step`.

    The state is zero when an episode starts. Define `state_size` if it has another length than `size`. Parameters are
    saved as `model/NAME1/KEY:0`, where NAME is the class's `name`.
    """

    name: ClassVar[str] = "memory"
    size: int

    @property
    def state_size(self) -> int:
        """How many numbers it carries for each environment."""
        return self.size

    def parameters(self, inputs: int) -> dict[str, Parameter]:
        """Its weights by name, when `x` has `inputs` columns."""
        raise NotImplementedError(f"{type(self).__name__} must define parameters(inputs)")

    def step(self, ops: Ops, weights: Weights, x: Array, state: Array) -> tuple[Array, Array]:
        """Advance by one step. Each row belongs to one environment, and rows must not affect one another.

        Args:
            ops: The array operations.
            weights: The arrays that `parameters` declared, by name.
            x: The input, [B, inputs].
            state: The state, [B, state_size].

        Returns:
            The output [B, any width], and the next state [B, state_size].
        """
        raise NotImplementedError(f"{type(self).__name__} must define step(ops, weights, x, state)")

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        """Run L steps of B sequences, for training. Override it only to go faster than autodiff of `step`.

        Args:
            ops: The array operations.
            weights: The arrays that `parameters` declared, by name.
            x: The inputs, [L·B, inputs], time first.
            keep: [L·B, 1]: 0 where an episode starts, and otherwise 1.
            state: The state before the first step, [B, state_size].

        Returns:
            The outputs, [L·B, any width].
        """
        return ops.scan(lambda w, now, state: self.step(ops, w, now[0], state * now[1]), weights, (x, keep), state)
