"""The trainer of algorithms that learn from their latest rollout."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..config.config import Config
from ..learning.algorithm import Algorithm, OnPolicy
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

    def make_algorithm(self, config: Config) -> Algorithm:
        algorithm = super().make_algorithm(config)
        curiosity = cast(OnPolicyConfig, config).curiosity
        return replace(algorithm, curiosity=curiosity) if curiosity and isinstance(algorithm, OnPolicy) else algorithm

    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        return Explorer(collector, rng)

    def after_cloning(self, noise: np.ndarray) -> None:
        for part in self.bound.network.distribution.parts():
            scope = "/".join(["model", "action", *map(str, part.path)]) if part.path else "model"
            if (log_std := self.bound.weights.get(f"{scope}/pi/logstd:0")) is not None:
                np.minimum(log_std, np.log(noise[part.columns]), out=log_std)

    def largest_batch(self) -> tuple[int, str]:
        return self.rollout_config().sequence_length, "sequence_length"
