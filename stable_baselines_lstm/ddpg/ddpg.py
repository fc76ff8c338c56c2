"""Deep deterministic policy gradient (Lillicrap et al. 2016): TD3 with one critic, no delay and no target noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from typing_extensions import Self

from .._engine.aliases import Arguments, GivenArguments, Tree
from .._engine.config.policy import Policy
from .._engine.network.architecture import NetworkOptions
from .._engine.off_policy.trainer import OffPolicyTrainer
from .._engine.unsupported import missing_names
from ..algorithms import (
    Algorithm,
    Config,
    ContinuousRLModel,
    Network,
    ParameterNoise,
    Recommendation,
    ReplayLearner,
    Role,
    StepSettings,
)
from ..common._callback_hooks import CallbackHooks
from ..common._conventions import replay_conventions
from ..common.callbacks import Callbacks
from ..common.noise import AdaptiveParamNoiseSpec
from ..losses import NO_CLIP, Array, Batch, Loss, Ops, TowerOutputs
from ..settings import LEARNING_RATES, Count, CountOrZero, Fraction, LogRange, NonNegative, Positive, Schedule, setting
from ..td3.td3 import ActorLoss, CriticLoss, DeterministicActorCritic, DeterministicConfig
from ._watching import Watching
from .policies import DDPGPolicy

__all__ = ["DDPG"]
__getattr__ = missing_names(__name__)

_A_RANGE = Meta(description="a lowest value, and a highest")
_Range = Annotated[Sequence[float], _A_RANGE] | Annotated[np.ndarray, _A_RANGE]
_UNBOUNDED = (-math.inf, math.inf)


class DDPGConfig(DeterministicConfig):
    horizon_setting: ClassVar = "nb_rollout_steps"

    nb_rollout_steps: Count = setting(100, "The number of steps that each environment takes between two updates.")
    nb_train_steps: CountOrZero = setting(50, "The number of gradient steps in an update.")
    learning_starts: CountOrZero = 0
    tau: Fraction = 0.001
    actor_lr: NonNegative | Schedule = setting(1e-4, "The actor's learning rate.", search=LogRange(1e-5, 3e-3))
    critic_lr: NonNegative | Schedule = setting(1e-3, "The critic's learning rate.", search=LEARNING_RATES)
    critic_l2_reg: NonNegative = setting(0.0, "The weight of a penalty on the critic's hidden layers.")
    clip_norm: Positive | None = setting(None, "Clip each array's gradient to this norm.")
    reward_scale: float = setting(1.0, "A factor on the rewards.")
    param_noise: AdaptiveParamNoiseSpec | None = setting(
        None, "Explore by noise on the actor's weights.", differs_by_rank=True
    )
    param_noise_adaption_interval: Count = setting(50, "The number of gradient steps between two changes of its size.")
    normalize_observations: bool | None = False
    normalize_returns: bool = setting(
        False, "With `enable_popart`, the same as `normalize_values`. Alone it does nothing."
    )
    enable_popart: bool = setting(False, "See `normalize_returns`.")
    observation_range: _Range = setting(_UNBOUNDED, "Observations are clipped to it. Upstream's default is ±5.")
    return_range: _Range = setting(_UNBOUNDED, "Values are clipped to it, in the critic's units.")
    eval_env: object = setting(
        None, "Rank 0 plays in this environment after each rollout, for the log.", is_saved=False, is_flag=False
    )
    nb_eval_steps: CountOrZero = setting(100, "The number of steps that it plays there.")
    render: bool = setting(False, "Rank 0 draws each step.")
    render_eval: bool = setting(False, "Rank 0 draws each step of `eval_env`.")
    memory_limit: Count | None = setting(None, "Another name for `buffer_size`.", is_flag=False)
    memory_policy: object = setting(None, "Has no effect.", is_flag=False)

    @property
    def gradient_steps_per_update(self) -> int:
        return self.nb_train_steps

    @property
    def reward_factor(self) -> float:
        return self.reward_scale

    def canonical(self) -> Self:
        return (
            super()
            .canonical()
            .with_values(
                buffer_size=self.buffer_size if self.memory_limit is None else self.memory_limit,
                memory_limit=None,
                memory_policy=None,
                normalize_values=True if self.normalize_returns and self.enable_popart else self.normalize_values,
            )
        )

    def check(self) -> None:
        super().check()
        for name in ("observation_range", "return_range"):
            given = getattr(self, name)
            if np.shape(given) != (2,) or not given[0] < given[1]:
                raise ValueError(f"{name} is {given!r}; expected {_A_RANGE.description}")

    def make_algorithm(self) -> "_DDPG":
        return _DDPG(self)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return super().recommended(advice, n_envs, given) | {
            "actor_lr": 5e-4,
            "critic_lr": 1e-3,
            "tau": 0.01,
            "nb_rollout_steps": 4,
            "nb_train_steps": n_envs,
            "action_noise": 0.15,
            "normalize_observations": True,
        }


def _finite(limits: _Range) -> tuple[float, float]:
    return max(float(limits[0]), -NO_CLIP), min(float(limits[1]), NO_CLIP)


@dataclass(frozen=True)
class _WeightDecay(Loss[TowerOutputs]):
    """½·Σw² over the critic's kernels and gains, but for its last layer."""

    name: ClassVar = "critic_l2"

    def per_step(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        names = [name for name in outputs.network.layout.names(Role.VALUE) if "qf_output" not in name]
        kernels = [
            ops.reshape(outputs.weight(x), (-1,)) for x in names if x.endswith(("/kernel:0", "/w:0", "/gamma:0"))
        ]
        return 0.5 * sum(ops.total(x * x) for x in kernels) * ops.to_float(batch.valid)


class _DDPG(DeterministicActorCritic):
    config: DDPGConfig

    def losses(self, learner: ReplayLearner) -> Sequence[Loss]:
        min_value, max_value = _finite(self.config.return_range)
        losses: list[Loss] = [
            CriticLoss(head="qf1", min_value=min_value, max_value=max_value),
            ActorLoss(min_value=min_value, max_value=max_value),
        ]
        if self.config.critic_l2_reg:
            losses.append(_WeightDecay(weight=self.config.critic_l2_reg))
        return losses

    def step_settings(self, learner: ReplayLearner) -> StepSettings:
        return StepSettings(
            policy_learning_rate=self.config.actor_lr,
            value_learning_rate=self.config.critic_lr,
            tau=self.config.tau,
            max_grad_norm=self.config.clip_norm or 0.0,
        )

    def parameter_noise(self, network: Network, steps: int, total_timesteps: float) -> ParameterNoise | None:
        config = self.config
        if (spec := config.param_noise) is None:
            return None
        gradient_steps = self.n_steps // config.nb_rollout_steps * config.nb_train_steps
        adaptations = math.ceil(gradient_steps / config.param_noise_adaption_interval)
        return ParameterNoise(
            initial_stddev=spec.initial_stddev,
            distance=spec.desired_action_stddev**2,
            factor=spec.adoption_coefficient**adaptations,
        )


class _DDPGTrainer(OffPolicyTrainer):
    """`observation_range` is a part of the network, and `param_noise` shows users the noise's present size."""

    config: DDPGConfig

    def amended(self, options: NetworkOptions) -> NetworkOptions:
        limits = _finite(self.config.observation_range)
        return replace(options, observation_range=None if limits == _finite(_UNBOUNDED) else limits)

    def options_for(self, inputs: Tree) -> NetworkOptions:
        """An agent keeps the clip that it was trained with, unless this model has one of its own."""
        options = super().options_for(inputs)
        saved = inputs["observation_range"]
        return replace(options, observation_range=options.observation_range or (saved and tuple(saved)))

    def adopt(self, policy: Policy, options: NetworkOptions) -> None:
        super().adopt(policy, options)
        if options.observation_range not in (None, _finite(self.config.observation_range)):
            self.config = self.config.with_values(observation_range=options.observation_range)

    def make_algorithm(self, config: Config) -> Algorithm:
        if (spec := self.config.param_noise) is not None:
            spec.current_stddev = float(self.state.buffers.get("parameter_noise", spec.current_stddev))
        return super().make_algorithm(config)


class DDPG(ContinuousRLModel):
    """DDPG (Lillicrap et al. 2016), for a bounded Box of actions. Its policies are in `ddpg.policies`."""

    policy_base = DDPGPolicy
    trainer_class = _DDPGTrainer
    config_class = DDPGConfig
    positional_settings = (
        "gamma memory_policy eval_env nb_train_steps nb_rollout_steps nb_eval_steps param_noise action_noise "
        "normalize_observations tau batch_size param_noise_adaption_interval normalize_returns enable_popart "
        "observation_range critic_l2_reg return_range actor_lr critic_lr clip_norm reward_scale render render_eval "
        "memory_limit buffer_size random_exploration verbose tensorboard_log _init_setup_model policy_kwargs "
        "full_tensorboard_log seed n_cpu_tf_sess"
    )
    _conventions: ClassVar = replay_conventions(
        log_interval=100,
        unit="iterations",
        renamed={
            "ep_rewmean": "rollout/return_history",
            "eplenmean": "rollout/episode_steps",
            "policy_loss": "train/loss_actor",
            "qf1_loss": "train/loss_critic",
            "time_elapsed": "total/duration",
            "fps": "total/steps_per_second",
            "episodes": "total/episodes",
            "total timesteps": "total/steps",
        },
    )

    def _hooks(self, callback: Callbacks) -> CallbackHooks:
        if self.rank > 0 or (self.eval_env is None and not self.render):
            return super()._hooks(callback)
        if callback is None:
            return super()._hooks([Watching()])
        return super()._hooks([*callback, Watching()] if isinstance(callback, Sequence) else [callback, Watching()])
