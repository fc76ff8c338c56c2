"""What off-policy algorithms share: store each rollout in the replay buffer, then take gradient steps on samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...losses.base import Loss
from ..network.bound import BoundNetwork
from ..parameters import Role
from ..replay.buffer import ReplayStorage
from ..replay.sampler import SequenceSampler
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences
from . import statistics
from .algorithm import Algorithm
from .learner import Learner
from .state import TrainState
from .target_step import StepSettings

# Minibatches are drawn together, so that a lone rank takes all their steps in one call.
_MAX_STEPS_AT_ONCE = 64
_MAX_BYTES_AT_ONCE = 2**23


@dataclass(frozen=True)
class ParameterNoise:
    """Noise on the policy's weights, adapted until it moves the actions by `distance` (Plappert et al. 2018)."""

    initial_stddev: float
    distance: float
    factor: float  # by which the standard deviation changes after each rollout

    def stddev(self, state: TrainState) -> np.ndarray:
        return state.buffer("parameter_noise", (), self.initial_stddev, np.float64)

    def perturbed(self, bound: BoundNetwork, state: TrainState, rng: np.random.Generator) -> np.ndarray:
        other = BoundNetwork(bound.network, bound.flat.copy())
        for name in bound.network.layout.names(Role.POLICY):
            if "LayerNorm" not in name:
                other.weights[name] += self.stddev(state) * rng.standard_normal(other.weights[name].shape, np.float32)
        return other.flat

    def adapt(self, learner: Learner, segment: Segment) -> None:
        bound = learner.bound
        count = segment.valid.size
        seen = {name: x.reshape(count, *x.shape[2:]) for name, x in segment.observations.items()}
        state = bound.initial_state(count) if segment.states is None else segment.states.reshape(count, -1)
        other = BoundNetwork(bound.network, self.perturbed(bound, learner.state, learner.rng))
        distances = bound.network.distribution.distance(*(x.policy_once(seen, state) for x in (bound, other)))  # type: ignore[union-attr]
        total, steps = learner.group.sum(np.array([distances.sum(), count], np.float64))
        self.stddev(learner.state)[...] *= self.factor if total < self.distance * steps else 1 / self.factor
        learner.log["param_noise_stddev"] = float(self.stddev(learner.state))


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """The base of off-policy algorithms. A subclass supplies `terms`, its losses.

    Each rank has a replay buffer of its own, and samples `batch_size` sequences from it for each gradient step.
    """

    replay: ReplayStorage = field(compare=False)
    sampler: SequenceSampler
    step_settings: StepSettings
    batch_size: int
    learning_starts: int  # in steps of all environments
    train_freq: int  # after this many steps of each environment…
    gradient_steps: int  # …this many are due
    parameter_noise: ParameterNoise | None = None

    def terms(self) -> Sequence[Loss]:
        raise NotImplementedError

    def sample(self, learner: Learner, count: int) -> tuple[np.ndarray, Sequences]:
        """The buffer indices at which `count` random sequences start, and those sequences."""
        indices = self.replay.draw(learner.rng, count)
        return indices, self.sampler.at(self.replay, learner.bound.transform, learner.rng, indices)

    def learn(
        self, learner: Learner, indices: np.ndarray, data: Sequences, minibatches: np.ndarray
    ) -> dict[str, float]:
        """One gradient step for each row of `minibatches`, which lists sequences of `data`. Returns the mean losses."""
        return learner.descend(self.terms(), data, 0.0, list(minibatches), step_settings=self.step_settings).terms

    def prepare(self, learner: Learner, segment: Segment) -> int:
        """Store the rollout. Returns the number of gradient steps that are now due."""
        self.replay.add(segment.raw or segment)
        if not learner.bound.transform.has_learned or statistics.observations_are_unseeded(learner.bound):
            learner.state.own["observations_counted"] = np.array(True)
            counted = statistics.steps_that_matter(learner.bound, segment)
            statistics.add_observations(learner.bound, segment.observations, counted, learner.group)
        return self._steps_due(learner, segment)

    def update(self, learner: Learner, gradient_steps: int) -> dict[str, float]:
        at_once = self._steps_at_once(learner)
        minibatches = np.arange(at_once * self.batch_size).reshape(at_once, -1)
        losses = {}
        for done in range(0, gradient_steps, at_once):
            indices, data = self.sample(learner, minibatches.size)
            losses = self.learn(learner, indices, learner.held(data), minibatches[: gradient_steps - done])
        updates = learner.state.buffer("updates", (), dtype=np.int64)
        updates[...] += gradient_steps
        return losses | {"n_updates": int(updates), "current_lr": self.step_settings.policy_learning_rate}

    def conclude(self, learner: Learner, segment: Segment, gradient_steps: int) -> None:
        super().conclude(learner, segment, gradient_steps)
        if self.parameter_noise is not None:
            self.parameter_noise.adapt(learner, segment)

    def _steps_due(self, learner: Learner, segment: Segment) -> int:
        """Collective. Times are in steps of one environment."""
        horizon, environments = segment.valid.shape
        stride = environments * learner.group.size
        spare, collected = learner.group.sum(np.array([len(self.replay) - self.batch_size, self.replay.collected]))
        if spare < 0:
            return 0
        # A loaded model has counted steps that its buffer lacks.
        collected_before = min(learner.state.num_timesteps, collected) - stride * horizon
        warm_up = max(self.learning_starts - collected_before, 0) // stride
        end = learner.state.num_timesteps // stride
        start = min(end, end - horizon + warm_up)
        return (end // self.train_freq - start // self.train_freq) * self.gradient_steps

    def _steps_at_once(self, learner: Learner) -> int:
        """It does not depend on how many are due, so that the arrays keep their size and nothing is compiled again."""
        usual = self.n_steps // self.train_freq * self.gradient_steps
        if not usual:
            return 1
        observation_bytes = 4 * sum(math.prod(leaf.shape) for leaf in learner.bound.network.leaves)
        minibatch_bytes = observation_bytes * self.batch_size * (self.sampler.length + 1)
        most = min(_MAX_STEPS_AT_ONCE, max(1, _MAX_BYTES_AT_ONCE // minibatch_bytes))
        calls = math.ceil(usual / most)
        return math.ceil(usual / calls)


def with_noise(learner: Learner, steps: Sequences) -> Sequences:
    """With the column "noise": standard normals, shaped like the actions."""
    noise = learner.rng.standard_normal(steps.actions.shape, np.float32)
    return steps._replace(columns=(steps.columns or {}) | {"noise": noise})
