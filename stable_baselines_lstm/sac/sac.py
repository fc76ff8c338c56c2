"""Soft actor-critic, with a value network and a learned temperature α. Equations are Haarnoja et al. 2018's."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from .._engine import checks
from .._engine.learning.bellman import BellmanLoss
from .._engine.learning.learner import Learner
from .._engine.learning.off_policy import OffPolicy, with_noise
from .._engine.learning.target_step import StepSettings
from .._engine.network.tower_actions import BoundedGaussian
from .._engine.network.towers import LOG_TEMPERATURE, TowerOutputs
from .._engine.ops import Array, Ops
from .._models.built_model import Folder
from .._models.conventions import replay_conventions
from .._models.off_policy_model import ActorModel
from .._models.recommendation import Recommendation
from ..common.noise import ActionNoise
from ..common.schedules import Schedulable
from ..losses import Batch, Entropy, Loss
from .policies import SACPolicy

__all__ = ["SAC"]

_LOG_ALPHA = f"model/{LOG_TEMPERATURE}:0"


def _sample_actions(ops: Ops, batch: Batch, outputs: TowerOutputs) -> tuple[Array, Array]:
    """A fresh action ã = f(ε; s) from the policy, and log π(ã | s) (eq. 11). Losses that ask share one computation."""
    distribution = cast(BoundedGaussian, outputs.network.distribution)
    return distribution.sample(ops, outputs.policy, batch.columns["noise"])


def _alpha(ops: Ops, outputs: TowerOutputs, fixed_alpha: float, learns_alpha: bool) -> Array:
    return ops.exp(ops.stop_gradient(outputs.weight(_LOG_ALPHA))) if learns_alpha else fixed_alpha


@dataclass(frozen=True, kw_only=True)
class _ValueLoss(Loss[TowerOutputs]):
    """J_V = ½·(V(s) − (min Q(s, ã) − α·log π(ã | s)))² (eq. 5)."""

    name: ClassVar = "value_loss"
    hyperparameters: ClassVar = ("weight", "fixed_alpha")
    fixed_alpha: float
    learns_alpha: bool

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        actions, log_prob = _sample_actions(ops, batch, outputs)
        alpha = _alpha(ops, outputs, self.fixed_alpha, self.learns_alpha)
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
class _PolicyLoss(Loss[TowerOutputs]):
    """J_π = α·log π(ã | s) − Q₁(s, ã) (eq. 12)."""

    name: ClassVar = "policy_loss"
    hyperparameters: ClassVar = ("weight", "fixed_alpha")
    fixed_alpha: float
    learns_alpha: bool

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        actions, log_prob = _sample_actions(ops, batch, outputs)
        alpha = _alpha(ops, outputs, self.fixed_alpha, self.learns_alpha)
        return alpha * log_prob - outputs.q_value("qf1", actions)


@dataclass(frozen=True, kw_only=True)
class _TemperatureLoss(Loss[TowerOutputs]):
    """J_α = −log α·(log π(ã | s) + the target entropy)."""

    name: ClassVar = "ent_coef_loss"
    hyperparameters: ClassVar = ("weight", "target_entropy")
    target_entropy: float

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        _, log_prob = _sample_actions(ops, batch, outputs)
        return -outputs.weight(_LOG_ALPHA) * ops.stop_gradient(log_prob + self.target_entropy)


@dataclass(frozen=True)
class _LoggedEntropy(Entropy):
    """The entropy of the Gaussian before the tanh. It is logged, and not trained on."""

    trains: ClassVar = False


@dataclass(frozen=True, kw_only=True)
class _Sac(OffPolicy):
    learns_alpha: bool
    fixed_alpha: float  # unused if α is learned
    target_entropy: float

    def terms(self) -> Sequence[Loss]:
        losses = [
            _PolicyLoss(fixed_alpha=self.fixed_alpha, learns_alpha=self.learns_alpha),
            _QLoss(head="qf1"),
            _QLoss(head="qf2"),
            _ValueLoss(fixed_alpha=self.fixed_alpha, learns_alpha=self.learns_alpha),
            _LoggedEntropy(),
        ]
        if self.learns_alpha:
            losses.append(_TemperatureLoss(target_entropy=self.target_entropy))
        return losses

    def sample(self, learner: Learner, count: int) -> tuple[np.ndarray, Batch]:
        indices, data = super().sample(learner, count)
        return indices, with_noise(learner, data)

    def update(self, learner: Learner, gradient_steps: int) -> dict[str, float]:
        metrics = super().update(learner, gradient_steps)
        alpha = math.exp(learner.bound.weights[_LOG_ALPHA]) if self.learns_alpha else self.fixed_alpha
        return metrics | {"ent_coef": alpha}


@dataclass(eq=False, repr=False)
class SAC(ActorModel):
    """Soft actor-critic, for a bounded Box of actions, in one process or on all ranks of an MPI job.

    Args:
        policy: A class of `sac.policies`, or its name.
        learning_rate: Adam's learning rate, or a function of the remaining share of training.
        buffer_size: The number of observations in each rank's replay buffer.
        learning_starts: The number of steps with random actions, before the first gradient step.
        train_freq: The number of steps that each environment takes between two updates.
        gradient_steps: The number of gradient steps in an update.
        batch_size: The number of steps in each rank's batch; with memory, the number of sequences.
        tau: The Polyak coefficient of the target network.
        target_update_interval: The number of gradient steps between two updates of the target network.
        ent_coef: The temperature α. "auto" learns it from 1, and "auto_0.1" from 0.1.
        target_entropy: The entropy that a learned α aims at; "auto" is minus the number of action dimensions.
        action_noise: A noise from `common.noise`, or the standard deviation of a Gaussian one.
        random_exploration: The probability of a random action.
    """

    _name: ClassVar = "SAC"
    _policy_base: ClassVar = SACPolicy
    _conventions: ClassVar = replay_conventions(4)
    _targets: ClassVar = "target/values_fn/"

    gamma: float = 0.99
    learning_rate: Schedulable = 3e-4
    buffer_size: int = 50_000
    learning_starts: int = 100
    train_freq: int = 1
    batch_size: int = 64
    tau: float = 0.005
    ent_coef: float | str = "auto"
    target_update_interval: int = 1
    gradient_steps: int = 1
    target_entropy: float | str = "auto"
    action_noise: ActionNoise | float | None = None
    random_exploration: float = 0.0
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = None

    def setup_model(self) -> None:
        super().setup_model()
        learns_alpha, alpha = self._parse_ent_coef()
        self._bound.weights[_LOG_ALPHA][...] = math.log(alpha) if learns_alpha else 0

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        return {
            "learning_rate": 1e-3,
            "learning_starts": 1000,
            "tau": 0.01,
            "ent_coef": "auto_0.2",
            "train_freq": 2,
            "gradient_steps": environments,
        }

    def _algorithm(self, remaining: float) -> _Sac:
        learning_rate = self._scheduled("learning_rate", remaining)
        learns_alpha, alpha = self._parse_ent_coef()
        step_settings = StepSettings(
            policy_learning_rate=learning_rate,
            value_learning_rate=learning_rate,
            tau=checks.number("tau", self.tau, 0, 1),
            target_period=self._count("target_update_interval"),
        )
        return _Sac(
            **self._off_policy_arguments(step_settings, self._count("gradient_steps", least=0)),
            learns_alpha=learns_alpha,
            fixed_alpha=0.0 if learns_alpha else alpha,
            target_entropy=self._target_entropy(),
        )

    def _target_entropy(self) -> float:
        if self.target_entropy == "auto":
            return -math.prod(getattr(self.action_space, "shape", ()))
        return checks.number('target_entropy, unless it is "auto",', self.target_entropy, -math.inf)

    def _parse_ent_coef(self) -> tuple[bool, float]:
        """Whether α is learned, and its initial value."""
        if not isinstance(self.ent_coef, str):
            return False, checks.number("ent_coef", self.ent_coef)
        if not (found := re.fullmatch(r"auto(?:_(\d*\.?\d+(?:e-?\d+)?))?", self.ent_coef)):
            raise ValueError(f'ent_coef is {self.ent_coef!r}; expected a number, "auto", or one such as "auto_0.1"')
        return True, checks.number("the first ent_coef", float(found[1] or 1), above=True)

    def _is_used(self, name: str) -> bool:
        if name == _LOG_ALPHA:
            learns_alpha, _ = self._parse_ent_coef()
            return learns_alpha
        return super()._is_used(name) and not name.startswith(f"{self._targets}qf")
