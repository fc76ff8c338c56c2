"""Soft actor-critic (Haarnoja et al. 2018), with its value network and an automatic temperature."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._engine import checks
from .._engine.learning.bellman import Bellman
from .._engine.learning.learner import Learner
from .._engine.learning.off_policy import OffPolicy, with_noise
from .._engine.learning.target_step import StepSettings
from .._engine.network.towers import LOG_TEMPERATURE
from .._engine.numpy_ops import Array, Ops
from .._engine.training.built_model import Folder
from .._engine.training.off_policy_model import ActorModel, replay_conventions
from .._engine.training.recommendation import Recommendation
from ..common.noise import ActionNoise
from ..common.schedules import Schedulable
from ..losses import Batch, Entropy, Loss
from .policies import SACPolicy

__all__ = ["SAC"]

_LOG_TEMPERATURE = f"model/{LOG_TEMPERATURE}:0"


@dataclass(frozen=True)
class _Critic(Bellman):
    """½·(Q(s, a) - target)², where the target bootstraps from the slow copy of V (eq. 7)."""

    head: str = "qf1"

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.head}_loss"

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: Any) -> Array:
        return outputs.on(window, targets=True).head("value")[:, 0]

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        error = outputs.head(self.head)[:, 0] - self.target(ops, batch, outputs)
        return 0.5 * error * error


@dataclass(frozen=True)
class _Actor(Loss):
    """α·log π(ã) - Q₁(s, ã), for a fresh action ã (eq. 12)."""

    name: ClassVar = "policy_loss"
    hyperparameters: ClassVar[tuple[str, ...]] = ("weight", "temperature", "is_learned")
    temperature: float = 0.0
    is_learned: float = 0.0

    def sample(self, ops: Ops, batch: Batch, outputs: Any) -> tuple[Array, Array, Array]:
        """ã, log π(ã), and α. All terms work out the same, which is compiled once."""
        learned = ops.exp(ops.stop_gradient(outputs.weight(_LOG_TEMPERATURE)))
        actions, log_density = outputs.network.distribution.sample(ops, outputs.policy, batch.columns["noise"])
        return actions, log_density, self.temperature + self.is_learned * learned

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        actions, log_density, temperature = self.sample(ops, batch, outputs)
        return temperature * log_density - outputs.q_value("qf1", actions)


@dataclass(frozen=True)
class _Value(_Actor):
    """½·(V(s) - min Q(s, ã) + α·log π(ã))² (eq. 5)."""

    name: ClassVar = "value_loss"

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        actions, log_density, temperature = self.sample(ops, batch, outputs)
        target = (
            ops.minimum(outputs.q_value("qf1", actions), outputs.q_value("qf2", actions)) - temperature * log_density
        )
        error = outputs.head("value")[:, 0] - ops.stop_gradient(target)
        return 0.5 * error * error


@dataclass(frozen=True)
class _Temperature(_Actor):
    """-log α·(log π(ã) + the entropy to aim at)."""

    name: ClassVar = "ent_coef_loss"
    hyperparameters: ClassVar = (*_Actor.hyperparameters, "entropy")
    entropy: float = 0.0

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        return -outputs.weight(_LOG_TEMPERATURE) * ops.stop_gradient(self.sample(ops, batch, outputs)[1] + self.entropy)


@dataclass(frozen=True)
class _Entropy(Entropy):
    """Of the normal, before tanh."""

    trains: ClassVar = False


@dataclass(frozen=True, kw_only=True)
class _Sac(OffPolicy):
    temperature: float | None  # None learns it
    target_entropy: float

    def terms(self) -> Sequence[Loss]:
        alpha = (self.temperature or 0.0, float(self.temperature is None))
        tuning = [_Temperature(1.0, *alpha, self.target_entropy)] * (self.temperature is None)
        return [_Actor(1.0, *alpha), _Critic(head="qf1"), _Critic(head="qf2"), _Value(1.0, *alpha), _Entropy(), *tuning]

    def draw(self, learner: Learner, count: int) -> tuple[np.ndarray, Batch]:
        indices, data = super().draw(learner, count)
        return indices, with_noise(learner, data)

    def update(self, learner: Learner, gradient_steps: int) -> dict[str, float]:
        row = super().update(learner, gradient_steps)
        return row | {
            "ent_coef": math.exp(learner.bound.weights[_LOG_TEMPERATURE])
            if self.temperature is None
            else self.temperature
        }


@dataclass(eq=False, repr=False)
class SAC(ActorModel):
    """Soft actor-critic, for a bounded Box of actions, in one process or on all ranks of an MPI job.

    Args:
        policy: A class of `sac.policies`, or its name.
        learning_rate: Adam's step size, or a function of the remaining share of training.
        buffer_size: Observations that each rank keeps.
        learning_starts: Steps of random actions, before the first gradient step.
        train_freq: Each time that every environment has taken this many steps, `gradient_steps` are due.
        batch_size: Each rank's steps in a minibatch; with memory, sequences.
        tau: The share of the way that the targets go, every `target_update_interval` gradient steps.
        ent_coef: The temperature α. "auto" learns it from 1, and "auto_0.1" from 0.1.
        target_entropy: What a learned α aims at; "auto" is -1 for each action.
        action_noise: One of `common.noise`, or the deviation of a normal one.
        random_exploration: The chance of a random action.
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
        is_learned, first = self._temperature()
        self._bound.weights[_LOG_TEMPERATURE][...] = math.log(first) if is_learned else 0

    @classmethod
    def _translated(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        return {
            "learning_rate": 1e-3,
            "learning_starts": 1000,
            "tau": 0.01,
            "ent_coef": "auto_0.2",
            "train_freq": 2,
            "gradient_steps": environments,
        }

    def _algorithm(self, remaining: float) -> _Sac:
        stepsize = self._scheduled("learning_rate", remaining)
        (is_learned, temperature) = self._temperature()
        step_settings = StepSettings(
            stepsize, stepsize, checks.number("tau", self.tau, 0, 1), self._count("target_update_interval")
        )
        entropy = (
            -math.prod(getattr(self.action_space, "shape", ()))
            if self.target_entropy == "auto"
            else self.target_entropy
        )
        return _Sac(
            **self._shared(step_settings, self._count("gradient_steps", least=0)),
            temperature=None if is_learned else temperature,
            target_entropy=checks.number('target_entropy, unless it is "auto",', entropy, -math.inf),
        )

    def _temperature(self) -> tuple[bool, float]:
        """Whether it is learned, and its first value."""
        if not isinstance(self.ent_coef, str):
            return False, checks.number("ent_coef", self.ent_coef)
        if not (found := re.fullmatch(r"auto(?:_(\d*\.?\d+(?:e-?\d+)?))?", self.ent_coef)):
            raise ValueError(f'ent_coef is {self.ent_coef!r}; expected a number, "auto", or one such as "auto_0.1"')
        return True, checks.number("the first ent_coef", float(found[1] or 1), above=True)

    def _is_used(self, name: str) -> bool:
        if name == _LOG_TEMPERATURE:
            return self._temperature()[0]
        return super()._is_used(name) and not name.startswith(f"{self._targets}qf")
