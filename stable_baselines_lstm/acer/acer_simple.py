"""Actor-critic with experience replay, for discrete actions. Equations are those of Wang et al. 2017.

The network has a head for Q(x, ·) beside the policy π, and V(x) = Σ π·Q. μ is the policy that acted, and ρ = π / μ.
Arrays are [L, B], time first, or [L, B, actions].
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .. import optimizers
from .._engine.aliases import Arguments, GivenArguments
from .._engine.network.architecture import ACTION_VALUES
from .._engine.rollout.advantages import scan_backward
from .._engine.trainer.options import Row
from .._engine.trainer.progress import Progress
from .._engine.unsupported import missing_names
from ..algorithms import Config, Learner, OnPolicy, Recommendation, Role, Segment, Sequences
from ..common._conventions import runner_row
from ..common._runner_model import RunnerModel, with_threads_from
from ..losses import Array, Batch, Loss, Ops, Outputs
from ..losses.terms import LoggedEntropy
from ..settings import (
    ENTROPY_WEIGHTS,
    LEARNING_RATES,
    Count,
    CountOrZero,
    Fraction,
    LogRange,
    NonNegative,
    Positive,
    Schedule,
    ScheduleName,
    setting,
)
from ._replay import SPARE_SLOTS, ACERTrainer, SequenceLearner

__all__ = ["ACER"]
__getattr__ = missing_names(__name__)

_EPSILON = 1e-6  # beside each probability that divides


class ACERConfig(Config):
    n_steps: Count = setting(
        20, "The number of steps that each environment takes in a rollout, and that a replayed sequence has."
    )
    num_procs: Count | None = setting(None, "Upstream's older name for `n_cpu_tf_sess`.", is_saved=False)
    q_coef: NonNegative = setting(0.5, "The weight of the loss of Q.", search=LogRange(0.1, 1.0))
    ent_coef: float | Schedule = setting(0.01, "The weight of the entropy bonus.", search=ENTROPY_WEIGHTS)
    max_grad_norm: Positive | None = setting(10, "Clip the gradient to this norm.")
    learning_rate: NonNegative | Schedule = setting(
        7e-4, "RMSProp's learning rate.", search=LEARNING_RATES, scaled_by="lr_schedule"
    )
    lr_schedule: ScheduleName = setting(
        "linear", "Scales `learning_rate` as training goes on, unless it is a function."
    )
    rprop_alpha: Fraction = setting(0.99, "The decay of RMSProp's mean square.")
    rprop_epsilon: Positive = setting(1e-5, "RMSProp's ε.")
    buffer_size: Count = setting(5000, "The number of observations of each environment in the replay buffer.")
    replay_ratio: NonNegative = setting(
        4, "The mean number of updates on replayed sequences after each rollout.", search=[1, 2, 4, 8]
    )
    replay_start: CountOrZero = setting(1000, "The number of steps of each environment before replay starts.")
    correction_term: Positive = setting(10.0, "The c at which importance weights are truncated.")
    trust_region: bool = setting(True, "Keep each update near an average of the earlier policies.")
    alpha: Fraction = setting(0.99, "The decay of that average.")
    delta: NonNegative = setting(1, "The most that an update may raise the KL divergence from it, to first order.")

    def canonical(self) -> "ACERConfig":
        return with_threads_from(super().canonical(), "num_procs")

    def check(self) -> None:
        if self.reward_streams is not None:
            raise ValueError("ACER has no reward_streams; leave it out")
        if self.sequence_length not in (None, self.n_steps):
            raise ValueError(
                f"sequence_length is {self.sequence_length}, but ACER's sequences are as long as its rollouts; "
                f"leave it out, and set n_steps, which is {self.n_steps}"
            )

    def make_algorithm(self) -> "_ACER":
        return _ACER(n_steps=self.n_steps, config=self)

    def make_optimizer(self) -> optimizers.Optimizer:
        if self.optimizer is None or self.optimizer == "rmsprop":
            return optimizers.RMSProp(self.rprop_alpha, epsilon=self.rprop_epsilon)
        return optimizers.named(self.optimizer, self.rprop_epsilon)

    @classmethod
    def recommended_n_envs(cls, advice: Recommendation) -> int:
        return 8

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return {
            "policy": "LstmPolicy",
            "policy_kwargs": advice.policy_kwargs,
            "normalize_observations": True,
            "normalize_values": True,
            "gamma": advice.gamma,
            "n_steps": given.get("sequence_length") or advice.sequence_length,
            "ent_coef": advice.entropy,
            "learning_rate": advice.stepsize,
            "optimizer": "adam",
        }


def retrace(
    rewards: np.ndarray, discounts: np.ndarray, traces: np.ndarray, q_values: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Qʳᵉᵗ[t] = r[t] + γ[t]·(ρ̄[t + 1]·(Qʳᵉᵗ[t + 1] − Q[t + 1]) + V[t + 1]) (eq. 5), where ρ̄ are the `traces`.

    The last row only supplies its V, and the result there means nothing.
    """
    next_traces, next_q_values, next_values = (np.concatenate([x[1:], x[:1]]) for x in (traces, q_values, values))
    return scan_backward(rewards + discounts * (next_values - next_traces * next_q_values), discounts * next_traces)


def policy_gradient(
    policy: np.ndarray, ratios: np.ndarray, is_taken: np.ndarray, q_retrace: np.ndarray, q_values: np.ndarray, c: float
) -> np.ndarray:
    """ĝ of eq. 9, by π: the action taken, with a weight of at most c, and all actions for what that cuts off."""
    values = (policy * q_values).sum(-1, keepdims=True)
    truncated = is_taken * np.minimum(c, ratios) * (q_retrace[..., None] - values)
    correction = np.maximum(1 - c / (ratios + _EPSILON), 0) * policy * (q_values - values)
    return (truncated + correction) / (policy + _EPSILON)


def entropy_gradient(policy: np.ndarray) -> np.ndarray:
    """That of −Σ π·log π, by π."""
    return -np.log(policy + _EPSILON) - policy / (policy + _EPSILON)


def within_trust_region(
    gradient: np.ndarray, policy: np.ndarray, average_policy: np.ndarray, delta: float
) -> np.ndarray:
    """z* = ĝ − max(0, (kᵀ·ĝ − δ) / |k|²)·k, where k is the gradient of KL(the average policy ‖ π) by π (eq. 12)."""
    k = -average_policy / (policy + _EPSILON)
    excess = np.maximum((k * gradient).sum(-1, keepdims=True) - delta, 0)
    return gradient - excess / ((k * k).sum(-1, keepdims=True) + _EPSILON) * k


@dataclass(frozen=True)
class _PolicyLoss(Loss):
    """−z*ᵀ·π, whose gradient by the weights passes z* back through the network."""

    name: ClassVar = "loss_policy"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return -ops.total(batch.columns["ascent"] * ops.exp(ops.log_softmax(outputs.policy)))


@dataclass(frozen=True)
class _QLoss(Loss):
    """½·(Qʳᵉᵗ − Q(x, a))²."""

    name: ClassVar = "loss_q"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        q_values = outputs.head(ACTION_VALUES)
        error = batch.returns[:, 0] - ops.total(q_values * ops.one_hot(batch.actions[:, 0], q_values.shape[1]))
        return 0.5 * error * error


@dataclass(frozen=True, kw_only=True)
class _ACER(OnPolicy):
    """Algorithm 1: one update on the latest rollout, and then a random number on replayed sequences."""

    config: ACERConfig

    def prepare(self, learner: Learner, segment: Segment) -> Sequences:
        assert isinstance(learner, SequenceLearner)
        self.seed_observation_statistics(learner, segment)
        self.count_returns(learner, segment)
        first = learner.store(segment)
        has_room = segment.truncated.sum(0).max() < SPARE_SLOTS
        return learner.sequences_at(first, self.n_steps, self.n_steps + (SPARE_SLOTS if has_room else self.n_steps + 1))

    def update(self, learner: Learner, data: Sequences) -> dict[str, float]:
        assert isinstance(learner, SequenceLearner)
        metrics = self.learn_from(learner, data)
        for replayed in learner.sample(self.count_replays(learner), self.n_steps):
            self.learn_from(learner, replayed)
        return metrics

    def count_replays(self, learner: SequenceLearner) -> int:
        """Collective."""
        has_started = learner.replay.collected >= self.config.replay_start * learner.environments
        return learner.group.broadcast(learner.rng.poisson(self.config.replay_ratio) if has_started else 0)

    def learn_from(self, learner: SequenceLearner, data: Sequences) -> dict[str, float]:
        """Algorithm 2."""
        config = self.config
        columns = data.columns
        returns = np.zeros_like(data.rewards)
        data = learner.held(data._replace(returns=returns, columns={"ascent": np.zeros_like(columns["behaviour"])}))
        average = self.average_parameters(learner)
        policy, average_policy, q_values = learner.estimates(data, average)

        is_taken = data.actions == np.arange(policy.shape[-1])
        ratios = policy / (columns["behaviour"] + _EPSILON)
        # Q never learns from a step that does not count, so a return passes through such a step as it is.
        is_hidden = columns["is_step"] & ~data.valid
        q_retrace = retrace(
            rewards=data.rewards[..., 0] / learner.bound.value_scale(),
            discounts=config.gamma * (columns["is_step"] & ~columns["terminated"]),
            traces=np.minimum(1, (ratios * is_taken).sum(-1)) * data.valid + is_hidden,
            q_values=(q_values * is_taken).sum(-1) * ~is_hidden,
            values=(q_values * policy).sum(-1) * ~is_hidden,
        )
        ascent = policy_gradient(policy, ratios, is_taken, q_retrace, q_values, config.correction_term)
        ascent += config.ent_coef * entropy_gradient(policy)  # here, so that the trust region holds it too
        if config.trust_region:
            ascent = within_trust_region(ascent, policy, average_policy, config.delta)

        data.returns[..., 0] = q_retrace
        data.columns["ascent"][...] = ascent
        losses = [_PolicyLoss(), _QLoss(weight=config.q_coef), LoggedEntropy()]
        means = learner.descend(losses, data, config.learning_rate, max_grad_norm=config.max_grad_norm)
        average += (1 - config.alpha) * (learner.bound.flat - average)
        return means.terms | {"loss": means.loss}

    def average_parameters(self, learner: Learner) -> np.ndarray:
        """θₐ. It sees the observations as the policy does."""
        flat = learner.bound.flat
        average = learner.state.buffer("average_parameters", flat.shape, flat)
        average[learner.bound.network.layout.part(Role.STATISTIC)] = learner.parameters(Role.STATISTIC)
        return average


def _log_row(progress: Progress, row: Row) -> Row:
    row = runner_row(progress, row, updates="nupdates")
    if progress.returns:
        row |= {"mean_episode_reward": row["ep_reward_mean"], "mean_episode_length": row["ep_len_mean"]}
    return row


class ACER(RunnerModel):
    """Actor-critic with experience replay (Wang et al. 2017), for a Discrete space of actions.

    Nothing is normalised by default. Episodes and each rank's replay buffer last from one call of `learn` to the next.
    """

    config_class = ACERConfig
    trainer_class = ACERTrainer
    positional_settings = (
        "gamma n_steps num_procs q_coef ent_coef max_grad_norm learning_rate lr_schedule rprop_alpha rprop_epsilon "
        "buffer_size replay_ratio replay_start correction_term trust_region alpha delta verbose tensorboard_log "
        "_init_setup_model policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
    _conventions: ClassVar = replace(RunnerModel._conventions, log_row=_log_row, rounds_down=False)
    step_model = RunnerModel.train_model
