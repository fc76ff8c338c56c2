"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018). DDPG is this with one critic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from .._engine.aliases import Arguments, GivenArguments
from .._engine.learning.statistics import rescale_critics
from .._engine.off_policy.config import Noise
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
from ..losses import NO_CLIP, Array, Batch, BellmanLoss, Loss, Ops, TowerOutputs, clip
from ..settings import LEARNING_RATES, Count, CountOrZero, LogRange, NonNegative, Schedule, setting
from .policies import TD3Policy

__all__ = ["TD3"]


class DeterministicConfig(ContinuousConfig):
    """What TD3 and DDPG share."""

    can_normalize_values: ClassVar = True

    batch_size: Count = 128
    action_noise: NonNegative | Noise | None = setting(None, search=LogRange(0.03, 0.5), differs_by_rank=True)
    normalize_values: bool | None = setting(None, "Normalise the critics' targets by running statistics, with Pop-Art.")


class TD3Config(DeterministicConfig):
    learning_rate: NonNegative | Schedule = setting(3e-4, "Adam's learning rate.", search=LEARNING_RATES)
    train_freq: Count = setting(100, "The number of steps that each environment takes between two updates.")
    gradient_steps: CountOrZero = setting(100, "The number of gradient steps in an update.")
    policy_delay: Count = setting(2, "The number of gradient steps between two updates of the actor and the targets.")
    target_policy_noise: NonNegative = setting(
        0.2, "The standard deviation of the noise that smooths the target policy."
    )
    target_noise_clip: NonNegative = setting(0.5, "The limit of that noise.")

    @property
    def gradient_steps_per_update(self) -> int:
        return self.gradient_steps

    def make_algorithm(self) -> "_TD3":
        return _TD3(self)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return super().recommended(advice, n_envs, given) | {
            "learning_rate": PolynomialDecay(1e-3, 1e-4),
            "tau": 0.02,
            "action_noise": 0.15,
            "train_freq": 4,
            "gradient_steps": n_envs,
        }


@dataclass(frozen=True, kw_only=True)
class CriticLoss(BellmanLoss):
    """(Q(s, a) − y)², where y = r + γ·minᵢ Q̄ᵢ(s', π̄(s') + ε) and ε = clip(N(0, σ), −c, c) (Algorithm 1).

    A bar marks a target network. With Pop-Art the critics give normalised values, and the error is in those units.
    """

    hyperparameters: ClassVar = ("weight", "target_noise", "target_noise_clip", "min_value", "max_value")
    head: str
    target_noise: float = 0.0  # σ
    target_noise_clip: float = 0.0  # c
    min_value: float = -NO_CLIP
    max_value: float = NO_CLIP

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.head}_loss"

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: TowerOutputs) -> Array:
        target_network = outputs.on(window, targets=True)
        mean, std = outputs.value_units()
        noise = clip(ops, self.target_noise * window.columns["noise"], -self.target_noise_clip, self.target_noise_clip)
        actions = clip(ops, ops.tanh(target_network.policy) + noise, -1.0, 1.0)
        critics = [name for name in outputs.network.heads if name.startswith("qf")]
        q_values = [target_network.q_value(name, actions) for name in critics]
        return mean + std * reduce(ops.minimum, q_values)

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        mean, std = outputs.value_units()
        target = clip(ops, (self.target(ops, batch, outputs) - mean) / std, self.min_value, self.max_value)
        error = outputs.head(self.head)[:, 0] - target
        return error * error


@dataclass(frozen=True, kw_only=True)
class ActorLoss(Loss[TowerOutputs]):
    """−Q₁(s, π(s))."""

    name: ClassVar = "policy_loss"
    hyperparameters: ClassVar = ("weight", "min_value", "max_value")
    min_value: float = -NO_CLIP
    max_value: float = NO_CLIP

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        mean, std = outputs.value_units()
        q_value = outputs.q_value("qf1", ops.tanh(outputs.policy))
        return -(mean + std * clip(ops, q_value, self.min_value, self.max_value))


class DeterministicActorCritic(OffPolicy):
    """What TD3 and DDPG share. The first of a subclass's `losses` is a `CriticLoss`."""

    def sample(self, learner: ReplayLearner, count: int) -> tuple[np.ndarray, Sequences]:
        indices, data = super().sample(learner, count)
        return indices, data._replace(window=learner.with_noise(data.window))

    def learn(
        self, learner: ReplayLearner, indices: np.ndarray, data: Sequences, minibatches: np.ndarray
    ) -> dict[str, float]:
        if self.config.normalize_values:
            critic_loss = self.losses(learner)[0]
            assert isinstance(critic_loss, CriticLoss)
            rescale_critics(learner.bound, learner.targets(critic_loss, data)[..., None], data.valid, learner.group)
        return super().learn(learner, indices, data, minibatches)


class _TD3(DeterministicActorCritic):
    config: TD3Config

    def losses(self, learner: ReplayLearner) -> Sequence[Loss]:
        noise = self.config.target_policy_noise
        noise_clip = self.config.target_noise_clip
        return [
            CriticLoss(head="qf1", target_noise=noise, target_noise_clip=noise_clip),
            CriticLoss(head="qf2", target_noise=noise, target_noise_clip=noise_clip),
            ActorLoss(),
        ]

    def step_settings(self, learner: ReplayLearner) -> StepSettings:
        return StepSettings(
            policy_learning_rate=self.config.learning_rate,
            value_learning_rate=self.config.learning_rate,
            tau=self.config.tau,
            target_period=self.config.policy_delay,
            policy_period=self.config.policy_delay,
        )


class TD3(ContinuousRLModel):
    """TD3 (Fujimoto et al. 2018), for a bounded Box of actions. Its policies are in `td3.policies`.

    It explores only by `action_noise` and `random_exploration`.
    """

    policy_base = TD3Policy
    config_class = TD3Config
    positional_settings = (
        "gamma learning_rate buffer_size learning_starts train_freq gradient_steps batch_size tau policy_delay "
        "action_noise target_policy_noise target_noise_clip random_exploration verbose tensorboard_log "
        "_init_setup_model policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
