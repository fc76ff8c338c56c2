"""Exploration by noise on the policy's weights."""

from dataclasses import dataclass

import numpy as np

from ..learning.learner import Learner
from ..learning.state import TrainState
from ..network.bound import BoundNetwork
from ..parameters import Role
from ..rollout.segment import Segment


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
