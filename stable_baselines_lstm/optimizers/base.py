"""What an optimiser is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._engine.ops import Array, Ops

Moments = Mapping[str, Array]


class Optimizer:
    """The base class of optimisers.

    A subclass defines `step`. Its `moments` names the vectors that it keeps between steps, each with its initial value.
    """

    name: ClassVar[str] = "optimizer"  # under which its moments are saved
    moments: ClassVar[dict[str, float]] = {}

    def step(
        self, ops: Ops, weights: Array, gradient: Array, moments: Moments, stepsize: Array, count: Array
    ) -> tuple[Array, Moments]:
        """Take one optimiser step.

        Args:
            ops: The array operations.
            weights: All weights that are trained, as one vector [P].
            gradient: The gradient of the mean loss over all ranks, [P].
            moments: A vector [P] for each name in the class's `moments`.
            stepsize: The learning rate, as a scalar array.
            count: The number of this step, from 1, as a scalar array.

        Returns:
            The new weights and the new moments.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step")


@dataclass(frozen=True, kw_only=True)
class LayerStatistics:
    """The two factors of a layer y = x·W + b, whose Kronecker product approximates W's block of the Fisher matrix.

    A convolution counts as such a layer on each patch, and a memory's matrix as one on each step.
    """

    name: str
    """That of W."""
    kernel: slice
    """Where W [inputs, outputs] lies in the gradient."""
    bias: slice | None
    """Where b lies, if the layer has one."""
    inputs: np.ndarray
    """[inputs, inputs]: the mean of xᵀ·x."""
    outputs: np.ndarray
    """[outputs, outputs]: the mean over steps of gᵀ·g, where g is the gradient of the log-likelihood by y."""


@dataclass(frozen=True, kw_only=True)
class Curvature:
    """Estimates of the Fisher matrix on one minibatch of all ranks."""

    layers: Sequence[LayerStatistics]
    """One for each matrix of up to 4,096 rows and columns that the network gives to `ops.matmul` or `ops.conv`."""
    diagonal: np.ndarray
    """[P]: a noisy estimate of the diagonal, for the weights that belong to none of the `layers`."""
    is_untrained: bool
    """Whether the network still has its random weights."""
    buffer: Callable[[str, tuple[int, ...]], np.ndarray]
    """`buffer(name, shape)` is an array that lasts from step to step, and is saved. It starts as zeros."""


class LayerwiseOptimizer(Optimizer):
    """The base class of optimisers that ask for each layer's statistics. A subclass defines `direction`.

    The statistics are those of the likelihood of the actions that were taken, and of noisy copies of the values.
    """

    value_noise: float = 1.0
    """The standard deviation of the log-likelihood's gradient by each value. Its square is the critic's weight."""

    def direction(self, gradient: np.ndarray, curvature: Curvature, stepsize: float) -> np.ndarray:
        """What `step` gets in place of the `gradient` [P]. It runs in NumPy, and all ranks take rank 0's result."""
        raise NotImplementedError(f"{type(self).__name__} must define direction(gradient, curvature, stepsize)")

    def step(
        self, ops: Ops, weights: Array, gradient: Array, moments: Moments, stepsize: Array, count: Array
    ) -> tuple[Array, Moments]:
        """Plain gradient descent."""
        return weights - stepsize * gradient, moments
