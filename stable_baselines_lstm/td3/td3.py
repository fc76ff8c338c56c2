"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018). DDPG is this with one critic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._engine import checks
from .._engine.learning import bellman, statistics
from .._engine.learning.bellman import BellmanLoss
from .._engine.learning.learner import Learner
from .._engine.learning.off_policy import OffPolicy, with_noise
from .._engine.learning.target_step import StepSettings
from .._engine.network.towers import TowerOutputs
from .._engine.ops import Array, Ops
from .._models.built_model import Folder
from .._models.conventions import replay_conventions
from .._models.off_policy_model import ActorModel
from .._models.recommendation import Recommendation
from ..common.noise import ActionNoise
from ..common.schedules import Schedulable
from ..losses import Batch, Loss
from ..losses.terms import NO_CLIP, clip
from .policies import TD3Policy

__all__ = ["TD3"]


@dataclass(frozen=True, kw_only=True)
class _CriticLoss(BellmanLoss):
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
class _ActorLoss(Loss[TowerOutputs]):
    """−Q₁(s, π(s))."""

    name: ClassVar = "policy_loss"
    hyperparameters: ClassVar = ("weight", "min_value", "max_value")
    min_value: float = -NO_CLIP
    max_value: float = NO_CLIP

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        mean, std = outputs.value_units()
        q_value = outputs.q_value("qf1", ops.tanh(outputs.policy))
        return -(mean + std * clip(ops, q_value, self.min_value, self.max_value))


@dataclass(frozen=True, kw_only=True)
class _Td3(OffPolicy):
    critic_losses: tuple[_CriticLoss, ...]
    other_losses: tuple[Loss, ...]

    def terms(self) -> Sequence[Loss]:
        return [*self.critic_losses, *self.other_losses]

    def sample(self, learner: Learner, count: int) -> tuple[np.ndarray, Batch]:
        indices, data = super().sample(learner, count)
        return indices, data._replace(window=with_noise(learner, data.window))

    def learn(self, learner: Learner, indices: np.ndarray, data: Batch, minibatches: np.ndarray) -> dict[str, float]:
        if learner.bound.network.architecture.normalize_values:
            targets = learner.each_step(bellman.targets, self.critic_losses[0], data)
            statistics.rescale_critics(learner.bound, targets[..., None], data.valid, learner.group)
        return super().learn(learner, indices, data, minibatches)


class _Deterministic(ActorModel):
    _has_popart: ClassVar = True

    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = True,
        **options: Any,
    ) -> tuple[Any, np.ndarray | None]:
        """Deterministic by default; otherwise with `action_noise`."""
        actions, state = super().predict(observation, state, mask, True, **options)
        if deterministic or (noise := self._action_noise()) is None:
            return actions, state
        distribution = self._bound.network.distribution
        rows = np.array([row + np.ravel(noise()) for row in distribution.from_space(actions)])
        return distribution.to_space(rows.clip(-1, 1)).astype(actions.dtype).reshape(actions.shape), state


@dataclass(eq=False, repr=False)
class TD3(_Deterministic):
    """TD3, for a bounded Box of actions, in one process or on all ranks of an MPI job.

    Arguments that are not listed here are `SAC`'s. It explores only by `action_noise` and `random_exploration`.

    Args:
        policy: A class of `td3.policies`, or its name.
        policy_delay: The number of gradient steps between two updates of the actor and the target networks.
        target_policy_noise: The standard deviation of the noise that smooths the target policy.
        target_noise_clip: The limit of that noise.
        normalize_values: Normalise the critics' targets by their running statistics, with Pop-Art.
    """

    _name: ClassVar = "TD3"
    _policy_base: ClassVar = TD3Policy
    _conventions: ClassVar = replay_conventions(4)

    gamma: float = 0.99
    learning_rate: Schedulable = 3e-4
    buffer_size: int = 50_000
    learning_starts: int = 100
    train_freq: int = 100
    gradient_steps: int = 100
    batch_size: int = 128
    tau: float = 0.005
    policy_delay: int = 2
    action_noise: ActionNoise | float | None = None
    target_policy_noise: float = 0.2
    target_noise_clip: float = 0.5
    random_exploration: float = 0.0
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = None

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        return {
            "learning_rate": 1e-3,
            "learning_starts": 1000,
            "tau": 0.02,
            "action_noise": 0.15,
            "train_freq": 2,
            "gradient_steps": environments,
        }

    def _algorithm(self, remaining: float) -> _Td3:
        learning_rate = self._scheduled("learning_rate", remaining)
        policy_delay = self._count("policy_delay")
        step_settings = StepSettings(
            policy_learning_rate=learning_rate,
            value_learning_rate=learning_rate,
            tau=checks.number("tau", self.tau, 0, 1),
            target_period=policy_delay,
            policy_period=policy_delay,
        )
        noise = checks.number("target_policy_noise", self.target_policy_noise)
        noise_clip = checks.number("target_noise_clip", self.target_noise_clip)
        return _Td3(
            **self._off_policy_arguments(step_settings, self._count("gradient_steps", least=0)),
            critic_losses=(
                _CriticLoss(head="qf1", target_noise=noise, target_noise_clip=noise_clip),
                _CriticLoss(head="qf2", target_noise=noise, target_noise_clip=noise_clip),
            ),
            other_losses=(_ActorLoss(),),
        )
