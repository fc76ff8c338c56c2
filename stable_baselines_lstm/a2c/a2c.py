"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form: one gradient step on each short rollout."""

from dataclasses import dataclass
from typing import Literal

from .. import optimizers
from .._engine.aliases import Arguments, GivenArguments
from .._engine.unsupported import missing_names
from ..algorithms import (
    Learner,
    OnPolicy,
    OnPolicyConfig,
    Recommendation,
    Sequences,
    reward_unit,
)
from ..common._runner_model import RunnerModel
from ..losses import Entropy, PolicyGradient, ValueLoss
from ..settings import (
    ENTROPY_WEIGHTS,
    LEARNING_RATES,
    Count,
    Fraction,
    LogRange,
    NonNegative,
    Positive,
    Schedule,
    ScheduleName,
    setting,
)

__all__ = ["A2C"]
__getattr__ = missing_names(__name__)


class A2CConfig(OnPolicyConfig):
    n_steps: Count = setting(
        5,
        "The number of steps that each environment takes in a rollout, and so the longest return.",
        search=[5, 16, 32, 64],
    )
    lam: Fraction | Literal["auto"] = setting(1.0, 'The λ of generalised advantage estimation. "auto" measures it.')
    vf_coef: NonNegative = setting(0.25, "The weight of the values' mean squared error.", search=LogRange(0.1, 1.0))
    ent_coef: float | Schedule = setting(0.01, "The weight of the entropy bonus.", search=ENTROPY_WEIGHTS)
    max_grad_norm: Positive | None = setting(0.5, "Clip the gradient to this norm.")
    learning_rate: NonNegative | Schedule = setting(
        7e-4, "RMSProp's learning rate.", search=LEARNING_RATES, scaled_by="lr_schedule"
    )
    lr_schedule: ScheduleName = setting(
        "constant", "Scales `learning_rate` as training goes on, unless it is a function."
    )
    alpha: Fraction = setting(0.99, "The decay of RMSProp's mean square.")
    momentum: Fraction = setting(0.0, "RMSProp's momentum.")
    epsilon: Positive = setting(1e-5, "RMSProp's ε.")
    sequence_length: Count | None = setting(
        None, "The number of steps of backpropagation through time; by default the whole rollout."
    )

    def default_sequence_length(self, n_envs: int) -> int:
        return self.n_steps

    def make_algorithm(self) -> "_A2C":
        return _A2C(n_steps=self.n_steps, lam=self.lam, config=self)

    def make_optimizer(self) -> optimizers.Optimizer:
        if self.optimizer is None or self.optimizer == "rmsprop":
            return optimizers.RMSProp(self.alpha, self.momentum, self.epsilon)
        return optimizers.named(self.optimizer, self.epsilon)

    @classmethod
    def recommended_n_envs(cls, advice: Recommendation) -> int:
        return 4

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        """It takes one gradient step for a rollout, so rollouts are short and steps are long."""
        return super().recommended(advice, n_envs, given) | {
            "n_steps": advice.sequence_length,
            "ent_coef": advice.entropy,
            "learning_rate": 3 * advice.stepsize,
            "lr_schedule": "linear",
            "optimizer": "adam",
        }


@dataclass(frozen=True, kw_only=True)
class _A2C(OnPolicy):
    config: A2CConfig

    def update(self, learner: Learner, data: Sequences) -> dict[str, float]:
        config = self.config
        # Advantages are not standardised, so they take the critic's unit, in which the other terms are weighed.
        unit = reward_unit(learner) if config.normalize_values else 1.0
        losses = [PolicyGradient(weight=1 / unit), ValueLoss(weight=config.vf_coef), Entropy(weight=-config.ent_coef)]
        means = learner.descend(losses, data, config.learning_rate, max_grad_norm=config.max_grad_norm)
        return {"policy_loss": means["policy"], "value_loss": means["value"], "policy_entropy": means["entropy"]}


class A2C(RunnerModel):
    """Advantage actor-critic (Mnih et al. 2016), in one process or on all ranks of an MPI job.

    Nothing is normalised by default. Episodes run on from one call of `learn` into the next.
    """

    config_class = A2CConfig
    positional_settings = (
        "gamma n_steps vf_coef ent_coef max_grad_norm learning_rate alpha momentum epsilon lr_schedule verbose "
        "tensorboard_log _init_setup_model policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
    step_model = RunnerModel.train_model
