"""What an algorithm is, and the part that all on-policy ones share."""

import math
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np

from ..parameters import Role
from ..rollout.advantages import discounted_so_far, value_targets
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences
from . import credit, curiosity, fine_tuning, statistics
from .learner import Learner

SomeLearner = TypeVar("SomeLearner", bound=Learner)
Data = TypeVar("Data")  # what `prepare` hands to `update`

_STEPS_TO_FULL_UPDATES = 200_000


@dataclass(frozen=True)
class Algorithm(Generic[SomeLearner, Data]):
    """One iteration's settings, and what to do with its rollout. It keeps nothing: that belongs in `learner.state`."""

    n_steps: int = 128  # of each environment of each rank in a rollout

    def prepare(self, learner: SomeLearner, segment: Segment) -> Data:
        """What `update` learns from."""
        raise NotImplementedError(f"{type(self).__name__} must define prepare(learner, segment)")

    def update(self, learner: SomeLearner, data: Data) -> dict[str, float]:
        """Learn. Returns values for the log."""
        raise NotImplementedError(f"{type(self).__name__} must define update(learner, data)")

    def conclude(self, learner: SomeLearner, segment: Segment, data: Data) -> None:
        """Count the observations into the statistics; only now, so that an update begins with the policy that acted."""
        fine_tuning.advance(learner.state, segment.valid.size * learner.group.size)
        if not learner.state.own.pop("observations_counted", False):
            counted = statistics.steps_that_matter(learner.bound, segment)
            statistics.add_observations(learner.bound, segment.observations, counted, learner.group, learner.moved)


@dataclass(frozen=True)
class OnPolicy(Algorithm[Learner, Sequences]):
    """It learns from the latest rollout, as sequences with `advantages` and `returns` (Schulman et al. 2016)."""

    lam: float | Literal["auto"] = 0.95
    curiosity: float = 0.0  # its weight in the advantage, if the model has that stream

    def prepare(self, learner: Learner, segment: Segment) -> Sequences:
        bound = learner.bound
        streams = learner.rollout_config.streams
        unseeded = statistics.are_unseeded(bound)
        old_scale = bound.value_scale()
        self.seed_observation_statistics(learner, segment)
        if streams.has_curiosity:
            segment.rewards[..., -1] = curiosity.rewards(learner, segment)
        self.count_returns(learner, segment)
        if unseeded and learner.reevaluate is not None:
            segment = learner.reevaluate()
            old_scale = bound.value_scale()
        values = segment.values[:-1]
        weights = self._stream_weights(learner)
        if self.lam == "auto":
            advantages, returns = credit.advantages_and_returns(learner, segment, weights, reward_unit(learner))
        else:
            returns = value_targets(segment, streams, self.lam)
            advantages = (returns - values) @ weights
        if learner.is_listened_to:
            learner.log |= _critic_row(learner, segment, returns)
        return learner.sequences(
            segment, advantages=advantages, returns=returns / bound.value_scale(), values=values / old_scale
        )

    def seed_observation_statistics(self, learner: Learner, segment: Segment) -> None:
        """Those that have seen no data yet cannot wait for `conclude`."""
        if statistics.observations_are_unseeded(learner.bound):
            count_observations_now(learner, segment)

    def count_returns(self, learner: Learner, segment: Segment) -> None:
        """Into the unit of the values, if those are normalised. The policy does not depend on it."""
        if learner.bound.network.architecture.normalize_values:
            own = learner.state.own
            discounted = discounted_so_far(segment, learner.rollout_config.streams, own.get("discounted", np.zeros(1)))
            own["discounted"] = discounted[-1].copy()
            statistics.add_returns(learner.bound, discounted, segment.valid, learner.group)

    def conclude(self, learner: Learner, segment: Segment, data: Sequences) -> None:
        """After imitation the policy takes only a share of its update, which grows as the critic gets to know it."""
        if (share := fine_tuning.progress(learner.state, _STEPS_TO_FULL_UPDATES)) < 1:
            policy = learner.parameters(Role.POLICY)
            before = learner.initial_parameters[learner.bound.network.layout.part(Role.POLICY)]
            policy[:] = before + share * (policy - before)
        super().conclude(learner, segment, data)

    def _stream_weights(self, learner: Learner) -> np.ndarray:
        """[K]. Curiosity counts in the units of the task's own returns, whatever their scale."""
        streams = learner.rollout_config.streams
        if not streams.has_curiosity:
            return streams.weights
        weight = self.curiosity * curiosity.strength(learner.state)
        return np.append(streams.weights[:-1], weight * reward_unit(learner) / learner.bound.value_scale()[-1])


def count_observations_now(learner: Learner, segment: Segment) -> None:
    """Into the statistics, before the update. `conclude` then leaves them out."""
    learner.state.own["observations_counted"] = np.array(True)
    counted = statistics.steps_that_matter(learner.bound, segment)
    statistics.add_observations(learner.bound, segment.observations, counted, learner.group)


def reward_unit(learner: Learner) -> float:
    """What a value of 1 is worth, over all streams."""
    return math.hypot(*(learner.bound.value_scale() * learner.rollout_config.streams.weights).tolist()) or 1.0


def advantage_variance_ratio(learner: Learner, deviation: float) -> float:
    """min(1, the advantages' variance / its mean over all updates), in the critic's units.

    Once a task is solved, the advantages are only the critic's small errors. Standardising them hides that, and a full
    step along noise in every iteration is a random walk away from the solution.
    """
    unit = reward_unit(learner)
    variance = (deviation / unit) * (deviation / unit)
    if not 0 < variance < math.inf:
        return 1.0
    so_far = learner.state.buffer("advantage_variance", (2,), dtype=np.float64)
    so_far += (variance, 1)
    return min(1.0, float(variance * so_far[1] / so_far[0]))


def _critic_row(learner: Learner, segment: Segment, returns: np.ndarray) -> dict[str, float]:
    """The variance of the combined return that the critic explained, and each named stream's figures."""
    streams = learner.rollout_config.streams
    valid = segment.valid
    returns, values = (np.column_stack([x[valid], x[valid] @ streams.weights]) for x in (returns, segment.values[:-1]))
    rewards = np.pad(segment.rewards[valid], [(0, 0), (0, 1)])
    errors = returns - values
    columns = (np.ones_like(returns), rewards, values, returns, returns**2, errors, errors**2)
    sums = learner.group.sum(np.array([column.sum(0) for column in columns]))
    with np.errstate(all="ignore"):
        _, reward, value, target, target_square, error, error_square = sums / sums[0]
        variance = target_square - target**2
        explained = np.where(variance > 0, 1 - (error_square - error**2) / variance, np.nan)
    figures = {"reward": reward, "value": value, "explained_variance": explained}
    names = enumerate(streams.by_name if streams.named or streams.has_curiosity else ())
    row = {f"{name}/{key}": float(figure[index]) for index, name in names for key, figure in figures.items()}
    return {"explained_variance": float(explained[-1]), **row}
