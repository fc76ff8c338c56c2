"""The lesson of `distill`: DAgger (Ross et al. 2011).

The student acts, and a teacher labels each of its steps. It learns from all labelled steps so far.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .. import checks
from ..aliases import Agent
from ..config.config import Config
from ..learning import fine_tuning, statistics
from ..learning.learner import Learner, Means
from ..learning.state import TrainState
from ..off_policy.trainer import OffPolicyTrainer
from ..parameters import Role
from ..replay.buffer import ReplayStorage
from ..replay.fitting import column_types, slot_bytes
from ..replay.sampler import SequenceSampler
from ..rollout.collector import Collector
from ..rollout.exploring import Explorer
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences
from ..trainer.hooks import Hooks
from ..trainer.lesson import Collected
from ..trainer.trainer import Trainer
from ..training.rollouts import Rollouts
from .recording import LABELS, cloning_losses, exploration_noise
from .teacher import TaughtEnvironments, check_teacher

_HORIZON = 32
_MINIBATCH_STEPS = 256
_FEWEST_SEQUENCES = 4
_REUSE = 32  # how often a step is sampled, on average
_MOST_STEPS_AT_ONCE = 8
_MAX_GRAD_NORM = 1.0
_MOST_SLOTS = 500_000
_MOST_BYTES = 2**30
_IS_LABELLED = "is_labelled"


class Distillation(Rollouts):
    """An off-policy student keeps the steps in its own replay buffer, for `learn` to go on from."""

    name: ClassVar = "distill"

    def __init__(self, trainer: Trainer, teacher: Agent, teacher_key: str | None, learning_rate: float) -> None:
        super().__init__(trainer)
        self._teacher = teacher
        self._teacher_key = teacher_key
        self._learning_rate = checks.number("learning_rate", learning_rate)
        self._taught: TaughtEnvironments | None = None
        self._own_replay: ReplayStorage | None = None

    @property
    def horizon(self) -> int:
        return min(super().horizon, _HORIZON)

    @property
    def replay(self) -> ReplayStorage:
        trainer = self.trainer
        if isinstance(trainer, OffPolicyTrainer):
            return trainer.current_replay()
        if self._own_replay is None:
            network = trainer.bound.network
            rollouts = 4 * (self.horizon + 1) * trainer.n_envs
            capacity = max(min(_MOST_SLOTS, _MOST_BYTES // slot_bytes(network)), rollouts)
            self._own_replay = ReplayStorage(capacity, column_types(network))
        return self._own_replay

    def check(self, total_timesteps: float) -> None:
        if self.trainer.environments is None:
            raise ValueError("the student has no environment to act in; pass env= to load, or call set_env(env)")
        check_teacher(self._teacher, self._teacher_key, self.trainer.environments)

    @contextmanager
    def teaching(self, continues_episodes: bool) -> Iterator[None]:
        try:
            with super().teaching(continues_episodes=False):
                yield
        finally:
            self.trainer.collector = None  # whose environments have the teacher in them

    def end(self, before: TrainState) -> None:
        pass

    def current_collector(self) -> Collector:
        trainer = self.trainer
        assert trainer.environments is not None
        rollout_config = replace(trainer.rollout_config(), horizon=self.horizon, sequence_length=1, needs_values=False)
        if trainer.collector is None:
            distribution = trainer.bound.network.distribution
            self._taught = TaughtEnvironments(trainer.environments, self._teacher, self._teacher_key, distribution)
            trainer.collector = trainer.new_collector(self._taught, rollout_config)
        trainer.collector.rollout_config = rollout_config
        return trainer.collector

    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        return Explorer(collector, rng)

    def lockstep_reason(self, hooks: Hooks, explorer: Explorer) -> str:
        return "the teacher labels all their steps at once"

    def updating(self) -> AbstractContextManager[None]:
        return self.replay.undoing_failures()

    def make_learner(self, **parts: Any) -> Learner:
        """With moments apart from those of `learn`, and without its further losses."""
        return replace(Learner(**parts), prefix=f"{self.name}/", extra_terms=())

    def learn(self, learner: Learner, config: Config, collected: Collected, remaining: float) -> dict[str, float]:
        segment = collected.segment
        assert segment is not None and self._taught is not None
        labels = np.array(self._taught.labels)
        self._taught.labels.clear()
        self.replay.add(segment.raw or segment, **{LABELS: labels, _IS_LABELLED: segment.valid})
        self._count_observations(learner, segment)
        learning_rate = self._learning_rate * remaining
        means = self._imitate(learner, segment.valid.size, learning_rate)
        self.trainer.after_cloning(exploration_noise(labels[segment.valid], means, learner.group))
        fine_tuning.begin(learner.state)
        return {"distill/loss": means["cloning"], "distill/learning_rate": learning_rate}

    def _count_observations(self, learner: Learner, segment: Segment) -> None:
        counted = statistics.steps_that_matter(learner.bound, segment)
        statistics.add_observations(learner.bound, segment.observations, counted, learner.group)

    def _imitate(self, learner: Learner, new_steps: int, learning_rate: float) -> Means:
        """Returns the means of the last steps."""
        length = self.trainer.cloning_sequence_length()
        sampler = SequenceSampler(length=length, burn_in=length // 4, n_step=1, gamma=0.0)
        width = max(_FEWEST_SEQUENCES, _MINIBATCH_STEPS // length)
        due = math.ceil(_REUSE * new_steps / (width * length))
        minibatches = np.arange(min(due, _MOST_STEPS_AT_ONCE) * width).reshape(-1, width)
        losses = cloning_losses(learner.bound.network)
        for _ in range(math.ceil(due / len(minibatches))):
            data = learner.held(self._sample(learner, sampler, minibatches.size))
            means = learner.descend(
                losses,
                data,
                learning_rate,
                list(minibatches),
                roles=[Role.POLICY],
                max_grad_norm=_MAX_GRAD_NORM,
            )
        return means

    def _sample(self, learner: Learner, sampler: SequenceSampler, count: int) -> Sequences:
        replay = self.replay
        first = replay.draw(learner.rng, count)
        indices = replay.consecutive_indices(first, sampler.length)
        data = sampler.at(replay, learner.bound.transform, learner.rng, first)
        return data._replace(
            valid=data.valid & replay.columns[_IS_LABELLED][indices],
            columns={LABELS: replay.columns[LABELS][indices]},
            window=None,
        )
