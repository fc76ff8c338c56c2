"""What off-policy algorithms share: a rollout goes into the buffer, and earns gradient steps on sequences from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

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
_MOST_AT_ONCE = 64
_BYTES_AT_ONCE = 2**23


@dataclass(frozen=True)
class ParameterNoise:
    """Noise on the policy's weights, whose size adapts until they act `distance` apart (Plappert et al. 2018)."""

    first: float
    distance: float
    factor: float  # by which the size changes after each rollout

    def size(self, state: TrainState) -> np.ndarray:
        return state.buffer("parameter_noise", (), self.first, np.float64)

    def perturbed(self, bound: BoundNetwork, state: TrainState, rng: np.random.Generator) -> np.ndarray:
        other = BoundNetwork(bound.network, bound.flat.copy())
        for name in bound.network.layout.names(Role.POLICY):
            if "LayerNorm" not in name:
                other.weights[name] += self.size(state) * rng.standard_normal(other.weights[name].shape, np.float32)
        return other.flat

    def adapt(self, learner: Learner, segment: Segment) -> None:
        bound = learner.bound
        count = segment.valid.size
        seen = {name: x.reshape(count, *x.shape[2:]) for name, x in segment.observations.items()}
        state = bound.initial_state(count) if segment.states is None else segment.states.reshape(count, -1)
        other = BoundNetwork(bound.network, self.perturbed(bound, learner.state, learner.rng))
        distances = bound.network.distribution.distance(*(x.policy_once(seen, state) for x in (bound, other)))  # type: ignore[union-attr]
        total, steps = learner.group.sum(np.array([distances.sum(), count], np.float64))
        self.size(learner.state)[...] *= self.factor if total < self.distance * steps else 1 / self.factor
        learner.log["param_noise_stddev"] = float(self.size(learner.state))


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """Each rank has a buffer and draws `batch_size` sequences of its own. A subclass supplies `terms`."""

    replay: ReplayStorage = field(compare=False)
    sampler: SequenceSampler
    step_settings: StepSettings
    batch_size: int
    learning_starts: int  # in steps of all environments
    period: int  # after this many steps of each environment…
    gradient_steps: int  # …this many are due
    parameter_noise: ParameterNoise | None = None

    def terms(self) -> Sequence[Loss]:
        raise NotImplementedError

    def draw(self, learner: Learner, count: int) -> tuple[np.ndarray, Sequences]:
        """That many sequences, and the places at which they open."""
        indices = self.replay.draw(learner.rng, count)
        return indices, self.sampler.at(self.replay, learner.bound.transform, learner.rng, indices)

    def learn(self, learner: Learner, indices: np.ndarray, data: Sequences, minibatches: Any) -> dict[str, float]:
        return learner.descend(self.terms(), data, 0.0, minibatches, step_settings=self.step_settings).terms

    def prepare(self, learner: Learner, segment: Segment) -> int:
        """How many gradient steps the rollout has earned."""
        self.replay.add(segment.raw or segment)
        if not learner.bound.transform.has_learned or statistics.observations_are_unseeded(learner.bound):
            learner.state.own["observations_counted"] = np.array(True)
            counted = statistics.steps_that_matter(learner.bound, segment)
            statistics.add_observations(learner.bound, segment.observations, counted, learner.group)
        stride = segment.valid.shape[1] * learner.group.size
        spare, collected = learner.group.sum(np.array([len(self.replay) - self.batch_size, self.replay.collected]))
        now = learner.state.num_timesteps // stride
        # A loaded model has counted steps that its buffer lacks.
        waiting = max(
            self.learning_starts - min(learner.state.num_timesteps, collected) + stride * len(segment.valid), 0
        )
        since = min(now, now - len(segment.valid) + waiting // stride)
        return (now // self.period - since // self.period) * self.gradient_steps if spare >= 0 else 0

    def update(self, learner: Learner, gradient_steps: int) -> dict[str, float]:
        # The arrays' size stays the same when fewer steps are owed, so that nothing is compiled again.
        usual = self.n_steps // self.period * self.gradient_steps
        slot = 4 * sum(math.prod(leaf.shape) for leaf in learner.bound.network.leaves)
        most = min(_MOST_AT_ONCE, max(1, _BYTES_AT_ONCE // (slot * self.batch_size * (self.sampler.length + 1))))
        at_once = -(-usual // -(-usual // most)) if usual else 1
        row = {}
        minibatches = np.arange(at_once * self.batch_size).reshape(at_once, -1)
        for done in range(0, gradient_steps, at_once):
            indices, data = self.draw(learner, minibatches.size)
            row = self.learn(learner, indices, learner.held(data), minibatches[: gradient_steps - done])
        learner.state.buffer("updates", (), dtype=np.int64)[...] += gradient_steps
        return row | {
            "n_updates": int(learner.state.buffers["updates"]),
            "current_lr": self.step_settings.policy_learning_rate,
        }

    def conclude(self, learner: Learner, segment: Segment, gradient_steps: int) -> None:
        super().conclude(learner, segment, gradient_steps)
        if self.parameter_noise is not None:
            self.parameter_noise.adapt(learner, segment)


def with_noise(learner: Learner, steps: Sequences) -> Sequences:
    """With the column "noise": standard normals, shaped like the actions."""
    noise = learner.rng.standard_normal(steps.actions.shape, np.float32)
    return steps._replace(columns=(steps.columns or {}) | {"noise": noise})
