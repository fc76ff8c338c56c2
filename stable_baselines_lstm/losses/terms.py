"""The terms that several algorithms share. Arrays are [R] unless they say otherwise."""

from dataclasses import dataclass
from typing import ClassVar

from .base import Array, Batch, Loss, Ops, Outputs

LOG_RATIO_BOUND = 20.0  # whose exponential fits float32, even squared
NO_CLIP = 1e30


def clip(ops: Ops, x: Array, low: Array, high: Array) -> Array:
    """`x`, limited to the range from `low` to `high`."""
    return ops.minimum(ops.maximum(x, low), high)


def log_ratio(ops: Ops, batch: Batch, outputs: Outputs) -> Array:
    """log π(a | s) − log π_old(a | s), where π_old is the policy that acted. It is limited to ±20."""
    difference = outputs.log_probability(batch.actions) - outputs.log_probability(batch.actions, batch.heads)
    return clip(ops, difference, -LOG_RATIO_BOUND, LOG_RATIO_BOUND)


@dataclass(frozen=True)
class PolicyGradient(Loss):
    """−A·log π(a | s)."""

    name: ClassVar = "policy"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return -batch.advantages * outputs.log_probability(batch.actions)


@dataclass(frozen=True)
class ValueLoss(Loss):
    """(V - G)², averaged over the reward streams; or if it is worse, that of V kept within `clip` of the rollout's."""

    name: ClassVar = "value"
    hyperparameters: ClassVar = ("weight", "clip")
    clip: float = NO_CLIP

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        near = batch.values + clip(ops, outputs.values - batch.values, -self.clip, self.clip)
        error = outputs.values - batch.returns
        near_error = near - batch.returns
        return ops.total(ops.maximum(error * error, near_error * near_error)) / error.shape[1]


@dataclass(frozen=True)
class Entropy(Loss):
    """The policy's entropy. A negative weight makes it a bonus."""

    name: ClassVar = "entropy"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return outputs.entropy()


@dataclass(frozen=True)
class LoggedEntropy(Entropy):
    """The same, only measured."""

    trains: ClassVar = False


@dataclass(frozen=True)
class Divergence(Loss):
    """KL(the rollout's policy ‖ the present one), which is only measured."""

    name: ClassVar = "kl"
    trains: ClassVar = False

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return outputs.kl(batch.heads, outputs.policy)


@dataclass(frozen=True)
class Cloning(Loss):
    """How far the policy is from the batch's actions: its mode's squared error for a Box, else the cross-entropy."""

    name: ClassVar = "cloning"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        policy = outputs.policy_given(batch.actions)
        return outputs.network.distribution.cloning_error(ops, policy, batch.actions)
