"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018). DDPG is this with one critic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from .._engine import checks
from .._engine.learning import bellman, statistics
from .._engine.learning.bellman import Bellman
from .._engine.learning.learner import Learner
from .._engine.learning.off_policy import OffPolicy, with_noise
from .._engine.learning.target_step import StepSettings
from .._engine.numpy_ops import Array, Ops
from .._engine.training.built_model import Folder
from .._engine.training.off_policy_model import ActorModel, replay_conventions
from .._engine.training.recommendation import Recommendation
from ..common.noise import ActionNoise
from ..common.schedules import Schedulable
from ..losses import Batch, Loss
from ..losses.terms import NO_CLIP, clip
from .policies import TD3Policy

__all__ = ["TD3"]


def _critics(outputs: Any) -> list[str]:
    return [name for name in outputs.network.heads if name.startswith("qf")]


@dataclass(frozen=True)
class _Critic(Bellman):
    """(Q(s, a) - target)², in the critics' units. The target is the lowest slow critic's, of a blurred slow action."""

    hyperparameters: ClassVar = ("weight", "blur", "target_noise_clip", "lowest", "highest")
    head: str = "qf1"
    target_noise: float = 0.0
    target_noise_clip: float = 0.0
    lowest: float = -NO_CLIP
    highest: float = NO_CLIP

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.head}_loss"

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: Any) -> Array:
        target_network = outputs.on(window, targets=True)
        (mean, deviation) = outputs.value_units()
        target_noise = clip(
            ops, self.target_noise * window.columns["noise"], -self.target_noise_clip, self.target_noise_clip
        )
        actions = clip(ops, ops.tanh(target_network.policy) + target_noise, -1.0, 1.0)
        return mean + deviation * reduce(
            ops.minimum, [target_network.q_value(name, actions) for name in _critics(outputs)]
        )

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        mean, deviation = outputs.value_units()
        target = clip(ops, (self.target(ops, batch, outputs) - mean) / deviation, self.lowest, self.highest)
        error = outputs.head(self.head)[:, 0] - target
        return error * error


@dataclass(frozen=True)
class _Actor(Loss):
    """-Q₁(s, π(s))."""

    name: ClassVar = "policy_loss"
    hyperparameters: ClassVar = ("weight", "lowest", "highest")
    lowest: float = -NO_CLIP
    highest: float = NO_CLIP

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        mean, deviation = outputs.value_units()
        return -(
            mean + deviation * clip(ops, outputs.q_value("qf1", ops.tanh(outputs.policy)), self.lowest, self.highest)
        )


@dataclass(frozen=True, kw_only=True)
class _Td3(OffPolicy):
    losses: tuple[Any, ...]  # a critic's comes first

    def terms(self) -> Sequence[Loss]:
        return self.losses

    def draw(self, learner: Learner, count: int) -> tuple[np.ndarray, Batch]:
        indices, data = super().draw(learner, count)
        return indices, data._replace(window=with_noise(learner, data.window))

    def learn(self, learner: Learner, indices: np.ndarray, data: Batch, minibatches: Any) -> dict[str, float]:
        if learner.bound.network.architecture.normalize_values:
            targets = learner.each_step(bellman.targets, self.losses[0], data)
            statistics.rescale_critics(learner.bound, targets[..., None], data.valid, learner.group)
        return super().learn(learner, indices, data, minibatches)


class _Deterministic(ActorModel):
    _has_popart: ClassVar = True

    def predict(
        self, observation: Any, state: Any = None, mask: Any = None, deterministic: bool = True, **options: Any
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
        policy_delay: The actor and the targets move on one gradient step in this many.
        target_policy_noise: The deviation of the blur on a target's action.
        target_noise_clip: Its bound.
        normalize_values: Learn values in units of the targets' running deviation, by Pop-Art.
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
    def _translated(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        return {
            "learning_rate": 1e-3,
            "learning_starts": 1000,
            "tau": 0.02,
            "action_noise": 0.15,
            "train_freq": 2,
            "gradient_steps": environments,
        }

    def _algorithm(self, remaining: float) -> _Td3:
        stepsize = self._scheduled("learning_rate", remaining)
        delay = self._count("policy_delay")
        step_settings = StepSettings(stepsize, stepsize, checks.number("tau", self.tau, 0, 1), delay, delay)
        target_noise = [
            checks.number(name, getattr(self, name)) for name in ("target_policy_noise", "target_noise_clip")
        ]
        losses = (_Critic(1.0, "qf1", *target_noise), _Critic(1.0, "qf2", *target_noise), _Actor())
        return _Td3(**self._shared(step_settings, self._count("gradient_steps", least=0)), losses=losses)
