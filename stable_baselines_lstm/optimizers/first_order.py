"""The update rules that need only the gradient."""

import math
from dataclasses import dataclass
from typing import ClassVar

from .._engine import checks
from .._engine.ops import Array, Ops
from .base import Moments, Optimizer


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba 2015, in the form of their section 2: the bias correction is folded into the learning rate."""

    name: ClassVar = "adam"
    moments: ClassVar = {"mean": 0.0, "square": 0.0}
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        for name in ("beta1", "beta2"):
            checks.number(name, getattr(self, name), 0, 1 - 1e-7)
        checks.number("epsilon", self.epsilon)

    def step(
        self, ops: Ops, weights: Array, gradient: Array, moments: Moments, stepsize: Array, count: Array
    ) -> tuple[Array, Moments]:
        mean = moments["mean"] * self.beta1 + gradient * (1 - self.beta1)
        root = gradient * math.sqrt(1 - self.beta2)
        square = moments["square"] * self.beta2 + root * root
        mean_correction = -ops.expm1(count * math.log(max(self.beta1, 1e-30)))  # 1 − β₁ᵗ
        square_correction = -ops.expm1(count * math.log(max(self.beta2, 1e-30)))
        rate = stepsize * ops.sqrt(square_correction) / mean_correction
        return weights - mean / (ops.sqrt(square) + self.epsilon) * rate, {"mean": mean, "square": square}


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with weights that shrink by `weight_decay` times the learning rate (Loshchilov and Hutter 2019)."""

    weight_decay: float = 0.01

    def step(
        self, ops: Ops, weights: Array, gradient: Array, moments: Moments, stepsize: Array, count: Array
    ) -> tuple[Array, Moments]:
        return super().step(ops, weights * (1 - stepsize * self.weight_decay), gradient, moments, stepsize, count)


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """As TensorFlow 1 defines it: the mean square starts at 1, and ε lies under the root."""

    name: ClassVar = "rmsprop"
    moments: ClassVar = {"square": 1.0, "velocity": 0.0}
    decay: float = 0.99
    momentum: float = 0.0
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        for name in ("decay", "momentum"):
            checks.number(name, getattr(self, name), 0, 1)
        checks.number("epsilon", self.epsilon, above=True)

    def step(
        self, ops: Ops, weights: Array, gradient: Array, moments: Moments, stepsize: Array, count: Array
    ) -> tuple[Array, Moments]:
        square = moments["square"] * self.decay + gradient * gradient * (1 - self.decay)
        velocity = moments["velocity"] * self.momentum + gradient * stepsize / ops.sqrt(square + self.epsilon)
        return weights - velocity, {"square": square, "velocity": velocity}


def named(choice: str | Optimizer, epsilon: float) -> Optimizer:
    """The optimiser that a model's `optimizer` setting names. `epsilon` is for Adam and AdamW."""
    if isinstance(choice, Optimizer):
        return choice
    if choice == "rmsprop":
        return RMSProp()
    return AdamW(epsilon=epsilon) if choice == "adamw" else Adam(epsilon=epsilon)
