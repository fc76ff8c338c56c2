"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and prioritised (Schaul et al. 2016)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from .._engine.aliases import Arguments, GivenArguments, Observation
from ..algorithms import (
    Network,
    OffPolicy,
    OffPolicyConfig,
    OffPolicyRLModel,
    ParameterNoise,
    Recommendation,
    ReplayLearner,
    Sequences,
    StepSettings,
)
from ..common._conventions import replay_conventions
from ..common.buffers import PrioritizedReplayBuffer, ReplayBuffer
from ..common.policies import ActorCriticPolicy, Probabilities
from ..common.schedules import LinearSchedule, PolynomialDecay
from ..losses import Array, Batch, BellmanLoss, Ops, TowerOutputs, clip
from ..settings import LEARNING_RATES, Count, CountOrZero, Fraction, LogRange, NonNegative, Positive, Schedule, setting
from .policies import DQNPolicy

__all__ = ["DQN"]

_MAX_GRAD_NORM = 10.0  # of each array
_SHARE_OF_LARGEST_ERROR = 0.9  # in a sequence's priority; the rest is the mean (Kapturowski et al. 2019)


class DQNConfig(OffPolicyConfig):
    learning_rate: NonNegative | Schedule = setting(5e-4, "Adam's learning rate.", search=LEARNING_RATES)
    train_freq: Count = setting(1, "The number of steps that each environment takes between two gradient steps.")
    batch_size: Count = 32
    learning_starts: CountOrZero = 1000
    target_network_update_freq: Count = setting(
        500, "The number of steps between two updates of the target network.", search=[100, 500, 2000]
    )
    double_q: bool = setting(True, "Choose the next action by the online network, and value it by the target network.")
    exploration_initial_eps: Fraction = setting(1.0, "The first value of ε, the probability of a random action.")
    exploration_final_eps: Fraction = setting(0.02, "The last value of ε.", search=LogRange(0.005, 0.2))
    exploration_fraction: NonNegative = setting(
        0.1, "The share of training over which ε falls.", search=LogRange(0.02, 0.5)
    )
    param_noise: bool = setting(
        False,
        "Explore by noise on the weights, scaled to change about as many actions as ε would.",
        differs_by_rank=True,
    )
    prioritized_replay: bool = setting(False, "Sample a step in proportion to a power of its TD error.")
    prioritized_replay_alpha: NonNegative = setting(0.6, "That power, α.")
    prioritized_replay_beta0: Fraction = setting(0.4, "The first exponent β of the importance weights. It rises to 1.")
    prioritized_replay_beta_iters: Positive | None = setting(
        None, "The number of steps over which β rises; by default all."
    )
    prioritized_replay_eps: Positive = setting(1e-6, "What is added to each TD error, so that no priority is zero.")

    def epsilon(self, total_timesteps: float) -> LinearSchedule:
        steps = max(1, int(self.exploration_fraction * total_timesteps))
        return LinearSchedule(steps, self.exploration_final_eps, self.exploration_initial_eps)

    def make_algorithm(self) -> "_DeepQLearning":
        return _PrioritizedDeepQLearning(self) if self.prioritized_replay else _DeepQLearning(self)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return super().recommended(advice, n_envs, given) | {
            "learning_rate": PolynomialDecay(1e-3),
            "train_freq": max(1, 4 // n_envs),
            "target_network_update_freq": 500,
            "exploration_fraction": 0.2,
        }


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


class _DeepQLearning(OffPolicy):
    config: DQNConfig

    def random_action_probability(self, steps: np.ndarray, total_timesteps: float) -> np.ndarray:
        if self.config.param_noise:
            return np.zeros(len(steps))
        epsilon = self.config.epsilon(total_timesteps)
        return np.interp(steps, [0, epsilon.schedule_timesteps], [epsilon.initial_p, epsilon.final_p])

    def parameter_noise(self, network: Network, steps: int, total_timesteps: float) -> ParameterNoise | None:
        """The distance is the KL of an ε-greedy policy from the greedy one (Plappert et al. 2018, appendix C)."""
        if not self.config.param_noise:
            return None
        epsilon = self.config.epsilon(total_timesteps).value(steps)
        distance = -math.log(1 - epsilon + epsilon / network.distribution.head_size)
        return ParameterNoise(initial_stddev=0.01, distance=distance, factor=1.01 ** min(self.n_steps, 16))

    def losses(self, learner: ReplayLearner) -> Sequence[_HuberLoss]:
        return [_HuberLoss(double_q=self.config.double_q)]

    def step_settings(self, learner: ReplayLearner) -> StepSettings:
        config = self.config
        steps_per_update = config.train_freq * learner.environments * learner.group.size
        return StepSettings(
            policy_learning_rate=config.learning_rate,
            value_learning_rate=config.learning_rate,
            tau=1.0,
            target_period=max(1, round(config.target_network_update_freq / steps_per_update)),
            max_grad_norm=_MAX_GRAD_NORM,
        )

    def update(self, learner: ReplayLearner, gradient_steps: int) -> dict[str, float]:
        learner.replay.prioritize(self.config.prioritized_replay)
        epsilon = self.config.epsilon(learner.total_timesteps).value(learner.state.num_timesteps)
        return super().update(learner, gradient_steps) | {"% time spent exploring": int(100 * epsilon)}


class _PrioritizedDeepQLearning(_DeepQLearning):
    """Samples in proportion to (|TD error| + ε)^α, with importance weights to the power β."""

    def sample(self, learner: ReplayLearner, count: int) -> tuple[np.ndarray, Sequences]:
        config = self.config
        beta_steps = config.prioritized_replay_beta_iters or max(learner.total_timesteps, 1)
        progress = min(1, learner.state.num_timesteps / beta_steps)
        beta = config.prioritized_replay_beta0 + (1 - config.prioritized_replay_beta0) * progress
        assert learner.replay.priorities is not None
        indices, weights = learner.replay.priorities.draw(learner.rng.random(count), beta)
        data = learner.sequences_at(indices)
        importance = np.broadcast_to(weights, data.valid.shape)
        return indices, data._replace(columns=data.columns | {"importance": importance})

    def learn(
        self, learner: ReplayLearner, indices: np.ndarray, data: Sequences, minibatches: np.ndarray
    ) -> dict[str, float]:
        config = self.config
        (loss,) = self.losses(learner)
        errors = np.abs(learner.td_errors(loss, data), dtype=np.float64)  # [L, B]
        metrics = super().learn(learner, indices, data, minibatches)  # raises if the errors are not finite
        mean = errors.sum(0) / np.maximum(data.valid.sum(0), 1)
        by_sequence = mean + _SHARE_OF_LARGEST_ERROR * (errors.max(0) - mean)
        used = minibatches.ravel()
        priorities = (by_sequence[used] + config.prioritized_replay_eps) ** config.prioritized_replay_alpha
        learner.replay.set_priorities(indices[used], priorities)
        return metrics


class DQN(OffPolicyRLModel):
    """Deep Q-learning (Mnih et al. 2015), for a Discrete action space. Its policies are in `deepq.policies`."""

    policy_base = DQNPolicy
    config_class = DQNConfig
    positional_settings = (
        "gamma learning_rate buffer_size exploration_fraction exploration_final_eps exploration_initial_eps "
        "train_freq batch_size double_q learning_starts target_network_update_freq prioritized_replay "
        "prioritized_replay_alpha prioritized_replay_beta0 prioritized_replay_beta_iters prioritized_replay_eps "
        "param_noise n_cpu_tf_sess verbose tensorboard_log _init_setup_model policy_kwargs full_tensorboard_log seed"
    )
    _conventions: ClassVar = replay_conventions(log_interval=100, renamed={"total timesteps": "steps"})

    @property
    def exploration(self) -> LinearSchedule:
        """ε by the number of steps, in the latest call of `learn`."""
        return cast(DQNConfig, self._trainer.config).checked.epsilon(self._trainer.total_timesteps)

    @property
    def step_model(self) -> "_QModel":
        """Upstream's face of the policy: its `step` gives actions, Q for each action, and the state."""
        return _QModel(self.policy_pi)

    def _replay_buffer(self) -> ReplayBuffer:
        if not self.prioritized_replay:
            return super()._replay_buffer()
        replay = self._trainer.current_replay()
        replay.prioritize(True)
        buffer = PrioritizedReplayBuffer._of(replay, self._trainer.bound.network)
        buffer._alpha = self.prioritized_replay_alpha
        return buffer


@dataclass(frozen=True)
class _QModel:
    _policy: ActorCriticPolicy

    def step(
        self,
        obs: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        decision = self._policy._decide(obs, state, mask, None, not deterministic, None)
        actions = self._policy.bound_network.network.distribution.to_space(decision.actions)
        return actions, decision.head, decision.state if self._policy.recurrent else None

    def proba_step(
        self, obs: Observation, state: np.ndarray | None = None, mask: ArrayLike | None = None
    ) -> Probabilities:
        return self._policy.proba_step(obs, state, mask)
