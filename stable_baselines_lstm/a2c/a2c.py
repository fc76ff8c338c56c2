"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form: one gradient step on each short rollout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from .. import optimizers
from .._engine import checks
from .._engine.learning.algorithm import OnPolicy, reward_unit
from .._engine.learning.learner import Learner
from .._engine.ops import Array, Ops
from .._engine.training.reporting import Progress
from .._engine.unsupported import missing_names
from .._models.built_model import Folder
from .._models.conventions import RUNNER_CONVENTIONS
from .._models.model import BaseModel
from .._models.recommendation import Recommendation
from ..common.policies import ActorCriticPolicy
from ..common.schedules import SCHEDULES, Schedulable
from ..losses import Batch, Entropy, Loss, Outputs, ValueLoss

__all__ = ["A2C"]
__getattr__ = missing_names(__name__)


@dataclass(frozen=True)
class _PolicyGradient(Loss):
    """-A·log π(a)."""

    name: ClassVar = "policy"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return -batch.advantages * outputs.log_probability(batch.actions)


@dataclass(frozen=True, kw_only=True)
class _A2c(OnPolicy):
    stepsize: float
    entropy_coefficient: float
    value_coefficient: float
    max_grad_norm: float | None

    def update(self, learner: Learner, data: Batch) -> dict[str, float]:
        # Advantages are not standardised, so they take the critic's unit, in which the other terms are weighed.
        policy = _PolicyGradient(
            1 / reward_unit(learner) if learner.bound.network.architecture.normalize_values else 1.0
        )
        terms = [policy, ValueLoss(self.value_coefficient), Entropy(-self.entropy_coefficient)]
        means = learner.descend(terms, data, self.stepsize, max_grad_norm=self.max_grad_norm)
        return {"policy_loss": means["policy"], "value_loss": means["value"], "policy_entropy": means["entropy"]}


@dataclass(eq=False, repr=False)
class A2C(BaseModel):
    """Advantage actor-critic, in one process or on all ranks of an MPI job.

    Arguments that are not listed here are `PPO1`'s. Nothing is normalised by default. Episodes run on from one call
    of `learn` into the next.

    Args:
        n_steps: Steps of each environment of each rank in a rollout, and so the longest return.
        vf_coef: The weight of the values' mean squared error.
        ent_coef: The weight of the entropy bonus, or a function of the remaining share of training.
        learning_rate: RMSProp's learning rate, or such a function, which `lr_schedule` leaves alone.
        alpha: The decay of RMSProp's mean square.
        momentum: RMSProp's momentum.
        epsilon: RMSProp's ε.
        lr_schedule: Scales `learning_rate`; one of the names of PPO1's `schedule`.
        sequence_length: By default the whole rollout.
    """

    _name: ClassVar = "A2C"
    _conventions: ClassVar = replace(
        RUNNER_CONVENTIONS,
        log_row=partial(Progress.runner_row, updates="nupdates"),
        log_interval=100,
        settings_in_locals=(),
    )
    _requires_vec_env: ClassVar = True

    gamma: float = 0.99
    n_steps: int = 5
    vf_coef: float = 0.25
    ent_coef: Schedulable = 0.01
    max_grad_norm: float | None = 0.5
    learning_rate: Schedulable = 7e-4
    alpha: float = 0.99
    momentum: float = 0.0
    epsilon: float = 1e-5
    lr_schedule: str = "constant"
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = None

    @property
    def step_model(self) -> ActorCriticPolicy:
        return self._policy

    train_model = step_model

    @property
    def model(self) -> "A2C":
        """Itself. Upstream gives callbacks its runner as `locals["self"]`, so they ask that for its `model`."""
        return self

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, rollout_steps: int) -> dict[str, Any]:
        return {
            "ent_coef": recommendation.entropy,
            "learning_rate": recommendation.stepsize,
            "lr_schedule": "linear",
            "optimizer": "adam",
        }

    def _algorithm(self, remaining: float) -> _A2c:
        if self.lr_schedule not in SCHEDULES:
            raise checks.unknown("lr_schedule", self.lr_schedule, SCHEDULES)
        factor = 1.0 if callable(self.learning_rate) else SCHEDULES[self.lr_schedule](1 - remaining)
        return _A2c(
            self._horizon,
            lam=1.0,
            stepsize=self._scheduled("learning_rate", remaining) * factor,
            entropy_coefficient=self._scheduled("ent_coef", remaining, -math.inf),
            value_coefficient=checks.number("vf_coef", self.vf_coef),
            max_grad_norm=self._positive_or_none("max_grad_norm"),
        )

    def _optimizer(self) -> optimizers.Optimizer:
        epsilon = checks.number("epsilon", self.epsilon, above=True)
        if self.optimizer in (None, "rmsprop"):
            return optimizers.RMSProp(checks.number("alpha", self.alpha, 0, 1), self.momentum, epsilon)
        return optimizers._named(self.optimizer, epsilon)

    def _default_sequence_length(self) -> int:
        return self._horizon
