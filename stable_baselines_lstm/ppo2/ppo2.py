"""PPO2: the same update as PPO1's, behind other arguments."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .. import _checks
from .._unsupported import missing_names
from ..common._step_locals import RUNNER_VARIABLES
from ..common.math_util import safe_mean
from ..common.policies import ActorCriticPolicy
from ..common.schedules import constfn, get_schedule_fn
from ..learner import ppo
from ..learner.settings import PPOSettings
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from ..training.model import OnPolicyModel
from ..training.reporting import Progress, mean
from ..training.saved_code import scheduled

__all__ = ["PPO2", "constfn", "get_schedule_fn", "safe_mean"]

__getattr__ = missing_names(__name__)

_Schedulable = float | Callable[[float], float]
_any_number = partial(_checks.number, low=-math.inf)


class PPO2(OnPolicyModel):
    """Proximal policy optimisation with a clipped value loss and advantages standardised in each minibatch.

    Arguments that are not listed here are `PPO1`'s. Nothing is normalised by default.

    Args:
        n_steps: Steps of each environment of each rank in a rollout.
        ent_coef: The weight of the entropy bonus, or a function of the remaining share of training.
        learning_rate: Adam's step size, or such a function.
        vf_coef: The weight of half the values' mean squared error.
        nminibatches: Minibatches in each pass over a rollout.
        noptepochs: Passes over each rollout.
        cliprange: How far the probability ratio may leave 1, or such a function.
        cliprange_vf: How far a value may move, or such a function. None uses `cliprange`; below 0 is no limit.
        sequence_length: By default the whole rollout, or a minibatch if that is shorter.
    """

    _name, _horizon_name = "PPO2", "n_steps"
    _requires_vec_env = _continues_episodes = _ends_a_stopped_rollout = True
    _step_variables = RUNNER_VARIABLES
    _settings_in_locals = ("cliprange_vf",)

    n_steps: int
    ent_coef: _Schedulable
    learning_rate: _Schedulable
    vf_coef: float
    max_grad_norm: float | None
    nminibatches: int
    noptepochs: int
    cliprange: _Schedulable
    cliprange_vf: _Schedulable | None

    def __init__(
        self,
        policy: Any,
        env: Any,
        gamma: float = 0.99,
        n_steps: int = 128,
        ent_coef: _Schedulable = 0.01,
        learning_rate: _Schedulable = 2.5e-4,
        vf_coef: float = 0.5,
        max_grad_norm: float | None = 0.5,
        lam: float = 0.95,
        nminibatches: int = 4,
        noptepochs: int = 4,
        cliprange: _Schedulable = 0.2,
        cliprange_vf: _Schedulable | None = None,
        verbose: int = 0,
        tensorboard_log: str | os.PathLike[str] | None = None,
        _init_setup_model: bool = True,
        policy_kwargs: Mapping[str, Any] | None = None,
        full_tensorboard_log: bool = False,
        seed: int | None = None,
        n_cpu_tf_sess: int | None = None,
        *,
        sequence_length: int | None = None,
        normalize_observations: bool | None = None,
        normalize_values: bool | None = None,
        bootstrap_time_limits: bool = True,
        reward_streams: Mapping[str, Any] | None = None,
        comm: Any = None,
    ) -> None:
        super().__init__(locals())

    @property
    def act_model(self) -> ActorCriticPolicy:
        return self._policy

    train_model = act_model

    @property
    def model(self) -> "PPO2":
        """Itself. Upstream gives callbacks its runner as `locals["self"]`, so they ask that for its `model`."""
        return self

    @property
    def n_batch(self) -> int:
        """Steps of one rank in a rollout."""
        return self.n_envs * self._horizon

    def learn(
        self,
        total_timesteps: float,
        callback: Any = None,
        log_interval: int = 1,
        tb_log_name: str = "PPO2",
        reset_num_timesteps: bool = True,
        *,
        seed: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_interval: float = 60.0,
        progress_bar: bool = False,
        stall_timeout: float | None = None,
    ) -> "PPO2":
        """As `PPO1.learn`, but `total_timesteps` is rounded down, and one iteration in `log_interval` is logged.

        Episodes run on from one call into the next.
        """
        arguments = locals()
        if self.env is not None and 0 < _checks.number("total_timesteps", total_timesteps) < self.n_batch:
            warnings.warn(
                f"total_timesteps is {total_timesteps}, less than one rollout of {self.n_batch} steps, "
                "so nothing is learned; raise it, or lower n_steps",
                stacklevel=2,
            )
        self._check_settings()
        self.learning_rate, self.cliprange = get_schedule_fn(self.learning_rate), get_schedule_fn(self.cliprange)
        return self._learn(arguments)

    @property
    def _minibatch_steps(self) -> int:
        return -(-self.n_batch // _checks.count("nminibatches", self.nminibatches))

    def _default_sequence_length(self) -> int:
        return self._minibatch_steps

    def _new_adam(self) -> Adam:
        return Adam(self._agent.network.layout.trainable.stop, epsilon=1e-5)

    def _settings(self, remaining: float) -> PPOSettings:
        clip = scheduled("cliprange", self.cliprange, remaining, _checks.number)
        value_clip = clip
        if self.cliprange_vf is not None:
            value_clip = scheduled("cliprange_vf", self.cliprange_vf, remaining, _any_number)
        norm = self.max_grad_norm
        return PPOSettings(
            epochs=_checks.count("noptepochs", self.noptepochs),
            batch_steps=self._minibatch_steps,
            stepsize=scheduled("learning_rate", self.learning_rate, remaining, _checks.number),
            clip=clip,
            entropy_coefficient=scheduled("ent_coef", self.ent_coef, remaining, _any_number),
            value_coefficient=_checks.number("vf_coef", self.vf_coef) / 2,
            value_clip=None if value_clip < 0 else value_clip,
            max_grad_norm=None if norm is None else _checks.number("max_grad_norm", norm, above=True),
        )

    def _update(
        self, data: Sequences, settings: PPOSettings, group: Group, rng: np.random.Generator
    ) -> dict[str, float]:
        epochs = ppo.update(self._agent, self._optimizer(), data, None, settings, group, rng, self.n_envs)
        means = {term: mean([epoch[term] for epoch in epochs]) for term in epochs[0]}
        return {
            "policy_loss": means["policy"],
            "value_loss": means["value"] / 2,
            "policy_entropy": means["entropy"],
            "approxkl": means["approximate_kl"],
            "clipfrac": means["clip_fraction"],
        }

    def _progress_row(self, progress: Progress, explained_variance: float) -> dict[str, float]:
        episodes = {"ep_reward_mean": mean(progress.returns), "ep_len_mean": mean(progress.lengths)}
        return {
            "serial_timesteps": progress.iterations * self._horizon,
            "n_updates": progress.iterations,
            "total_timesteps": self.num_timesteps,
            "fps": int(progress.latest_steps / max(progress.latest_seconds, 1e-9)),
            "explained_variance": explained_variance,
            **(episodes if progress.returns else {}),
            "time_elapsed": progress.seconds,
        }

    def _logs_iteration(self, iteration: int, log_interval: int) -> bool:
        return iteration == 1 or iteration % log_interval == 0

    def _remaining(self, progress: Progress, batch_steps: int) -> float:
        whole = progress.total - (progress.total % batch_steps if progress.total < math.inf else 0)
        return max(1 - progress.steps / max(whole, 1), 0.0)

    def _has_finished(self, progress: Progress, batch_steps: int) -> bool:
        return progress.steps + batch_steps > progress.total
