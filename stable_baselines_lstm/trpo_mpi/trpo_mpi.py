"""TRPO: its arguments, and its log."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np

from .. import _checks, logger
from ..learner import trust_region
from ..learner.adaptive import AdaptiveAdam
from ..learner.advantage_statistics import of_rollout
from ..learner.settings import TrustRegionSettings
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from ..training.model import OnPolicyModel
from ..training.reporting import Progress
from ..training.saved_code import scheduled

__all__ = ["TRPO"]

_Schedulable = float | Callable[[float], float]


class TRPO(OnPolicyModel):
    """Trust region policy optimisation (Schulman et al. 2015), in one process or on all ranks of an MPI job.

    Arguments that are not listed here are `PPO1`'s. With an LSTM, the critic gets a network of its own by default.

    Args:
        timesteps_per_batch: Steps of each environment of each rank in a rollout.
        max_kl: The size of the trust region, or a function of the remaining share of training.
        cg_iters: Iterations of conjugate gradient.
        entcoeff: The weight of the entropy bonus, or such a function.
        cg_damping: Added to the Fisher matrix's diagonal.
        vf_stepsize: Adam's step size in the value fit, or such a function.
        vf_iters: Passes of the value fit over each rollout.
        adaptive_kl: Shrink the trust region when the advantages vary less than they have on average, as they do once
            a task is solved. On by default with an LSTM.
    """

    _name, _horizon_name = "TRPO", "timesteps_per_batch"
    _recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True, "separate_critic": True}
    _episode_window = 40

    timesteps_per_batch: int
    max_kl: _Schedulable
    cg_iters: int
    entcoeff: _Schedulable
    cg_damping: float
    vf_stepsize: _Schedulable
    vf_iters: int
    adaptive_kl: bool | None

    def __init__(
        self,
        policy: Any,
        env: Any,
        gamma: float = 0.99,
        timesteps_per_batch: int = 1024,
        max_kl: _Schedulable = 0.01,
        cg_iters: int = 10,
        lam: float = 0.98,
        entcoeff: _Schedulable = 0.0,
        cg_damping: float = 1e-2,
        vf_stepsize: _Schedulable = 3e-4,
        vf_iters: int = 3,
        verbose: int = 0,
        tensorboard_log: str | os.PathLike[str] | None = None,
        _init_setup_model: bool = True,
        policy_kwargs: Mapping[str, Any] | None = None,
        full_tensorboard_log: bool = False,
        seed: int | None = None,
        n_cpu_tf_sess: int | None = 1,
        *,
        sequence_length: int | None = None,
        normalize_observations: bool | None = None,
        normalize_values: bool | None = None,
        bootstrap_time_limits: bool = True,
        reward_streams: Mapping[str, Any] | None = None,
        comm: Any = None,
        adaptive_kl: bool | None = None,
    ) -> None:
        super().__init__(locals())

    def learn(
        self,
        total_timesteps: float,
        callback: Any = None,
        log_interval: int = 100,
        tb_log_name: str = "TRPO",
        reset_num_timesteps: bool = True,
        *,
        seed: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_interval: float = 60.0,
        progress_bar: bool = False,
        stall_timeout: float | None = None,
    ) -> "TRPO":
        """As `PPO1.learn`."""
        return self._learn(locals())

    def _new_adam(self) -> Adam:
        part = self._agent.network.layout.value
        return AdaptiveAdam(part.stop - part.start)

    def _settings(self, remaining: float) -> TrustRegionSettings:
        return TrustRegionSettings(
            max_kl=scheduled("max_kl", self.max_kl, remaining, _checks.number),
            cg_iterations=_checks.count("cg_iters", self.cg_iters),
            cg_damping=_checks.number("cg_damping", self.cg_damping),
            entropy_coefficient=scheduled("entcoeff", self.entcoeff, remaining, partial(_checks.number, low=-math.inf)),
            value_stepsize=scheduled("vf_stepsize", self.vf_stepsize, remaining, _checks.number),
            value_epochs=_checks.count("vf_iters", self.vf_iters, least=0),
            adaptive=_checks.flag(
                "adaptive_kl", self.policy.recurrent if self.adaptive_kl is None else self.adaptive_kl
            ),
        )

    def _update(
        self, data: Sequences, settings: TrustRegionSettings, group: Group, rng: np.random.Generator
    ) -> dict[str, float]:
        optimizer, standard = cast(AdaptiveAdam, self._optimizer()), of_rollout(data, group)
        if settings.adaptive:
            settings = replace(settings, max_kl=settings.max_kl * optimizer.earned_share(self._agent, standard))
        outcome = trust_region.update(self._agent, optimizer, data, standard, settings, group, rng, self.n_envs)
        if outcome.skipped is not None and self.verbose >= 1 and group.rank == 0:
            logger.warn(f"The policy step was skipped: {outcome.skipped}")
        bonus = settings.entropy_coefficient * outcome.entropy
        return {
            "optimgain": outcome.surrogate + bonus,
            "meankl": outcome.kl,
            "entloss": bonus,
            "surrgain": outcome.surrogate,
            "entropy": outcome.entropy,
            "value_loss": outcome.value_loss,
            "kl_bound": settings.max_kl,
            "step_fraction": outcome.step_fraction,
            "step_skipped": int(outcome.skipped is not None),
        }

    def _move_statistics(
        self, move: Callable[[], None], data: Sequences, settings: TrustRegionSettings, group: Group
    ) -> dict[str, float]:
        before = self._agent.flat.copy()
        move()
        return {"statistics_kl": trust_region.restrain_statistics(before, self._agent, data, settings.max_kl, group)}

    def _progress_row(self, progress: Progress, explained_variance: float) -> dict[str, float]:
        return {"explained_variance_tdlam_before": explained_variance, **progress.episode_row(self.num_timesteps)}
