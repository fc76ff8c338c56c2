"""PPO2: PPO1's loss, with upstream's other conventions."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from .. import optimizers
from .._engine.aliases import Arguments, GivenArguments
from .._engine.on_policy.trainer import OnPolicyTrainer
from .._engine.unsupported import missing_names
from ..algorithms import Learner, OnPolicy, OnPolicyConfig, Recommendation, Sequences
from ..common._conventions import RUNNER_CONVENTIONS
from ..common._runner_model import RunnerModel
from ..common.math_util import safe_mean
from ..common.schedules import PolynomialDecay, constfn, get_schedule_fn
from ..ppo1.pposgd_simple import ppo_losses
from ..settings import ENTROPY_WEIGHTS, LEARNING_RATES, Count, Fraction, NonNegative, Positive, Schedule, setting

__all__ = ["PPO2", "constfn", "get_schedule_fn", "safe_mean"]
__getattr__ = missing_names(__name__)


class PPO2Config(OnPolicyConfig):
    n_steps: Count = setting(
        128, "The number of steps that each environment of each rank takes in a rollout.", search=[64, 128, 256, 512]
    )
    lam: Fraction | Literal["auto"] = setting(
        0.95, 'The λ of generalised advantage estimation. "auto" measures it.', search=[0.8, 0.9, 0.95, 0.98]
    )
    cliprange: NonNegative | Schedule = setting(0.2, "The clip range of the probability ratio.", search=[0.1, 0.2, 0.3])
    cliprange_vf: float | Schedule | None = setting(
        None, "How far a value may move. None uses `cliprange`, and a negative number sets no limit."
    )
    ent_coef: float | Schedule = setting(0.01, "The weight of the entropy bonus.", search=ENTROPY_WEIGHTS)
    vf_coef: NonNegative = setting(0.5, "The weight of half the values' mean squared error.")
    learning_rate: NonNegative | Schedule = setting(2.5e-4, "Adam's learning rate.", search=LEARNING_RATES)
    max_grad_norm: Positive | None = setting(0.5, "Clip the gradient to this norm.")
    nminibatches: Count = setting(4, "The number of minibatches in each pass over a rollout.", search=[1, 2, 4])
    noptepochs: Count = setting(4, "The number of passes over each rollout.", search=[2, 4, 8])
    sequence_length: Count | None = setting(
        None, "The number of steps of backpropagation through time; by default a rollout, or a shorter minibatch."
    )

    def minibatch_steps(self, n_envs: int) -> int:
        return -(-self.n_steps * n_envs // self.nminibatches)

    def default_sequence_length(self, n_envs: int) -> int:
        return self.minibatch_steps(n_envs)

    def make_algorithm(self) -> "_PPO2":
        return _PPO2(n_steps=self.n_steps, lam=self.lam, config=self)

    def make_optimizer(self) -> optimizers.Optimizer:
        return optimizers.named(self.optimizer or "adam", epsilon=1e-5)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        shared = super().recommended(advice, n_envs, given)
        return shared | {
            "ent_coef": advice.entropy,
            "learning_rate": PolynomialDecay(advice.stepsize),
            "vf_coef": 1.0,
            "nminibatches": max(1, shared["n_steps"] * n_envs // advice.minibatch_steps),
            "noptepochs": advice.epochs,
            "cliprange_vf": -1.0,
        }


@dataclass(frozen=True, kw_only=True)
class _PPO2(OnPolicy):
    """As PPO1's update, but advantages are standardised in each minibatch, and the log has means over all epochs."""

    config: PPO2Config

    def update(self, learner: Learner, data: Sequences) -> dict[str, float]:
        config = self.config
        value_clip = config.cliprange if config.cliprange_vf is None else config.cliprange_vf
        losses = ppo_losses(
            config.cliprange, config.vf_coef / 2, None if value_clip < 0 else value_clip, config.ent_coef
        )
        epochs = []
        with learner.keeping(data, with_state=True):
            for _ in range(config.noptepochs):
                minibatches = learner.minibatches(data, config.minibatch_steps(learner.environments))
                standardized, _ = learner.standardized(data, minibatches)
                epochs.append(
                    learner.descend(
                        losses, standardized, config.learning_rate, minibatches, max_grad_norm=config.max_grad_norm
                    )
                )
        means = {name: sum(epoch[name] for epoch in epochs) / len(epochs) for name in epochs[0].terms}
        return {
            "policy_loss": means["policy"],
            "value_loss": means["value"] / 2,
            "policy_entropy": means["entropy"],
            "approxkl": means["approxkl"],
            "clipfrac": means["clipfrac"],
        }


class _PPO2Trainer(OnPolicyTrainer):
    config: PPO2Config

    def begin_learning(self, total_timesteps: float) -> None:
        """As upstream's, it makes functions of two settings, which callbacks then call."""
        super().begin_learning(total_timesteps)
        self.config = self.config.with_values(
            learning_rate=get_schedule_fn(self.config.learning_rate), cliprange=get_schedule_fn(self.config.cliprange)
        )


class PPO2(RunnerModel):
    """Proximal policy optimisation with a clipped value loss, and advantages standardised in each minibatch.

    Nothing is normalised by default. Episodes run on from one call of `learn` into the next.
    """

    trainer_class = _PPO2Trainer
    config_class = PPO2Config
    positional_settings = (
        "gamma n_steps ent_coef learning_rate vf_coef max_grad_norm lam nminibatches noptepochs cliprange "
        "cliprange_vf verbose tensorboard_log _init_setup_model policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
    _conventions: ClassVar = RUNNER_CONVENTIONS
    act_model = RunnerModel.train_model
