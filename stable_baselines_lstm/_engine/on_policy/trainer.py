"""The trainer of algorithms that learn from their latest rollout."""

import numpy as np

from ..rollout.collector import Collector, RolloutConfig
from ..rollout.exploring import Explorer
from ..trainer.trainer import Trainer
from .config import OnPolicyConfig


class OnPolicyTrainer(Trainer):
    config: OnPolicyConfig

    def rollout_config(self) -> RolloutConfig:
        config = self.config.checked
        return RolloutConfig(
            horizon=config.horizon,
            sequence_length=config.steps_in_a_sequence(self.n_envs) if config.policy.recurrent else 1,
            streams=config.streams(),
            bootstrap_time_limits=config.bootstrap_time_limits,
        )

    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        return Explorer(collector, rng)

    def largest_batch(self) -> tuple[int, str]:
        return self.rollout_config().sequence_length, "sequence_length"
