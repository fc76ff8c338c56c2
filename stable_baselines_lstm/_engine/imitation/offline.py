"""The lesson of `learn_offline`: gradient steps on what the replay buffer holds, with no environment."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, cast

import numpy as np

from ..config.config import Config
from ..learning import fine_tuning, statistics
from ..learning.learner import Learner
from ..off_policy.algorithm import OffPolicy
from ..off_policy.guards import guard_for
from ..off_policy.learner import ReplayLearner
from ..off_policy.trainer import OffPolicyTrainer
from ..parallel.guard import collectively
from ..replay.states import refresh_states
from ..trainer.hooks import Hooks
from ..trainer.lesson import Collected, Iteration, Lesson
from ..training.agreement import synchronize
from . import storing
from .episodes import fitted_to

_STEPS_IN_AN_ITERATION = 100
_PASSES_BETWEEN_REFRESHES = 4  # over the buffer; a refresh costs about a sixth of that


def add_logs(trainer: OffPolicyTrainer, dataset: object) -> None:
    """Collective."""
    trainer.check_network()
    with collectively(trainer.config.comm) as group, trainer.training():
        episodes = fitted_to(trainer.bound.network, dataset)
        if episodes.rewards is None:
            raise ValueError(f"cannot use {episodes.source}: it has no 'rewards', one for each step")
        if episodes.terminated is None and group.rank == 0:
            warnings.warn(
                f"{episodes.source} has no 'terminated', so each episode counts as cut off, and none as ended",
                stacklevel=3,
            )
        synchronize(trainer, group, method="add_to_replay_buffer")
        storing.make_room(trainer, episodes, group)
        storing.count_observations(trainer, episodes, group)
        storing.store(trainer, episodes)


class Offline(Lesson):
    """Each gradient step counts as one of the model's timesteps."""

    name: ClassVar = "learn_offline"

    trainer: OffPolicyTrainer
    _steps = 0  # of the iteration under way

    @property
    def horizon(self) -> int:
        return _STEPS_IN_AN_ITERATION

    def stride(self, ranks: int) -> int:
        return 1

    def check(self, total_timesteps: float) -> None:
        if not self.trainer.current_replay().steps:
            raise ValueError("the replay buffer is empty; call add_to_replay_buffer or load_replay_buffer first")
        self.trainer.begin_learning(total_timesteps)

    @contextmanager
    def teaching(self, continues_episodes: bool) -> Iterator[None]:
        if not self.trainer.bound.transform.has_learned:
            self.trainer.after_cloning(np.zeros(0))
        yield

    def collect(self, iteration: Iteration) -> Collected:
        hooks = iteration.hooks
        self._steps = iteration.horizon
        with iteration.excusing_errors():
            hooks.start_rollout()
            for _ in range(self._steps):
                self.trainer.state.num_timesteps += 1
                hooks.idle_step()
                if hooks.stop_requested and iteration.group.size == 1:
                    break
        return Collected()

    def end_collecting(self, hooks: Hooks) -> None:
        hooks.end_rollout(None)

    def learner_parts(self) -> dict[str, Any]:
        trainer = self.trainer
        return {
            "rollout_config": trainer.rollout_config(),
            "environments": 1,
            "guard": guard_for(trainer.bound.network),
        }

    def learn(self, learner: Learner, config: Config, collected: Collected, remaining: float) -> dict[str, float]:
        learner = cast(ReplayLearner, learner)
        fine_tuning.begin(learner.state)
        if statistics.observations_are_unseeded(learner.bound):  # the steps came from a file, or from `add`
            storing.count_stored_observations(learner.replay, learner.bound, learner.group)
        if self._is_refresh_due(learner):
            refresh_states(learner.replay, learner.bound)
        return cast(OffPolicy, self.trainer.make_algorithm(config)).update(learner, self._steps)

    def _is_refresh_due(self, learner: ReplayLearner) -> bool:
        """Online, new steps bring new memory states. Here nothing else would."""
        sampled = self.horizon * self.trainer.config.checked.batch_size * learner.sampler.length
        period = math.ceil(_PASSES_BETWEEN_REFRESHES * len(learner.replay) / sampled)
        return learner.state.iterations % period == 0
