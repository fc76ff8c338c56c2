"""Soft actor-critic, with a value network and a learned temperature α. Equations are those of Haarnoja et al. 2018.

The network has four heads: the policy "pi", V as "value", and Q₁ and Q₂ as "qf1" and "qf2". A loss gives one number for
each step of a batch. `outputs.sample(ε)` is a fresh action ã = f(ε; s) of eq. 11, with its log π(ã | s).
`outputs.q_value(head, ã)` passes gradients to ã, and none to the critic.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from .._engine.aliases import Arguments, GivenArguments
from ..algorithms import (
    ContinuousConfig,
    ContinuousRLModel,
    OffPolicy,
    Recommendation,
    ReplayLearner,
    Sequences,
    StepSettings,
)
from ..common.schedules import PolynomialDecay
from ..losses import Array, Batch, BellmanLoss, Loss, Ops, TowerOutputs
from ..losses.terms import LoggedEntropy
from ..settings import LEARNING_RATES, Count, CountOrZero, NonNegative, Schedule, setting
from .policies import SACPolicy

__all__ = ["SAC"]

_LOG_ALPHA = "model/log_ent_coef:0"
_STD_AFTER_CLONING = 0.1
_ALPHA_AFTER_CLONING = 0.01


class SACConfig(ContinuousConfig):
    learning_rate: NonNegative | Schedule = setting(3e-4, "Adam's learning rate.", search=LEARNING_RATES)
    train_freq: Count = setting(1, "The number of steps that each environment takes between two updates.")
    gradient_steps: CountOrZero = setting(1, "The number of gradient steps in an update.")
    target_update_interval: Count = setting(
        1, "The number of gradient steps between two updates of the target network."
    )
    ent_coef: NonNegative | str = setting(
        "auto", 'The temperature α. "auto" learns it from 1, and "auto_0.1" from 0.1.'
    )
    target_entropy: float | Literal["auto"] = setting(
        "auto", 'The entropy that a learned α aims at; "auto" is minus the number of action dimensions.'
    )

    @property
    def learns_alpha(self) -> bool:
        return isinstance(self.ent_coef, str)

    @property
    def initial_alpha(self) -> float:
        return float(self.ent_coef.partition("_")[2] or 1) if isinstance(self.ent_coef, str) else self.ent_coef

    @property
    def gradient_steps_per_update(self) -> int:
        return self.gradient_steps

    def check(self) -> None:
        super().check()
        is_named = re.fullmatch(r"auto(_\d*\.?\d+(e-?\d+)?)?", str(self.ent_coef))
        if self.learns_alpha and not (is_named and self.initial_alpha > 0):
            raise ValueError(f'ent_coef is {self.ent_coef!r}; expected a number, "auto", or one such as "auto_0.1"')

    def make_algorithm(self) -> "_SoftActorCritic":
        return _SoftActorCritic(self)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return super().recommended(advice, n_envs, given) | {
            "learning_rate": PolynomialDecay(1e-3, 1e-4),
            "tau": 0.01,
            "ent_coef": "auto_0.2",
            "train_freq": 4,
            "gradient_steps": n_envs,
        }


@dataclass(frozen=True, kw_only=True)
class _SoftLoss(Loss[TowerOutputs]):
    """A loss with the temperature α in it: the network's own if that is learned, and otherwise `alpha`."""

    hyperparameters: ClassVar = ("weight", "alpha")
    alpha: float
    learns_alpha: bool

    def temperature(self, ops: Ops, outputs: TowerOutputs) -> Array:
        return ops.exp(ops.stop_gradient(outputs.weight(_LOG_ALPHA))) if self.learns_alpha else self.alpha


@dataclass(frozen=True, kw_only=True)
class _ValueLoss(_SoftLoss):
    """J_V = ½·(V(s) − (min Q(s, ã) − α·log π(ã | s)))² (eq. 5)."""

    name: ClassVar = "value_loss"

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        actions, log_prob = outputs.sample(batch.columns["noise"])
        alpha = self.temperature(ops, outputs)
        q_value = ops.minimum(outputs.q_value("qf1", actions), outputs.q_value("qf2", actions))
        error = outputs.head("value")[:, 0] - ops.stop_gradient(q_value - alpha * log_prob)
        return 0.5 * error * error


@dataclass(frozen=True, kw_only=True)
class _QLoss(BellmanLoss):
    """J_Q = ½·(Q(s, a) − (r + γ·V̄(s')))², where V̄ is the target network (eq. 7 and 8)."""

    head: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.head}_loss"

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: TowerOutputs) -> Array:
        return outputs.on(window, targets=True).head("value")[:, 0]

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        error = outputs.head(self.head)[:, 0] - self.target(ops, batch, outputs)
        return 0.5 * error * error


@dataclass(frozen=True, kw_only=True)
class _PolicyLoss(_SoftLoss):
    """J_π = α·log π(ã | s) − Q₁(s, ã) (eq. 12)."""

    name: ClassVar = "policy_loss"

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        actions, log_prob = outputs.sample(batch.columns["noise"])
        alpha = self.temperature(ops, outputs)
        return alpha * log_prob - outputs.q_value("qf1", actions)


@dataclass(frozen=True, kw_only=True)
class _TemperatureLoss(Loss[TowerOutputs]):
    """J_α = −log α·(log π(ã | s) + the target entropy)."""

    name: ClassVar = "ent_coef_loss"
    hyperparameters: ClassVar = ("weight", "target_entropy")
    target_entropy: float

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        _, log_prob = outputs.sample(batch.columns["noise"])
        return -outputs.weight(_LOG_ALPHA) * ops.stop_gradient(log_prob + self.target_entropy)


@dataclass(frozen=True, kw_only=True)
class _GuardedTemperatureLoss(_TemperatureLoss):
    """The same with the entropy before the tanh.

    A guard may hold the mean at a bound, where the tanh leaves no entropy, and α would rise until it broke that hold.
    """

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        return -outputs.weight(_LOG_ALPHA) * ops.stop_gradient(self.target_entropy - outputs.entropy())


class _SoftActorCritic(OffPolicy):
    """Algorithm 1. Each gradient step samples a batch, lowers the sum of the losses, and moves V̄ toward V."""

    config: SACConfig

    def initialize(self, weights: Mapping[str, np.ndarray]) -> None:
        if self.config.learns_alpha:
            weights[_LOG_ALPHA][...] = math.log(self.config.initial_alpha)

    def prepare_for_data(self, weights: Mapping[str, np.ndarray]) -> None:
        """Cloning teaches only the mean, and a high α would trade that for entropy."""
        weights["model/pi/dense_1/kernel:0"][...] = 0
        weights["model/pi/dense_1/bias:0"][...] = math.log(_STD_AFTER_CLONING)
        if self.config.learns_alpha:
            weights[_LOG_ALPHA][...] = min(float(weights[_LOG_ALPHA]), math.log(_ALPHA_AFTER_CLONING))

    def sample(self, learner: ReplayLearner, count: int) -> tuple[np.ndarray, Sequences]:
        indices, data = super().sample(learner, count)
        return indices, learner.with_noise(data)  # the ε of eq. 11

    def losses(self, learner: ReplayLearner) -> Sequence[Loss]:
        config = self.config
        losses = [
            _PolicyLoss(alpha=config.initial_alpha, learns_alpha=config.learns_alpha),
            _QLoss(head="qf1"),
            _QLoss(head="qf2"),
            _ValueLoss(alpha=config.initial_alpha, learns_alpha=config.learns_alpha),
            LoggedEntropy(),  # of the Gaussian before the tanh
        ]
        if config.learns_alpha:
            action_size = learner.bound.network.distribution.action_size
            target_entropy = -action_size if config.target_entropy == "auto" else config.target_entropy
            kind = _GuardedTemperatureLoss if learner.guard.strength else _TemperatureLoss
            losses.append(kind(target_entropy=target_entropy))
        return losses

    def step_settings(self, learner: ReplayLearner) -> StepSettings:
        return StepSettings(
            policy_learning_rate=self.config.learning_rate,
            value_learning_rate=self.config.learning_rate,
            tau=self.config.tau,
            target_period=self.config.target_update_interval,
        )

    def update(self, learner: ReplayLearner, gradient_steps: int) -> dict[str, float]:
        metrics = super().update(learner, gradient_steps)
        config = self.config
        alpha = math.exp(learner.bound.weights[_LOG_ALPHA]) if config.learns_alpha else config.initial_alpha
        return metrics | {"ent_coef": alpha}

    def uses(self, parameter: str) -> bool:
        """Only V has a target network, and a fixed α is no parameter."""
        if parameter == _LOG_ALPHA:
            return self.config.learns_alpha
        return parameter.startswith(("model/", "target/values_fn/")) and not parameter.startswith("target/values_fn/qf")


class SAC(ContinuousRLModel):
    """Soft actor-critic (Haarnoja et al. 2018), for a bounded Box of actions. Its policies are in `sac.policies`."""

    policy_base = SACPolicy
    config_class = SACConfig
    positional_settings = (
        "gamma learning_rate buffer_size learning_starts train_freq batch_size tau ent_coef target_update_interval "
        "gradient_steps target_entropy action_noise random_exploration verbose tensorboard_log _init_setup_model "
        "policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
