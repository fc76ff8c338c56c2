"""PPO1: its arguments, and its log."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np

from .. import _checks
from ..common.base_class import ActorCriticRLModel, _same_space
from ..common.schedules import SCHEDULES
from ..learner import ppo
from ..learner.adaptive import AdaptiveAdam
from ..learner.advantage_statistics import of_rollout
from ..learner.settings import PPOSettings
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from ..training.model import OnPolicyModel
from ..training.reporting import Progress
from ..training.saved_code import scheduled

__all__ = ["PPO1"]

_Schedulable = float | Callable[[float], float]


class PPO1(OnPolicyModel):
    """Proximal policy optimisation (Schulman et al. 2017), in one process or on all ranks of an MPI job.

    Args:
        policy: A class of `common.policies`, a subclass of one, or its name.
        env: An environment, an id, a list of those, a VecEnv, or a gymnasium vector environment.
        gamma: The discount.
        timesteps_per_actorbatch: Steps of each environment of each rank in a rollout.
        clip_param: How far the probability ratio may leave 1.
        entcoeff: The weight of the entropy bonus.
        optim_epochs: Passes over each rollout.
        optim_stepsize: Adam's step size.
        optim_batchsize: Steps of each rank in a minibatch, rounded down to whole sequences; None for all.
        lam: The λ of generalised advantage estimation.
        adam_epsilon: Adam's ε.
        schedule: Scales `optim_stepsize` and `clip_param`: "linear", "constant", "double_linear_con", "middle_drop"
            or "double_middle_drop". Those two and `entcoeff` may instead be functions of the remaining share of
            training, such as a `PolynomialDecay`, which `schedule` leaves alone.
        verbose: 1 prints a table after each iteration.
        tensorboard_log: A folder for TensorBoard's events.
        policy_kwargs: Arguments of the policy.
        full_tensorboard_log: Accepted, and has no effect.
        seed: Makes a run repeatable. Give all ranks the same; each derives its own streams.
        n_cpu_tf_sess: TensorFlow's threads; None chooses.
        sequence_length: Steps that gradients flow back through; 16 by default.
        normalize_observations: Standardise vector observations by running statistics. On by default with an LSTM.
        normalize_values: Learn values in units of the discounted return's spread. On by default with an LSTM.
        bootstrap_time_limits: Value an episode that was cut short by its last observation, and not as ended.
        reward_streams: Names, each with a `RewardStream` or a dict of its fields.
        comm: An mpi4py communicator; by default all ranks that the launcher started.
        clip_value: How far a value may move from the rollout's, in normalised units. True uses the clip range.
        vf_coef: The weight of the values' mean squared error.
        max_grad_norm: Scale longer gradients down to this norm.
        target_kl: End an update once the KL from the rollout's policy passes 1.5 times this.
        adaptive_stepsize: Shrink the step size when the advantages vary less than they have on average, as they do
            once a task is solved. On by default with an LSTM.
        divcoeff: Rewards giving the actions taken other probabilities than `peers` do.
        sepcoeff: Penalises a small KL to any of `peers`.
        peers: Other models with the same spaces. They are only read.
    """

    _name, _horizon_name = "PPO1", "timesteps_per_actorbatch"
    _recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True}

    timesteps_per_actorbatch: int
    clip_param: _Schedulable
    entcoeff: _Schedulable
    optim_epochs: int
    optim_stepsize: _Schedulable
    optim_batchsize: int | None
    adam_epsilon: float
    schedule: str
    clip_value: float | bool | None
    vf_coef: float
    max_grad_norm: float | None
    target_kl: float | None
    adaptive_stepsize: bool | None
    divcoeff: float
    sepcoeff: float

    def __init__(
        self,
        policy: Any,
        env: Any,
        gamma: float = 0.99,
        timesteps_per_actorbatch: int = 256,
        clip_param: _Schedulable = 0.2,
        entcoeff: _Schedulable = 0.01,
        optim_epochs: int = 4,
        optim_stepsize: _Schedulable = 1e-3,
        optim_batchsize: int | None = 64,
        lam: float = 0.95,
        adam_epsilon: float = 1e-5,
        schedule: str = "linear",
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
        clip_value: float | bool | None = None,
        vf_coef: float = 1.0,
        max_grad_norm: float | None = None,
        target_kl: float | None = None,
        adaptive_stepsize: bool | None = None,
        divcoeff: float = 0.0,
        sepcoeff: float = 0.0,
        peers: Sequence[ActorCriticRLModel] = (),
    ) -> None:
        self.peers = peers
        super().__init__(locals())
        if self.observation_space is not None:
            self._checked_peers()

    def learn(
        self,
        total_timesteps: float,
        callback: Any = None,
        log_interval: int = 100,
        tb_log_name: str = "PPO1",
        reset_num_timesteps: bool = True,
        *,
        seed: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_interval: float = 60.0,
        progress_bar: bool = False,
        stall_timeout: float | None = None,
    ) -> "PPO1":
        """Train. Under `mpirun`, every rank must call it.

        Args:
            total_timesteps: Steps of all environments of all ranks, rounded up to whole rollouts.
            callback: A `BaseCallback`, a function of `(locals, globals)`, or a list of those.
            log_interval: As upstream, without effect: every iteration is logged.
            tb_log_name: The run's name in `tensorboard_log`.
            reset_num_timesteps: If False, `num_timesteps` and the TensorBoard run go on from the last call.
            seed: Calls `set_random_seed` first.
            checkpoint_dir: Resume from this folder, and write to it periodically and on SIGTERM or Ctrl-C.
            checkpoint_interval: Seconds between checkpoints.
            progress_bar: Show the return and the time left.
            stall_timeout: End the job with a `StallError` if an environment takes this many seconds to answer.
        """
        return self._learn(locals())

    def _new_adam(self) -> Adam:
        return AdaptiveAdam(self._agent.network.layout.trainable.stop, epsilon=self.adam_epsilon)

    def _settings(self, remaining: float) -> PPOSettings:
        if self.schedule not in SCHEDULES:
            raise _checks.unknown("schedule", self.schedule, SCHEDULES)
        _checks.number("adam_epsilon", self.adam_epsilon, above=True)
        factor, rollout = SCHEDULES[self.schedule](1 - remaining), self._horizon * self.n_envs

        def annealed(name: str) -> float:
            value = getattr(self, name)
            return scheduled(name, value, remaining, _checks.number) * (1.0 if callable(value) else factor)

        def optional(name: str) -> float | None:
            value = getattr(self, name)
            return None if value is None or value is False else _checks.number(name, value, above=True)

        batch_steps = rollout if self.optim_batchsize is None else self.optim_batchsize
        adaptive = self.policy.recurrent if self.adaptive_stepsize is None else self.adaptive_stepsize
        return PPOSettings(
            epochs=_checks.count("optim_epochs", self.optim_epochs),
            batch_steps=_checks.count("optim_batchsize", batch_steps),
            stepsize=annealed("optim_stepsize"),
            clip=annealed("clip_param"),
            entropy_coefficient=scheduled("entcoeff", self.entcoeff, remaining, partial(_checks.number, low=-math.inf)),
            value_coefficient=_checks.number("vf_coef", self.vf_coef),
            value_clip=annealed("clip_param") if self.clip_value is True else optional("clip_value"),
            max_grad_norm=optional("max_grad_norm"),
            target_kl=optional("target_kl"),
            diversity_coefficient=_checks.number("divcoeff", self.divcoeff),
            separation_coefficient=_checks.number("sepcoeff", self.sepcoeff),
            adaptive=_checks.flag("adaptive_stepsize", adaptive),
        )

    def _update(
        self, data: Sequences, settings: PPOSettings, group: Group, rng: np.random.Generator
    ) -> dict[str, float]:
        optimizer, standard = cast(AdaptiveAdam, self._optimizer()), of_rollout(data, group)
        if settings.adaptive:
            share = optimizer.earned_share(self._agent, standard)
            settings = replace(settings, stepsize=settings.stepsize * math.sqrt(share))
        last = ppo.update(self._agent, optimizer, data, standard, settings, group, rng, self.n_envs)[-1]
        row = {
            "loss_pol_surr": last["policy"],
            "loss_pol_entpen": -settings.entropy_coefficient * last["entropy"],
            "loss_vf_loss": last["value"],
            "loss_kl": last["kl"],
            "loss_ent": last["entropy"],
            "approxkl": last["approximate_kl"],
            "clipfrac": last["clip_fraction"],
            "stepsize": settings.stepsize,
        }
        return (
            row if data.peer_heads is None else row | {"diversity": last["diversity"], "closeness": last["separation"]}
        )

    def _progress_row(self, progress: Progress, explained_variance: float) -> dict[str, float]:
        return {"ev_tdlam_before": explained_variance, **progress.episode_row(self.num_timesteps)}

    def _peers(self) -> list[ActorCriticRLModel]:
        if not (self.divcoeff or self.sepcoeff):
            return []
        if not (peers := self._checked_peers()):
            raise ValueError("divcoeff or sepcoeff is set, but there are no peers; pass peers=[model], or set .peers")
        return peers

    def _checked_peers(self) -> list[ActorCriticRLModel]:
        """Without this model itself, so that all members of a group can be given one list."""
        if not isinstance(self.peers, list | tuple) or not all(isinstance(p, ActorCriticRLModel) for p in self.peers):
            raise TypeError(f"peers is {self.peers!r}; expected a list of models")
        for index, peer in enumerate(self.peers):
            for name in ("observation_space", "action_space"):
                if not _same_space(getattr(peer, name), getattr(self, name)):
                    raise ValueError(
                        f"peer {index} has the {name} {getattr(peer, name)}; expected {getattr(self, name)}"
                    )
        return [peer for peer in self.peers if peer is not self]
