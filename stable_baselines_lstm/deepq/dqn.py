"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and prioritised (Schaul et al. 2016)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._engine import checks
from .._engine.learning import bellman
from .._engine.learning.bellman import Bellman
from .._engine.learning.learner import Learner
from .._engine.learning.off_policy import OffPolicy, ParameterNoise
from .._engine.learning.target_step import StepSettings
from .._engine.numpy_ops import Array, Ops
from .._engine.training.built_model import Folder
from .._engine.training.off_policy_model import OffPolicyModel, replay_conventions
from .._engine.training.recommendation import Recommendation
from ..common.buffers import PrioritizedReplayBuffer, ReplayBuffer
from ..common.schedules import LinearSchedule, PolynomialDecay, Schedulable
from ..losses import Batch
from ..losses.terms import clip
from .policies import DQNPolicy

__all__ = ["DQN"]

_MAX_GRAD_NORM = 10.0  # of each array
_SHARE_OF_LARGEST_ERROR = 0.9  # in a sequence's priority; the rest is the mean (Kapturowski et al. 2019)


@dataclass(frozen=True)
class _Huber(Bellman):
    """Of Q(s, a) - target. The next action is the best legal one: by the weights if `double`, else by the targets."""

    name: ClassVar = "loss"
    double: bool = True

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: Any) -> Array:
        values = outputs.on(window, targets=True).policy
        return _picked(ops, values, ops.argmax(outputs.on(window, targets=False).policy if self.double else values))

    def error(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        error = _picked(ops, outputs.policy, batch.actions[:, 0]) - self.target(ops, batch, outputs)
        return ops.where(batch.valid, error, 0.0)

    def per_step(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        error = self.error(ops, batch, outputs)
        near = clip(ops, error, -1.0, 1.0)
        return near * (error - 0.5 * near) * batch.columns.get("importance", 1.0)


def _picked(ops: Ops, values: Array, actions: Array) -> Array:
    return ops.total(values * ops.one_hot(actions, values.shape[1]))


@dataclass(frozen=True, kw_only=True)
class _Dqn(OffPolicy):
    double: bool
    epsilon: float

    def terms(self) -> Sequence[Any]:
        return [_Huber(double=self.double)]

    def update(self, learner: Learner, gradient_steps: int) -> dict[str, float]:
        self.replay.prioritize(isinstance(self, _PrioritizedDqn))
        return super().update(learner, gradient_steps) | {"% time spent exploring": int(100 * self.epsilon)}


@dataclass(frozen=True, kw_only=True)
class _PrioritizedDqn(_Dqn):
    alpha: float
    beta: float
    floor: float

    def draw(self, learner: Learner, count: int) -> tuple[np.ndarray, Batch]:
        indices, weights = self.replay.priorities.draw(learner.rng.random(count), self.beta)  # type: ignore[union-attr]
        data = self.sampler.at(self.replay, learner.bound.transform, learner.rng, indices)
        return indices, data._replace(columns=data.columns | {"importance": np.broadcast_to(weights, data.valid.shape)})

    def learn(self, learner: Learner, indices: np.ndarray, data: Batch, minibatches: Any) -> dict[str, float]:
        errors = np.abs(learner.each_step(bellman.errors, self.terms()[0], data), dtype=np.float64)
        row = super().learn(learner, indices, data, minibatches)  # which stops here if they are not finite
        mean = errors.sum(0) / np.maximum(data.valid.sum(0), 1)
        used = minibatches.ravel()
        sizes = mean + _SHARE_OF_LARGEST_ERROR * (errors.max(0) - mean)
        self.replay.set_priorities(indices[used], (sizes[used] + self.floor) ** self.alpha)
        return row


@dataclass(eq=False, repr=False)
class DQN(OffPolicyModel):
    """Deep Q-learning, for a Discrete action space, in one process or on all ranks of an MPI job.

    Args:
        policy: A class of `deepq.policies`, or its name.
        learning_rate: Adam's step size, or a function of the remaining share of training.
        buffer_size: Observations that each rank keeps.
        exploration_fraction: The share of training over which ε, the chance of a random action, falls.
        train_freq: Steps of each environment for one gradient step.
        batch_size: Each rank's steps in a minibatch; with memory, sequences.
        learning_starts: Steps before the first gradient step.
        target_network_update_freq: Steps between two copies of the weights into the targets.
        prioritized_replay_alpha: The power of a step's error in its chance to be drawn.
        prioritized_replay_beta0: The share of that bias which weights undo at first. It rises to 1.
        prioritized_replay_beta_iters: Over this many steps; by default all.
        prioritized_replay_eps: Added to each error.
        param_noise: In place of ε, explore by noise on the weights that changes about as many actions.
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
        ends = (
            checks.number(name, getattr(self, name), 0, 1)
            for name in ("exploration_final_eps", "exploration_initial_eps")
        )
        return LinearSchedule(max(1, int(steps)), *ends)

    @property
    def step_model(self) -> "_QModel":
        """Upstream's face of the policy: its `step` gives actions, Q for each action, and the state."""
        return _QModel(self._policy)

    def _face_of_buffer(self) -> ReplayBuffer:
        if not self.prioritized_replay:
            return super()._face_of_buffer()
        self._replay().prioritize(True)
        buffer = PrioritizedReplayBuffer._of(self._replay(), self._bound.network)
        buffer._alpha = self.prioritized_replay_alpha
        return buffer

    @classmethod
    def _translated(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        pace = {"learning_rate": PolynomialDecay(1e-3), "train_freq": max(1, 4 // environments)}
        return pace | {"target_network_update_freq": 500, "exploration_fraction": 0.2}

    def _algorithm(self, remaining: float) -> _Dqn:
        stride = self._count("train_freq") * self.n_envs * self._ranks
        period = max(1, round(self._count("target_network_update_freq") / stride))
        stepsize = self._scheduled("learning_rate", remaining)
        shared = self._shared(StepSettings(stepsize, stepsize, 1.0, period, max_grad_norm=_MAX_GRAD_NORM), 1)
        shared |= {
            "double": checks.flag("double_q", self.double_q),
            "epsilon": self.exploration.value(self.num_timesteps),
        }
        if not checks.flag("prioritized_replay", self.prioritized_replay):
            return _Dqn(**shared)
        first = checks.number("prioritized_replay_beta0", self.prioritized_replay_beta0, 0, 1)
        steps = self._positive_or_none("prioritized_replay_beta_iters") or max(self._total_timesteps, 1)
        return _PrioritizedDqn(
            **shared,
            alpha=checks.number("prioritized_replay_alpha", self.prioritized_replay_alpha),
            beta=first + (1 - first) * min(1, self.num_timesteps / steps),
            floor=checks.number("prioritized_replay_eps", self.prioritized_replay_eps, above=True),
        )

    def _chances(self, steps: np.ndarray) -> np.ndarray:
        falling = self.exploration
        return np.interp(steps, [0, falling.schedule_timesteps], [falling.initial_p, falling.final_p]) * (
            not self.param_noise
        )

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

    def step(self, obs: Any, state: Any = None, mask: Any = None, deterministic: bool = True) -> tuple[Any, ...]:
        decision = self._policy._decide(obs, state, mask, None, not deterministic, None)
        actions = self._policy.bound_network.network.distribution.to_space(decision.actions)
        return actions, decision.head, decision.state if self._policy.recurrent else None

    def proba_step(self, obs: Any, state: Any = None, mask: Any = None) -> np.ndarray:
        return self._policy.proba_step(obs, state, mask)
