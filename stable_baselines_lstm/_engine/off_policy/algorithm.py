"""What off-policy algorithms share: store each rollout in the replay buffer, then take gradient steps on samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...losses.base import Loss
from ..learning import statistics
from ..learning.algorithm import Algorithm, count_observations_now
from ..network.definition import Network
from ..replay.states import refresh_states
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences
from .config import ContinuousConfig, OffPolicyConfig
from .learner import ReplayLearner
from .parameter_noise import ParameterNoise
from .target_step import StepSettings

# Minibatches are drawn together, so that a lone rank takes all their steps in one call.
_MAX_STEPS_AT_ONCE = 64
_MAX_BYTES_AT_ONCE = 2**23
_LARGEST_NORMALIZED_REWARD = 10.0
_NEW_SHARE = 0.1  # of the buffer, between two refreshes of its memory states
_FEWEST_NEW_STEPS = 1000


@dataclass(frozen=True, kw_only=True, init=False)
class OffPolicy(Algorithm[ReplayLearner, int]):
    """The base of off-policy algorithms. A subclass defines `losses` and `step_settings`.

    Each rank has a replay buffer of its own, and samples `batch_size` sequences from it for each gradient step.

    Args:
        config: The settings of this iteration, with a value in place of each schedule.
    """

    config: OffPolicyConfig

    def __init__(self, config: OffPolicyConfig) -> None:
        vars(self).update(config=config, n_steps=config.horizon)

    def losses(self, learner: ReplayLearner) -> Sequence[Loss]:
        """The terms whose sum each gradient step lowers."""
        raise NotImplementedError(f"{type(self).__name__} must define losses(learner)")

    def step_settings(self, learner: ReplayLearner) -> StepSettings:
        """The learning rates, and how the target network follows."""
        raise NotImplementedError(f"{type(self).__name__} must define step_settings(learner)")

    def sample(self, learner: ReplayLearner, count: int) -> tuple[np.ndarray, Sequences]:
        """The buffer indices [count] at which random sequences start, and those sequences [L, count]."""
        indices = learner.replay.draw(learner.rng, count)
        return indices, learner.sequences_at(indices)

    def learn(
        self, learner: ReplayLearner, indices: np.ndarray, data: Sequences, minibatches: np.ndarray
    ) -> dict[str, float]:
        """One gradient step for each row of `minibatches`, which lists sequences of `data`. Returns the mean losses."""
        settings = self.step_settings(learner)._replace(memory_learning_rate_scale=self.config.memory_stepsize)
        return learner.descend_with_targets(self.losses(learner), data, settings, list(minibatches)).terms

    def random_action_probability(self, steps: np.ndarray, total_timesteps: float) -> np.ndarray:
        """The probability of a random action after each of these numbers of steps. It is 1 until learning starts."""
        later = self.config.random_exploration if isinstance(self.config, ContinuousConfig) else 0.0
        return np.where(steps < self.config.learning_starts, 1.0, later)

    def parameter_noise(self, network: Network, steps: int, total_timesteps: float) -> ParameterNoise | None:
        """The noise on the policy's weights after this many steps, if there is any."""
        return None

    def initialize(self, weights: Mapping[str, np.ndarray]) -> None:
        """Set, in place, any of a new network's weights that start from a setting."""

    def prepare_for_data(self, weights: Mapping[str, np.ndarray]) -> None:
        """Set, in place, any weights that would make a policy which is learned from data explore wildly."""

    def uses(self, parameter: str) -> bool:
        """False for a parameter that it never reads, which `get_parameters` then leaves out."""
        return True

    def prepare(self, learner: ReplayLearner, segment: Segment) -> int:
        """Store the rollout. Returns the number of gradient steps that are now due."""
        if self.config.refresh_states and _is_refresh_due(learner):
            refresh_states(learner.replay, learner.bound)
        learner.replay.add(segment.raw or segment)
        learner.guard.judge(learner, segment)
        if not learner.bound.transform.has_learned or statistics.observations_are_unseeded(learner.bound):
            count_observations_now(learner, segment)
        return self._steps_due(learner, segment)

    def update(self, learner: ReplayLearner, gradient_steps: int) -> dict[str, float]:
        """Take that many gradient steps, each on a new sample. Returns values for the log."""
        at_once = self._steps_at_once(learner)
        minibatches = np.arange(at_once * self.config.batch_size).reshape(at_once, -1)
        losses = {}
        for done in range(0, gradient_steps, at_once):
            indices, data = self.sample(learner, minibatches.size)
            if self.config.normalize_rewards:
                data = _with_normalized_rewards(learner, data)
            data = learner.held(learner.guard.labelled(learner, data))
            losses = self.learn(learner, indices, data, minibatches[: gradient_steps - done])
        updates = learner.state.buffer("updates", (), dtype=np.int64)
        updates[...] += gradient_steps
        return losses | {"n_updates": int(updates), "current_lr": self.step_settings(learner).policy_learning_rate}

    def conclude(self, learner: ReplayLearner, segment: Segment, gradient_steps: int) -> None:
        """Count the observations into the statistics, and adapt any parameter noise."""
        super().conclude(learner, segment, gradient_steps)
        noise = self.parameter_noise(learner.bound.network, learner.state.num_timesteps, learner.total_timesteps)
        if noise is not None:
            noise.adapt(learner, segment)

    def _steps_due(self, learner: ReplayLearner, segment: Segment) -> int:
        """Collective. Times are in steps of one environment."""
        config = self.config
        horizon, environments = segment.valid.shape
        stride = environments * learner.group.size
        own = np.array([len(learner.replay) - config.batch_size, learner.replay.collected])
        spare, collected = learner.group.sum(own)
        if spare < 0:
            return 0
        # A loaded model has counted steps that its buffer lacks.
        collected_before = min(learner.state.num_timesteps, collected) - stride * horizon
        warm_up = max(config.learning_starts - collected_before, 0) // stride
        end = learner.state.num_timesteps // stride
        start = min(end, end - horizon + warm_up)
        updates = end // config.steps_per_update - start // config.steps_per_update
        return updates * config.gradient_steps_per_update

    def _steps_at_once(self, learner: ReplayLearner) -> int:
        """It does not depend on how many are due, so that the arrays keep their size and nothing is compiled again."""
        config = self.config
        usual = self.n_steps // config.steps_per_update * config.gradient_steps_per_update
        if not usual:
            return 1
        observation_bytes = 4 * sum(math.prod(leaf.shape) for leaf in learner.bound.network.leaves)
        minibatch_bytes = observation_bytes * config.batch_size * (learner.sampler.length + 1)
        most = min(_MAX_STEPS_AT_ONCE, max(1, _MAX_BYTES_AT_ONCE // minibatch_bytes))
        calls = math.ceil(usual / most)
        return math.ceil(usual / calls)


def _is_refresh_due(learner: ReplayLearner) -> bool:
    """So the refreshes of a whole run cost about as much as ten passes of the network over its steps."""
    replay = learner.replay
    latest = int(learner.state.own.get("refreshed_at", 0))
    if abs(replay.collected - latest) < max(_NEW_SHARE * len(replay), _FEWEST_NEW_STEPS):
        return False
    learner.state.own["refreshed_at"] = np.array(replay.collected)
    return True


def _with_normalized_rewards(learner: ReplayLearner, data: Sequences) -> Sequences:
    """Collective. In units of the root mean square of all rewards sampled so far, unless that makes a rare one huge."""
    rewards = data.rewards[data.valid].astype(np.float64)
    sums = learner.state.buffer("rewards/sums", (2,), dtype=np.float64)
    largest = learner.state.buffer("rewards/largest", (), dtype=np.float64)
    for count, squares, own_largest in learner.group.gather(
        (len(rewards), np.square(rewards).sum(), np.abs(rewards).max(initial=0))
    ):
        sums += count, squares
        largest[...] = max(largest, own_largest)
    unit = max(math.sqrt(sums[1] / sums[0]), float(largest) / _LARGEST_NORMALIZED_REWARD) if largest else 1.0
    return data._replace(returns=data.returns / unit, rewards=data.rewards / unit)
