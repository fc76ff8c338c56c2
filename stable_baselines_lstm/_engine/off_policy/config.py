"""The settings that off-policy algorithms share."""

from collections.abc import Callable
from enum import Enum
from typing import Annotated, ClassVar, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Meta
from typing_extensions import Self

from ...optimizers import LayerwiseOptimizer
from ..aliases import Arguments, GivenArguments
from ..config.config import Config
from ..config.recommendation import Recommendation
from ..config.settings import Count, CountOrZero, Fraction, LogRange, NonNegative, setting
from ..replay.noise import NormalActionNoise
from ..rollout.survey import Survey

Noise = Annotated[Callable[[], np.ndarray], Meta(description="an ActionNoise")]

_LONGEST_RECOMMENDED_SEQUENCE = 256
_LONGEST_WHOLE_EPISODE = 128


class OffPolicyConfig(Config):
    """The base of an off-policy algorithm's config."""

    horizon_setting: ClassVar[str] = "train_freq"  # the one for the steps between two updates
    recurrent_defaults: ClassVar = {"normalize_observations": True}
    can_normalize_values: ClassVar[bool] = False

    buffer_size: Count = setting(50_000, "The number of observations in each rank's replay buffer.")
    normalize_rewards: bool = setting(
        False, "Divide rewards by their root mean square, so that their units do not matter."
    )
    batch_size: Count = setting(
        64, "The number of steps in each rank's batch; with memory, the number of sequences.", search=[32, 64, 128, 256]
    )
    learning_starts: CountOrZero = setting(100, "The number of steps before the first gradient step.")
    n_step: Count = setting(1, "The number of rewards in a target, before it bootstraps.", search=[1, 3, 5])
    burn_in: CountOrZero | None = setting(
        None, "How many of a sequence's steps only warm the stored memory up; a quarter by default."
    )
    refresh_states: bool = setting(
        False, "Work the stored memory states out anew, each time a tenth of the replay buffer is new."
    )
    memory_stepsize: NonNegative = setting(1.0, "A factor on the learning rate of the memory's weights.")
    rollout_steps: Count = setting(
        32, "The least number of steps of each environment whose gradient steps are taken together, which is faster."
    )
    goal_selection_strategy: Literal["future", "final", "episode", "random"] | None = setting(
        None, "Replay with hindsight, as `HER` does."
    )
    n_sampled_goal: CountOrZero = setting(4, "The number of steps that get another goal, for each that keeps its own.")

    @property
    def steps_per_update(self) -> int:
        """After this many steps of each environment, `gradient_steps_per_update` are due."""
        return getattr(self, self.horizon_setting)

    @property
    def gradient_steps_per_update(self) -> int:
        return 1

    @property
    def reward_factor(self) -> float:
        return 1.0

    @property
    def horizon(self) -> int:
        return self.steps_per_update * -(-self.rollout_steps // self.steps_per_update)

    @property
    def steps_in_a_sequence(self) -> int:
        return (self.sequence_length or 16) if self.policy.recurrent else 1

    @property
    def burn_in_steps(self) -> int:
        return self.steps_in_a_sequence // 4 if self.burn_in is None else self.burn_in

    def make_action_noise(self, shape: tuple[int, ...]) -> Noise | None:
        """What is added to actions of this shape, to explore."""
        return None

    def canonical(self) -> Self:
        strategy: object = self.goal_selection_strategy
        name = strategy.name.lower() if isinstance(strategy, Enum) else strategy
        return super().canonical().with_values(goal_selection_strategy=name)

    def check(self) -> None:
        name = type(self).__name__.removesuffix("Config")
        if self.reward_streams is not None:
            raise ValueError(f"{name} has no reward_streams; leave it out")
        if isinstance(self.optimizer, LayerwiseOptimizer):
            raise ValueError(
                f"{name} cannot use {type(self.optimizer).__name__}, which needs a stochastic policy's rollouts"
            )
        if self.normalize_values and not self.can_normalize_values:
            raise ValueError(f"{name} has no normalize_values; leave it out")
        if self.burn_in_steps >= self.steps_in_a_sequence:
            hint = "" if self.policy.recurrent else ", which is 1 without memory"
            raise ValueError(
                f"burn_in is {self.burn_in}; expected less than the sequence_length of {self.steps_in_a_sequence}{hint}"
            )

    @classmethod
    def recommended_n_envs(cls, advice: Recommendation) -> int:
        return 1

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        network = {key: x for key, x in advice.policy_kwargs.items() if key not in ("net_arch", "autoregressive")}
        length = min(advice.sequence_length, _LONGEST_RECOMMENDED_SEQUENCE)
        return {
            "policy": "LstmPolicy",
            "policy_kwargs": network,
            "gamma": advice.gamma,
            "buffer_size": 300_000,
            "sequence_length": length,
            "burn_in": min(4, length // 4),
            "batch_size": max(4, _LONGEST_RECOMMENDED_SEQUENCE // length),
            "n_step": 3,
        }


class ContinuousConfig(OffPolicyConfig):
    """The base of the config of an off-policy algorithm for continuous actions."""

    tau: Fraction = setting(0.005, "The Polyak coefficient of the target network.", search=LogRange(1e-3, 0.05))
    action_noise: NonNegative | Noise | None = setting(
        None, "A noise from `common.noise`, or the standard deviation of a Gaussian one.", differs_by_rank=True
    )
    random_exploration: Fraction = setting(0.0, "The probability of a random action.")

    def make_action_noise(self, shape: tuple[int, ...]) -> Noise | None:
        if self.action_noise is None or callable(self.action_noise):
            return self.action_noise
        return NormalActionNoise(np.zeros(shape), self.action_noise)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        arguments = super().recommended(advice, n_envs, given)
        arguments["policy_kwargs"] |= {"layers": [128, 128], "layer_norm": True}
        arguments["policy_kwargs"]["observation_clip"] = 50.0  # a reading that is shown only once lies far out
        arguments |= {
            "normalize_rewards": True,
            "refresh_states": True,
            "memory_stepsize": 0.1,
            "learning_starts": 1000,
        }
        if not _suits_traces(advice):
            return arguments
        # Traces need no gradient through time, and many short sequences teach a critic more than a few long ones.
        arguments["policy_kwargs"] |= {"memory": "traces", "n_lstm": _traced_inputs(advice.survey)}
        return arguments | {"sequence_length": 4, "burn_in": 1, "batch_size": 48}


def _suits_traces(advice: Recommendation) -> bool:
    """A physical system whose episodes are too long, or may become so, to be learned from whole."""
    task = advice.survey
    is_short = len(set(task.lengths)) == 1 and task.lengths[0] <= _LONGEST_WHOLE_EPISODE
    return task.smooth_share > 0 and not is_short and not task.largest and task.longest_list is None


def _traced_inputs(task: Survey) -> int:
    """The observation, the previous action, and room for the previous reward."""
    return spaces.flatdim(task.observation_space) + spaces.flatdim(task.action_space) + 1
