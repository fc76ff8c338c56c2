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
    """A subclass has a `size`, or a `state_size` if that differs, and writes `parameters` and `step`.

    The state is zero when an episode opens. Its parameters are called `model/NAME1/KEY:0`, by the class's `name`.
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
        """The output and the next state. All arrays have one row for each environment, and rows must not mix."""
        raise NotImplementedError(f"{type(self).__name__} must define step(ops, weights, x, state)")

    def unroll(self, ops: TrainingOps, weights: Weights, x: Array, keep: Array, state: Array) -> Array:
        """The outputs of L steps of B sequences, for learning. Override it only to go faster than autodiff of `step`.

        `x` is [L·B, inputs], time first. `keep` [L·B, 1] is 0 where an episode opens, and `state` is [B, state_size].
        """
        return ops.scan(lambda w, now, state: self.step(ops, w, now[0], state * now[1]), weights, (x, keep), state)
