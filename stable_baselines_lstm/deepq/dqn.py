"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and prioritised (Schaul et al. 2016)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._engine import checks
from .._engine.learning import bellman
from .._engine.learning.bellman import BellmanLoss
from .._engine.learning.learner import Learner
from .._engine.learning.off_policy import OffPolicy, ParameterNoise
from .._engine.learning.target_step import StepSettings
from .._engine.network.towers import TowerOutputs
from .._engine.ops import Array, Ops
from .._models.built_model import Folder
from .._models.conventions import replay_conventions
from .._models.off_policy_model import OffPolicyModel
from .._models.recommendation import Recommendation
from ..common.buffers import PrioritizedReplayBuffer, ReplayBuffer
from ..common.schedules import LinearSchedule, PolynomialDecay, Schedulable
from ..losses import Batch, Loss
from ..losses.terms import clip
from .policies import DQNPolicy

__all__ = ["DQN"]

_MAX_GRAD_NORM = 10.0  # of each array
_SHARE_OF_LARGEST_ERROR = 0.9  # in a sequence's priority; the rest is the mean (Kapturowski et al. 2019)


@dataclass(frozen=True)
class _HuberLoss(BellmanLoss):
    """Huber(Q(s, a) − (r + γ·Q̄(s', a*))), where Q̄ is the target network.

    a* is the best legal action in s': by Q with `double_q`, and otherwise by Q̄.
    """

    name: ClassVar = "loss"
    double_q: bool = True

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: TowerOutputs) -> Array:
        target_q_values = outputs.on(window, targets=True).policy
        q_values = outputs.on(window, targets=False).policy if self.double_q else target_q_values
        return _value_of(ops, target_q_values, ops.argmax(q_values))

    def error(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        error = _value_of(ops, outputs.policy, batch.actions[:, 0]) - self.target(ops, batch, outputs)
        return ops.where(batch.valid, error, 0.0)

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        error = self.error(ops, batch, outputs)
        clipped = clip(ops, error, -1.0, 1.0)
        return clipped * (error - 0.5 * clipped) * batch.columns.get("importance", 1.0)


def _value_of(ops: Ops, q_values: Array, actions: Array) -> Array:
    return ops.total(q_values * ops.one_hot(actions, q_values.shape[1]))


@dataclass(frozen=True, kw_only=True)
class _Dqn(OffPolicy):
    is_prioritized: ClassVar[bool] = False
    double_q: bool
    epsilon: float

    def terms(self) -> Sequence[Loss]:
        return [_HuberLoss(double_q=self.double_q)]

    def update(self, learner: Learner, gradient_steps: int) -> dict[str, float]:
        self.replay.prioritize(self.is_prioritized)
        return super().update(learner, gradient_steps) | {"% time spent exploring": int(100 * self.epsilon)}


@dataclass(frozen=True, kw_only=True)
class _PrioritizedDqn(_Dqn):
    """Samples in proportion to (|TD error| + priority_epsilon)^α, with importance weights to the power β."""

    is_prioritized: ClassVar = True
    alpha: float
    beta: float
    priority_epsilon: float

    def sample(self, learner: Learner, count: int) -> tuple[np.ndarray, Batch]:
        assert self.replay.priorities is not None
        indices, weights = self.replay.priorities.draw(learner.rng.random(count), self.beta)
        data = self.sampler.at(self.replay, learner.bound.transform, learner.rng, indices)
        importance = np.broadcast_to(weights, data.valid.shape)
        return indices, data._replace(columns=data.columns | {"importance": importance})

    def learn(self, learner: Learner, indices: np.ndarray, data: Batch, minibatches: np.ndarray) -> dict[str, float]:
        (loss,) = self.terms()
        errors = np.abs(learner.each_step(bellman.errors, loss, data), dtype=np.float64)  # [L, B]
        metrics = super().learn(learner, indices, data, minibatches)  # raises if the errors are not finite
        mean = errors.sum(0) / np.maximum(data.valid.sum(0), 1)
        priorities = mean + _SHARE_OF_LARGEST_ERROR * (errors.max(0) - mean)
        used = minibatches.ravel()
        self.replay.set_priorities(indices[used], (priorities[used] + self.priority_epsilon) ** self.alpha)
        return metrics


@dataclass(eq=False, repr=False)
class DQN(OffPolicyModel):
    """Deep Q-learning, for a Discrete action space, in one process or on all ranks of an MPI job.

    Args:
        policy: A class of `deepq.policies`, or its name.
        learning_rate: Adam's learning rate, or a function of the remaining share of training.
        buffer_size: The number of observations in each rank's replay buffer.
        exploration_fraction: The share of training over which ε, the probability of a random action, falls.
        train_freq: The number of steps that each environment takes between two gradient steps.
        batch_size: The number of steps in each rank's batch; with memory, the number of sequences.
        learning_starts: The number of steps before the first gradient step.
        target_network_update_freq: The number of steps between two updates of the target network.
        prioritized_replay_alpha: The exponent α that turns a step's TD error into its priority.
        prioritized_replay_beta0: The initial exponent β of the importance weights. It rises to 1.
        prioritized_replay_beta_iters: The number of steps over which β rises; by default all.
        prioritized_replay_eps: What is added to each TD error, so that no priority is zero.
        param_noise: Explore by noise on the weights, scaled to change about as many actions as ε would.
    """

    _name: ClassVar = "DQN"
    _policy_base: ClassVar = DQNPolicy
    _conventions: ClassVar = replay_conventions(100, total_timesteps="steps")

    gamma: float = 0.99
    learning_rate: Schedulable = 5e-4
    buffer_size: int = 50_000
    exploration_fraction: float = 0.1
    exploration_final_eps: float = 0.02
    exploration_initial_eps: float = 1.0
    train_freq: int = 1
    batch_size: int = 32
    double_q: bool = True
    learning_starts: int = 1000
    target_network_update_freq: int = 500
    prioritized_replay: bool = False
    prioritized_replay_alpha: float = 0.6
    prioritized_replay_beta0: float = 0.4
    prioritized_replay_beta_iters: int | None = None
    prioritized_replay_eps: float = 1e-6
    param_noise: bool = False
    n_cpu_tf_sess: int | None = None
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None

    @property
    def exploration(self) -> LinearSchedule:
        """ε by the number of steps, in the latest call of `learn`."""
        steps = checks.number("exploration_fraction", self.exploration_fraction) * self._total_timesteps
        final = checks.number("exploration_final_eps", self.exploration_final_eps, 0, 1)
        initial = checks.number("exploration_initial_eps", self.exploration_initial_eps, 0, 1)
        return LinearSchedule(max(1, int(steps)), final, initial)

    @property
    def step_model(self) -> "_QModel":
        """Upstream's face of the policy: its `step` gives actions, Q for each action, and the state."""
        return _QModel(self._policy)

    def _public_replay_buffer(self) -> ReplayBuffer:
        if not self.prioritized_replay:
            return super()._public_replay_buffer()
        self._replay().prioritize(True)
        buffer = PrioritizedReplayBuffer._of(self._replay(), self._bound.network)
        buffer._alpha = self.prioritized_replay_alpha
        return buffer

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        return {
            "learning_rate": PolynomialDecay(1e-3),
            "train_freq": max(1, 4 // environments),
            "target_network_update_freq": 500,
            "exploration_fraction": 0.2,
        }

    def _algorithm(self, remaining: float) -> _Dqn:
        steps_per_update = self._count("train_freq") * self.n_envs * self._ranks
        learning_rate = self._scheduled("learning_rate", remaining)
        step_settings = StepSettings(
            policy_learning_rate=learning_rate,
            value_learning_rate=learning_rate,
            tau=1.0,
            target_period=max(1, round(self._count("target_network_update_freq") / steps_per_update)),
            max_grad_norm=_MAX_GRAD_NORM,
        )
        shared = self._off_policy_arguments(step_settings, gradient_steps=1)
        shared["double_q"] = checks.flag("double_q", self.double_q)
        shared["epsilon"] = self.exploration.value(self.num_timesteps)
        if not checks.flag("prioritized_replay", self.prioritized_replay):
            return _Dqn(**shared)
        beta0 = checks.number("prioritized_replay_beta0", self.prioritized_replay_beta0, 0, 1)
        beta_steps = self._positive_or_none("prioritized_replay_beta_iters") or max(self._total_timesteps, 1)
        return _PrioritizedDqn(
            **shared,
            alpha=checks.number("prioritized_replay_alpha", self.prioritized_replay_alpha),
            beta=beta0 + (1 - beta0) * min(1, self.num_timesteps / beta_steps),
            priority_epsilon=checks.number("prioritized_replay_eps", self.prioritized_replay_eps, above=True),
        )

    def _random_action_probability(self, steps: np.ndarray) -> np.ndarray:
        schedule = self.exploration
        if self.param_noise:
            return np.zeros(len(steps))
        return np.interp(steps, [0, schedule.schedule_timesteps], [schedule.initial_p, schedule.final_p])

    def _parameter_noise(self) -> ParameterNoise | None:
        """The distance is the KL of an ε-greedy policy from the greedy one (Plappert et al. 2018, appendix C)."""
        if not checks.flag("param_noise", self.param_noise):
            return None
        epsilon = self.exploration.value(self.num_timesteps)
        actions = getattr(self.action_space, "n", 2)
        return ParameterNoise(0.01, -math.log(1 - epsilon + epsilon / actions), 1.01 ** min(self._horizon, 16))

    def _public_name(self, name: str) -> str:
        return "deepq/" + name.replace("target/", "target_q_func/model/", name.startswith("target/"))


@dataclass(frozen=True)
class _QModel:
    _policy: Any

    def step(
        self, obs: Any, state: np.ndarray | None = None, mask: ArrayLike | None = None, deterministic: bool = True
    ) -> tuple[Any, ...]:
        decision = self._policy._decide(obs, state, mask, None, not deterministic, None)
        actions = self._policy.bound_network.network.distribution.to_space(decision.actions)
        return actions, decision.head, decision.state if self._policy.recurrent else None

    def proba_step(self, obs: Any, state: np.ndarray | None = None, mask: ArrayLike | None = None) -> np.ndarray:
        return self._policy.proba_step(obs, state, mask)
