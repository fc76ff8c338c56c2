"""Actor-critic using a Kronecker-factored trust region (Wu et al. 2017): A2C's loss, lowered by `optimizers.KFAC`."""

from dataclasses import dataclass
from typing import Literal

from gymnasium import spaces

from .. import optimizers
from .._engine.aliases import Arguments, GivenArguments
from ..algorithms import Learner, OnPolicy, OnPolicyConfig, Recommendation, Sequences, reward_unit
from ..common._runner_model import RunnerModel, with_threads_from
from ..losses import Entropy, PolicyGradient, ValueLoss
from ..settings import (
    ENTROPY_WEIGHTS,
    Count,
    Fraction,
    LogRange,
    NonNegative,
    Positive,
    Schedule,
    ScheduleName,
    setting,
)

__all__ = ["ACKTR"]


class ACKTRConfig(OnPolicyConfig):
    nprocs: Count | None = setting(None, "Upstream's older name for `n_cpu_tf_sess`.", is_saved=False)
    n_steps: Count = setting(
        20, "The number of steps that each environment takes in a rollout.", search=[16, 32, 64, 128]
    )
    ent_coef: float | Schedule = setting(0.01, "The weight of the entropy bonus.", search=ENTROPY_WEIGHTS)
    vf_coef: NonNegative = setting(0.25, "The weight of the values' mean squared error.", search=LogRange(0.1, 1.0))
    vf_fisher_coef: NonNegative = setting(
        1.0, "The weight of the values in the likelihood whose Fisher matrix it uses."
    )
    learning_rate: NonNegative | Schedule = setting(
        0.25,
        "The largest share of the natural gradient in a step.",
        search=LogRange(0.03, 1.0),
        scaled_by="lr_schedule",
    )
    max_grad_norm: Positive | None = setting(0.5, "Clip the gradient of a new network's first 11 steps to this norm.")
    kfac_clip: Positive = setting(
        0.001, "The trust region: twice the largest KL divergence of a step.", search=LogRange(1e-4, 1e-2)
    )
    lr_schedule: ScheduleName = setting(
        "linear", "Scales `learning_rate` as training goes on, unless it is a function."
    )
    async_eigen_decomp: bool = setting(False, "Has no effect, so that runs repeat. Raise `kfac_update` instead.")
    kfac_update: Count = setting(1, "The number of updates between two eigendecompositions of the factors.")
    gae_lambda: Fraction | Literal["auto"] | None = setting(
        None, 'The λ of generalised advantage estimation. None is 1, and "auto" measures it.'
    )
    sequence_length: Count | None = setting(
        None, "The number of steps of backpropagation through time; by default the whole rollout."
    )

    def canonical(self) -> "ACKTRConfig":
        return with_threads_from(super().canonical(), "nprocs")

    def check(self) -> None:
        if not isinstance(self.optimizer, optimizers.LayerwiseOptimizer | None):
            raise ValueError(
                f"optimizer is {self.optimizer!r}; ACKTR expects one such as optimizers.KFAC(). With others it is A2C"
            )

    def default_sequence_length(self, n_envs: int) -> int:
        return self.n_steps

    def make_algorithm(self) -> "_ACKTR":
        return _ACKTR(n_steps=self.n_steps, lam=1.0 if self.gae_lambda is None else self.gae_lambda, config=self)

    def make_optimizer(self) -> optimizers.Optimizer:
        if isinstance(self.optimizer, optimizers.Optimizer):
            return self.optimizer
        return optimizers.KFAC(
            kl_clip=self.kfac_clip,
            update_interval=self.kfac_update,
            value_noise=2 * self.vf_fisher_coef,  # the gradient of coef·(V − a noisy V)², as in section 3.1
            cold_max_grad_norm=self.max_grad_norm,
        )

    @classmethod
    def recommended_n_envs(cls, advice: Recommendation) -> int:
        return 8

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        """It takes one step for a rollout, so rollouts are short."""
        arguments = super().recommended(advice, n_envs, given)
        arguments["gae_lambda"] = arguments.pop("lam")
        return arguments | {"n_steps": advice.sequence_length, "ent_coef": advice.entropy, "kfac_update": 10}


@dataclass(frozen=True, kw_only=True)
class _ACKTR(OnPolicy):
    config: ACKTRConfig

    def update(self, learner: Learner, data: Sequences) -> dict[str, float]:
        config = self.config
        # Advantages that are not standardised take the critic's unit, in which the other terms are weighed.
        unit = reward_unit(learner) if config.normalize_values else 1.0
        if isinstance(learner.bound.network.architecture.action_space, spaces.Box):
            data, _ = learner.standardized(data)
            unit = 1.0
        losses = [PolicyGradient(weight=1 / unit), ValueLoss(weight=config.vf_coef), Entropy(weight=-config.ent_coef)]
        means = learner.descend(losses, data, config.learning_rate)
        return {"policy_loss": means["policy"], "value_loss": means["value"], "policy_entropy": means["entropy"]}


class ACKTR(RunnerModel):
    """Actor-critic using a Kronecker-factored trust region (Wu et al. 2017), alone or on all ranks of an MPI job.

    Nothing is normalised by default. Episodes run on from one call of `learn` into the next.
    """

    config_class = ACKTRConfig
    positional_settings = (
        "gamma nprocs n_steps ent_coef vf_coef vf_fisher_coef learning_rate max_grad_norm kfac_clip lr_schedule "
        "verbose tensorboard_log _init_setup_model async_eigen_decomp kfac_update gae_lambda policy_kwargs "
        "full_tensorboard_log seed n_cpu_tf_sess"
    )
    step_model = RunnerModel.train_model
