"""Proximal policy optimisation. Equations are those of Schulman et al. 2017."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from .. import optimizers
from .._engine.aliases import Arguments, GivenArguments
from ..algorithms import (
    ActorCriticRLModel,
    Learner,
    OnPolicy,
    OnPolicyConfig,
    Recommendation,
    Sequences,
    advantage_variance_ratio,
)
from ..common.schedules import PolynomialDecay
from ..losses import NO_CLIP, Array, Batch, Divergence, Entropy, Loss, Ops, Outputs, ValueLoss, clip, log_ratio
from ..settings import (
    ENTROPY_WEIGHTS,
    LEARNING_RATES,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Schedule,
    ScheduleName,
    setting,
)
from ._peers import Peers, TrainerWithPeers

__all__ = ["PPO1"]

_KL_TOLERANCE = 1.5  # an update ends once the KL passes this many times `target_kl`


class PPO1Config(OnPolicyConfig):
    horizon_setting: ClassVar = "timesteps_per_actorbatch"
    recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True}

    timesteps_per_actorbatch: Count = setting(
        256, "The number of steps that each environment of each rank takes in a rollout.", search=[128, 256, 512, 1024]
    )
    lam: Fraction | Literal["auto"] = setting(
        0.95, 'The λ of generalised advantage estimation. "auto" measures it.', search=[0.8, 0.9, 0.95, 0.98]
    )
    clip_param: NonNegative | Schedule = setting(
        0.2, "The clip range ε of the probability ratio.", search=[0.1, 0.2, 0.3], scaled_by="schedule"
    )
    entcoeff: float | Schedule = setting(0.01, "The weight of the entropy bonus.", search=ENTROPY_WEIGHTS)
    vf_coef: NonNegative = setting(1.0, "The weight of the values' mean squared error.")
    clip_value: Positive | bool | None = setting(
        None, "How far a value may move from the rollout's, in normalised units. True uses the clip range."
    )
    optim_epochs: Count = setting(4, "The number of passes over each rollout.", search=[2, 4, 8])
    optim_batchsize: Count | None = setting(
        64,
        "The number of steps in each rank's minibatch, rounded down to whole sequences; None for all.",
        search=[64, 128, 256],
    )
    optim_stepsize: NonNegative | Schedule = setting(
        1e-3, "Adam's learning rate.", search=LEARNING_RATES, scaled_by="schedule"
    )
    adam_epsilon: Positive = setting(1e-5, "Adam's ε.")
    schedule: ScheduleName = setting(
        "linear", "Scales `optim_stepsize` and `clip_param` as training goes on, unless they are functions."
    )
    adaptive_stepsize: bool | None = setting(
        None, "Lower the learning rate when the advantages vary less than usual. It is on by default with memory."
    )
    max_grad_norm: Positive | None = setting(None, "Clip the gradient to this norm.")
    target_kl: Positive | None = setting(None, "End an update once the KL from the old policy passes 1.5 times this.")
    peers: Peers = setting((), "Other models with the same spaces. They are only read.", is_saved=False, is_flag=False)
    divcoeff: NonNegative = setting(0.0, "Rewards giving actions other probabilities than `peers` do.", is_flag=False)
    sepcoeff: NonNegative = setting(0.0, "Penalises a small KL to any of `peers`.", is_flag=False)

    def make_algorithm(self) -> "_PPO":
        return _PPO(n_steps=self.horizon, lam=self.lam, config=self)

    def make_optimizer(self) -> optimizers.Optimizer:
        return optimizers.named(self.optimizer or "adam", self.adam_epsilon)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return super().recommended(advice, n_envs, given) | {
            "clip_param": PolynomialDecay(0.2, 0.2),
            "entcoeff": advice.entropy,
            "optim_epochs": advice.epochs,
            "optim_stepsize": advice.stepsize,
            "optim_batchsize": advice.minibatch_steps,
            "adaptive_stepsize": False,
            "vf_coef": 0.5,
            "max_grad_norm": 0.5,
        }


@dataclass(frozen=True, kw_only=True)
class _ClippedSurrogate(Loss):
    """−L_CLIP = −min(r·A, clip(r, 1 − ε, 1 + ε)·A), where r = π(a | s) / π_old(a | s) (eq. 7)."""

    name: ClassVar = "policy"
    hyperparameters: ClassVar = ("weight", "clip_range")
    clip_range: float  # ε

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        ratio = ops.exp(log_ratio(ops, batch, outputs))
        surrogate = ratio * batch.advantages
        clipped_surrogate = clip(ops, ratio, 1 - self.clip_range, 1 + self.clip_range) * batch.advantages
        return -ops.minimum(surrogate, clipped_surrogate)


@dataclass(frozen=True, kw_only=True)
class _ClipFraction(Loss):
    """For the log: 1 where the ratio r lies outside the clip range."""

    name: ClassVar = "clipfrac"
    hyperparameters: ClassVar = ("weight", "clip_range")
    trains: ClassVar = False
    clip_range: float

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        ratio = ops.exp(log_ratio(ops, batch, outputs))
        return ops.to_float(abs(ratio - 1) > self.clip_range)


@dataclass(frozen=True)
class _ApproximateKl(Loss):
    """For the log: ½·(log r)², an estimate of KL(π_old ‖ π)."""

    name: ClassVar = "approxkl"
    trains: ClassVar = False

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        log_r = log_ratio(ops, batch, outputs)
        return 0.5 * log_r * log_r


def ppo_losses(
    clip_range: float, value_weight: float, value_clip: float | None, entropy_weight: float
) -> Sequence[Loss]:
    """−L_CLIP + c₁·L_VF − c₂·S (eq. 9), and three terms that are only logged."""
    return [
        _ClippedSurrogate(clip_range=clip_range),
        ValueLoss(weight=value_weight, clip=NO_CLIP if value_clip is None else min(value_clip, NO_CLIP)),
        Entropy(weight=-entropy_weight),
        Divergence(),
        _ApproximateKl(),
        _ClipFraction(clip_range=clip_range),
    ]


@dataclass(frozen=True, kw_only=True)
class _PPO(OnPolicy):
    """Algorithm 1: several epochs of minibatch gradient descent on each rollout.

    `data` is the rollout as sequences, with the advantages of eq. 11. `learner.descend` takes one optimiser step for
    each minibatch, on the mean loss over the valid steps of all ranks.
    """

    config: PPO1Config

    def update(self, learner: Learner, data: Sequences) -> dict[str, float]:
        config = self.config
        value_clip = config.clip_param if config.clip_value is True else config.clip_value or None
        losses = ppo_losses(config.clip_param, config.vf_coef, value_clip, config.entcoeff)
        batch_size = config.optim_batchsize or self.n_steps * learner.environments
        kl_limit = None if config.target_kl is None else ("kl", _KL_TOLERANCE * config.target_kl)

        data, advantage_std = learner.standardized(data)
        learning_rate = config.optim_stepsize
        if config.adaptive_stepsize or (config.adaptive_stepsize is None and config.policy.recurrent):
            learning_rate *= math.sqrt(advantage_variance_ratio(learner, advantage_std))

        with learner.keeping(data, with_state=True):
            for _ in range(config.optim_epochs):
                minibatches = learner.minibatches(data, batch_size)
                means = learner.descend(
                    losses, data, learning_rate, minibatches, max_grad_norm=config.max_grad_norm, limit=kl_limit
                )
                if means.stopped:
                    break
        return {
            "loss_pol_surr": means["policy"],
            "loss_pol_entpen": -config.entcoeff * means["entropy"],
            "loss_vf_loss": means["value"],
            "loss_kl": means["kl"],
            "loss_ent": means["entropy"],
            "approxkl": means["approxkl"],
            "clipfrac": means["clipfrac"],
            "stepsize": learning_rate,
        }


class PPO1(ActorCriticRLModel):
    """Proximal policy optimisation (Schulman et al. 2017), in one process or on all ranks of an MPI job.

    With memory, observations and values are normalised by default.
    """

    trainer_class = TrainerWithPeers
    config_class = PPO1Config
    positional_settings = (
        "gamma timesteps_per_actorbatch clip_param entcoeff optim_epochs optim_stepsize optim_batchsize lam "
        "adam_epsilon schedule verbose tensorboard_log _init_setup_model policy_kwargs full_tensorboard_log seed "
        "n_cpu_tf_sess"
    )
