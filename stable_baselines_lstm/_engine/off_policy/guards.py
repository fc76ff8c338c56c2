"""Guards that keep a policy near known actions, since the critic's values of others are guesses.

Offline those are the actions in the buffer. Afterwards, and after imitation, they are those of `anchor`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from ...losses import NO_CLIP, Array, Batch, Loss, Ops, TowerOutputs
from ...losses.bellman import VALUE_CEILING
from ..learning import fine_tuning
from ..learning.learner import Learner
from ..learning.state import TrainState
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences
from . import anchor
from .target_step import StepSettings

_STEPS_TO_FULL_PACE = 10_000
_KNOWN = "known_actions"
_GAPS = "guard/gaps"
_GAP_SMOOTHING = 0.5
_REACH = 0.7  # how far the actor may go, as a share of its distance from the data's actions. At 1 it would run away.
_SMALLEST_DISTANCE = 0.05  # in each dimension
_NUDGE = 0.05
_CONSERVATISM = 0.5


@dataclass(frozen=True, kw_only=True)
class Guard:
    """This one does nothing.

    Attributes:
        strength: 1 offline. Online, the returns decide.
        anchor: The parameters whose actions to stay near; None for the buffer's actions.
        pace: A factor on the actor's learning rate.
        least_tau: Makes the target network follow faster, for a critic that is fitted to a fixed policy.
    """

    strength: float = 0.0
    pace: float = 1.0
    least_tau: float = 0.0
    anchor: np.ndarray | None = None

    def judge(self, learner: Learner, segment: Segment) -> None:
        """Collective, with each rollout."""
        if self.anchor is not None:
            by_rank = learner.group.gather([episode.reward for episode in segment.episodes])
            anchor.judge(learner.state, segment.valid.size * learner.group.size, list(chain.from_iterable(by_rank)))
            learner.log["guard/strength"] = self.strength

    def labelled(self, learner: Learner, data: Sequences) -> Sequences:
        """Collective. With the columns of the actions to stay near, and of the highest value to bootstrap from."""
        if not self.strength:
            return data
        actions = data.actions
        if self.anchor is not None:
            frozen = BoundNetwork(learner.bound.network, self.anchor)
            steps = frozen.retrace(data.observations, data.starts, actions, data.legal, data.state.astype(np.float32))
            actions = np.array([step.actions for step in steps], actions.dtype)
        ceiling = np.full(data.valid.shape, _value_ceiling(learner, data), np.float32)
        return data._replace(columns=data.columns | {_KNOWN: actions, VALUE_CEILING: ceiling})

    def losses(self, learner: Learner, data: Sequences) -> Sequence[Loss]:
        """Collective. They join the algorithm's."""
        return ()

    def amended(self, settings: StepSettings, state: TrainState) -> StepSettings:
        return settings

    def measure(self, means: dict[str, float], state: TrainState) -> None:
        """Take note of the losses' means."""


def _value_ceiling(learner: Learner, data: Sequences) -> float:
    """Collective. The worth of the highest reward so far at every step. No data would correct a guess above that."""
    highest = learner.state.buffer("guard/highest_reward", (), dtype=np.float64)
    highest[...] = max(highest, *learner.group.gather(data.rewards[data.valid].max(initial=0)))
    gamma = learner.rollout_config.streams.gammas[0]
    return float(highest / (1 - gamma)) if gamma < 1 else NO_CLIP


def guard_for(network: Network, strength: float = 1.0, **options: Any) -> Guard:
    kind = _ConservativeGuard if network.distribution.mask_size else _CloningGuard
    return kind(strength=strength, **options)


def online_guard(network: Network, state: TrainState) -> Guard:
    """For `learn`, which needs one only for a while after imitation or logs."""
    if not fine_tuning.has_begun(state) or not anchor.strength(state):
        return Guard()
    pace = fine_tuning.progress(state, _STEPS_TO_FULL_PACE)
    return guard_for(network, anchor.strength(state), pace=pace, anchor=anchor.parameters(state))


@dataclass(frozen=True)
class _Attraction(Loss[TowerOutputs]):
    """‖π(s) − the known action‖²."""

    name: ClassVar = "guard/distance"

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        gap = _greedy(ops, outputs) - batch.columns[_KNOWN]
        return ops.total(gap * gap)


@dataclass(frozen=True)
class _ActionGap(Loss[TowerOutputs]):
    """‖π(s) − a‖², which is only measured."""

    name: ClassVar = "guard/action_gap"
    trains: ClassVar = False

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        gap = _greedy(ops, outputs) - batch.actions
        return ops.total(gap * gap)


@dataclass(frozen=True)
class _Slope(Loss[TowerOutputs]):
    """An estimate of ‖∂Q/∂a‖² at π(s), from a small step toward the buffer's action. It is only measured."""

    name: ClassVar = "guard/squared_slope"
    trains: ClassVar = False

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        _, unit = outputs.value_units()
        actions = _greedy(ops, outputs)
        nudged = actions + ops.where(batch.actions > actions, _NUDGE, -_NUDGE)
        slope = unit * (outputs.q_value("qf1", nudged) - outputs.q_value("qf1", actions)) / _NUDGE
        return slope * slope


def _greedy(ops: Ops, outputs: TowerOutputs) -> Array:
    return outputs.network.distribution.choose(ops, outputs.policy, None)


class _CloningGuard(Guard):
    """The actor minimises −Q + w·‖π(s) − a‖², as in TD3+BC (Fujimoto and Gu 2021).

    That moves it by the slope of Q / 2w. Their w follows the size of Q, which an offset of the rewards changes. This
    one follows the slope, so that the actor moves little from an expert's actions and far from random ones.
    """

    def losses(self, learner: Learner, data: Sequences) -> Sequence[Loss]:
        size = learner.bound.network.distribution.action_size
        squared_slope, action_gap = learner.state.buffers.get(_GAPS, np.zeros(2)).tolist()
        spread = action_gap if self.anchor is None else 0.0
        reach = _REACH * math.sqrt(max(spread, size * _SMALLEST_DISTANCE**2))
        return [_Attraction(weight=self.strength * math.sqrt(squared_slope) / (2 * reach)), _ActionGap(), _Slope()]

    def amended(self, settings: StepSettings, state: TrainState) -> StepSettings:
        pace = self.pace if _GAPS in state.buffers else 0.0  # the actor waits for the first measurement
        return settings._replace(
            policy_learning_rate=pace * settings.policy_learning_rate, tau=max(settings.tau, self.least_tau)
        )

    def measure(self, means: dict[str, float], state: TrainState) -> None:
        latest = np.array([means[_Slope.name], means[_ActionGap.name]])
        if np.isfinite(latest).all():
            gaps = state.buffer(_GAPS, (2,), latest, np.float64)
            gaps += _GAP_SMOOTHING * (latest - gaps)


@dataclass(frozen=True, kw_only=True)
class _ConservativePenalty(Loss[TowerOutputs]):
    """log Σ exp Q(s, ·) − Q(s, a) over the legal actions, with Q in units of `temperature` (Kumar et al. 2020)."""

    name: ClassVar = "guard/conservative"
    hyperparameters: ClassVar = ("weight", "temperature")

    temperature: float

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        return -self.temperature * outputs.log_probability(batch.columns[_KNOWN], outputs.policy / self.temperature)


class _ConservativeGuard(Guard):
    """Conservative Q-learning, in the units of a typical reward. There is no actor, so `pace` has no effect."""

    def losses(self, learner: Learner, data: Sequences) -> Sequence[Loss]:
        rewards = data.rewards[data.valid].astype(np.float64)
        sums = learner.state.buffer("guard/rewards", (2,), dtype=np.float64)
        sums += learner.group.sum(np.array([len(rewards), np.square(rewards).sum()]))
        unit = max(math.sqrt(sums[1] / sums[0]), 1e-6) if sums[1] else 1.0
        weight = self.strength * _CONSERVATISM * min(unit, 1.0)  # beyond 1, the Huber loss pulls no harder either
        return [_ConservativePenalty(weight=weight, temperature=unit)]

    def amended(self, settings: StepSettings, state: TrainState) -> StepSettings:
        if not self.least_tau:
            return settings
        return settings._replace(target_period=min(settings.target_period, round(1 / self.least_tau)))
