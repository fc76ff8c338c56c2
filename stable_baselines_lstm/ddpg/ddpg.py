"""Deep deterministic policy gradient (Lillicrap et al. 2016): TD3 with one critic, no delay and no target noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._engine import checks
from .._engine.learning.off_policy import ParameterNoise
from .._engine.learning.target_step import StepSettings
from .._engine.network.architecture import NetworkOptions
from .._engine.network.towers import TowerOutputs
from .._engine.ops import Array, Ops
from .._engine.parameters import Role
from .._engine.unsupported import missing_names
from .._models.built_model import Folder
from .._models.conventions import replay_conventions
from .._models.recommendation import Recommendation
from ..common.noise import ActionNoise, AdaptiveParamNoiseSpec
from ..common.schedules import Schedulable
from ..losses import Batch, Loss
from ..losses.terms import NO_CLIP
from ..td3.td3 import _ActorLoss, _CriticLoss, _Deterministic, _Td3
from ._watching import Watching
from .policies import DDPGPolicy

__all__ = ["DDPG"]
__getattr__ = missing_names(__name__)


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


@dataclass(eq=False, repr=False)
class _Leading:
    """This puts `normalize_observations`, which other algorithms take only by name, in upstream's position."""

    policy: Any
    env: Any
    gamma: float = 0.99
    memory_policy: Any = None
    eval_env: Any = None
    nb_train_steps: int = 50
    nb_rollout_steps: int = 100
    nb_eval_steps: int = 100
    param_noise: AdaptiveParamNoiseSpec | None = None
    action_noise: ActionNoise | float | None = None
    normalize_observations: bool | None = False


@dataclass(eq=False, repr=False)
class DDPG(_Deterministic, _Leading):
    """DDPG, for a bounded Box of actions, in one process or on all ranks of an MPI job.

    Arguments that are not listed here are `SAC`'s. `memory_policy` has no effect, and `memory_limit` is `buffer_size`.

    Args:
        policy: A class of `ddpg.policies`, or its name.
        eval_env: Rank 0 plays `nb_eval_steps` in it after each rollout, for the log.
        nb_train_steps: Gradient steps for every `nb_rollout_steps` steps of each environment.
        param_noise: Explore by noise on the actor's weights. Its size adapts once in `param_noise_adaption_interval`
            gradient steps.
        normalize_returns: With `enable_popart`, the same as TD3's `normalize_values`. Alone it has no effect.
        observation_range: Observations are clipped to it, whether or not they are normalised. Upstream's default is ±5.
        critic_l2_reg: The weight of a penalty on the critic's hidden layers.
        return_range: Values are clipped to it, in the critic's units.
        clip_norm: Clip each array's gradient to this norm.
        reward_scale: Multiplies the rewards.
        render: Rank 0 draws each step; `render_eval`, each of `eval_env`.
    """

    _name: ClassVar = "DDPG"
    _policy_base: ClassVar = DDPGPolicy
    _horizon_name: ClassVar = "nb_rollout_steps"
    _conventions: ClassVar = replay_conventions(
        100,
        "iterations",
        ep_rewmean="rollout/return_history",
        eplenmean="rollout/episode_steps",
        policy_loss="train/loss_actor",
        qf1_loss="train/loss_critic",
        time_elapsed="total/duration",
        fps="total/steps_per_second",
        episodes="total/episodes",
        total_timesteps="total/steps",
    )

    normalize_observations: bool | None = False
    tau: float = 0.001
    batch_size: int = 128
    param_noise_adaption_interval: int = 50
    normalize_returns: bool = False
    enable_popart: bool = False
    observation_range: Sequence[float] = (-math.inf, math.inf)
    critic_l2_reg: float = 0.0
    return_range: Sequence[float] = (-math.inf, math.inf)
    actor_lr: Schedulable = 1e-4
    critic_lr: Schedulable = 1e-3
    clip_norm: float | None = None
    reward_scale: float = 1.0
    render: bool = False
    render_eval: bool = False
    memory_limit: int | None = None
    buffer_size: int = 50_000
    random_exploration: float = 0.0
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = 1
    _: KW_ONLY
    learning_starts: int = 0

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, environments: int) -> dict[str, Any]:
        return {
            "actor_lr": 5e-4,
            "critic_lr": 1e-3,
            "tau": 0.01,
            "nb_rollout_steps": 2,
            "nb_train_steps": environments,
            "learning_starts": 1000,
            "action_noise": 0.15,
            "normalize_observations": True,
        }

    def _check_settings(self) -> None:
        if self.memory_limit is not None:
            self.buffer_size = self.memory_limit
            self.memory_limit = None
        self.memory_policy = None
        if checks.flag("normalize_returns", self.normalize_returns) and checks.flag(
            "enable_popart", self.enable_popart
        ):
            self.normalize_values = True
        super()._check_settings()

    def _algorithm(self, remaining: float) -> _Td3:
        step_settings = StepSettings(
            policy_learning_rate=self._scheduled("actor_lr", remaining),
            value_learning_rate=self._scheduled("critic_lr", remaining),
            tau=checks.number("tau", self.tau, 0, 1),
            max_grad_norm=self._positive_or_none("clip_norm") or 0.0,
        )
        min_value, max_value = self._range("return_range")
        other_losses: list[Loss] = [_ActorLoss(min_value=min_value, max_value=max_value)]
        if checks.number("critic_l2_reg", self.critic_l2_reg):
            other_losses.append(_WeightDecay(self.critic_l2_reg))
        reward_scale = checks.number("reward_scale", self.reward_scale, -math.inf)
        return _Td3(
            **self._off_policy_arguments(step_settings, self._count("nb_train_steps", least=0), reward_scale),
            critic_losses=(_CriticLoss(head="qf1", min_value=min_value, max_value=max_value),),
            other_losses=tuple(other_losses),
        )

    def _range(self, name: str) -> tuple[float, float]:
        given = getattr(self, name)
        if np.shape(given) != (2,) or not given[0] < given[1]:
            raise ValueError(f"{name} is {given!r}; expected a lowest value, and a highest")
        return max(float(given[0]), -NO_CLIP), min(float(given[1]), NO_CLIP)

    def _amended(self, options: NetworkOptions) -> NetworkOptions:
        limits = self._range("observation_range")
        return replace(options, observation_range=None if limits == (-NO_CLIP, NO_CLIP) else limits)

    def _options_for(self, inputs: Mapping[str, Any]) -> NetworkOptions:
        """An agent keeps the clip that it was trained with, unless this model has one of its own."""
        options = super()._options_for(inputs)
        saved = inputs["observation_range"]
        return replace(options, observation_range=options.observation_range or (saved and tuple(saved)))

    def _adopt(self, policy: Any, options: NetworkOptions) -> None:
        super()._adopt(policy, options)
        if options.observation_range not in (None, self._range("observation_range")):
            self.observation_range = options.observation_range

    def _parameter_noise(self) -> ParameterNoise | None:
        if (spec := self.param_noise) is None:
            return None
        if not isinstance(spec, AdaptiveParamNoiseSpec):
            raise TypeError(f"param_noise is {spec!r}; expected a common.noise.AdaptiveParamNoiseSpec, or None")
        spec.current_stddev = float(self._workspace.state.buffers.get("parameter_noise", spec.current_stddev))
        steps = self._horizon // self._count("nb_rollout_steps") * self._count("nb_train_steps", least=0)
        factor = spec.adoption_coefficient ** math.ceil(steps / self._count("param_noise_adaption_interval"))
        return ParameterNoise(spec.initial_stddev, spec.desired_action_stddev**2, factor)

    def _callbacks(self, given: Any) -> Any:
        if self.rank > 0 or (self.eval_env is None and not self.render):
            return given
        if given is None:
            return [Watching()]
        return [*given, Watching()] if isinstance(given, list | tuple) else [given, Watching()]
