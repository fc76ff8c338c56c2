"""Proximal policy optimisation (Schulman et al. 2017): its loss, its update, and PPO1's arguments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from .. import optimizers
from .._engine import checks
from .._engine.learning.algorithm import OnPolicy, advantage_variance_ratio
from .._engine.learning.learner import Learner, Means
from .._engine.ops import Array, Ops
from .._models.built_model import Folder
from .._models.model import BaseModel
from .._models.recommendation import Recommendation
from ..common.base_class import ActorCriticRLModel, _same_space
from ..common.schedules import SCHEDULES, PolynomialDecay, Schedulable
from ..losses import Batch, Divergence, Diversity, Entropy, Loss, Outputs, Separation, ValueLoss
from ..losses.terms import NO_CLIP, clip, log_ratio

__all__ = ["PPO1"]

_KL_TOLERANCE = 1.5  # an update ends once the KL passes this many times `target_kl`


@dataclass(frozen=True, kw_only=True)
class _ClippedSurrogate(Loss):
    """−L_CLIP = −min(r·A, clip(r, 1 − ε, 1 + ε)·A), where r = π(a | s) / π_old(a | s) (eq. 7)."""

    name: ClassVar = "policy"
    hyperparameters: ClassVar = ("weight", "clip_range")
    clip_range: float  # ε

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        ratio = ops.exp(log_ratio(ops, batch, outputs))
        surrogate = ratio * batch.advantages
        clipped_surrogate = clip(ops, ratio, 1 - self.clip_range, 1 + self.clip_range) * batch.advantages
        return -ops.minimum(surrogate, clipped_surrogate)


@dataclass(frozen=True, kw_only=True)
class _ClipFraction(Loss):
    """For the log: 1 where the ratio r lies outside the clip range."""

    name: ClassVar = "clipfrac"
    hyperparameters: ClassVar = ("weight", "clip_range")
    trains: ClassVar = False
    clip_range: float

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        ratio = ops.exp(log_ratio(ops, batch, outputs))
        return ops.to_float(abs(ratio - 1) > self.clip_range)


@dataclass(frozen=True)
class _ApproximateKl(Loss):
    """For the log: ½·(log r)², an estimate of KL(π_old ‖ π)."""

    name: ClassVar = "approxkl"
    trains: ClassVar = False

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        log_r = log_ratio(ops, batch, outputs)
        return 0.5 * log_r * log_r


@dataclass(frozen=True, kw_only=True)
class _Ppo(OnPolicy):
    """Algorithm 1: several epochs of minibatch gradient descent on the loss of eq. 9."""

    epochs: int
    batch_size: int  # in steps
    learning_rate: float
    clip_range: float
    entropy_coefficient: float
    value_coefficient: float  # of the mean squared error
    value_clip: float | None
    max_grad_norm: float | None
    target_kl: float | None = None
    adaptive: bool = False

    def update(self, learner: Learner, data: Batch) -> dict[str, float]:
        data, advantage_std = learner.standardized(data)
        learning_rate = self.learning_rate
        if self.adaptive:
            learning_rate *= math.sqrt(advantage_variance_ratio(learner, advantage_std))
        with learner.keeping(data, with_state=True):
            for _ in range(self.epochs):
                means = self.epoch(learner, data, learning_rate, learner.minibatches(data, self.batch_size))
                if means.stopped:
                    break
        return {
            "loss_pol_surr": means["policy"],
            "loss_pol_entpen": -self.entropy_coefficient * means["entropy"],
            "loss_vf_loss": means["value"],
            "loss_kl": means["kl"],
            "loss_ent": means["entropy"],
            "approxkl": means["approxkl"],
            "clipfrac": means["clipfrac"],
            "stepsize": learning_rate,
        }

    def epoch(self, learner: Learner, data: Batch, learning_rate: float, minibatches: Sequence[Array]) -> Means:
        value_clip = NO_CLIP if self.value_clip is None else min(self.value_clip, NO_CLIP)
        losses = [
            _ClippedSurrogate(clip_range=self.clip_range),
            ValueLoss(weight=self.value_coefficient, clip=value_clip),
            Entropy(weight=-self.entropy_coefficient),
            Divergence(),
            _ApproximateKl(),
            _ClipFraction(clip_range=self.clip_range),
        ]
        limit = None if self.target_kl is None else ("kl", _KL_TOLERANCE * self.target_kl)
        return learner.descend(losses, data, learning_rate, minibatches, max_grad_norm=self.max_grad_norm, limit=limit)


@dataclass(eq=False, repr=False)
class PPO1(BaseModel):
    """Proximal policy optimisation (Schulman et al. 2017), in one process or on all ranks of an MPI job.

    Args:
        policy: A class of `common.policies`, a subclass of one, or its name.
        env: An environment, an id, a list of those, a VecEnv, or a gymnasium vector environment.
        gamma: The discount factor.
        timesteps_per_actorbatch: The number of steps that each environment of each rank takes in a rollout.
        clip_param: The clip range ε of the probability ratio.
        entcoeff: The weight of the entropy bonus.
        optim_epochs: The number of passes over each rollout.
        optim_stepsize: Adam's learning rate.
        optim_batchsize: The number of steps in each rank's minibatch, rounded down to whole sequences; None for all.
        lam: The λ of generalised advantage estimation.
        adam_epsilon: Adam's ε.
        schedule: Scales `optim_stepsize` and `clip_param`: "linear", "constant", "double_linear_con", "middle_drop"
            or "double_middle_drop". Those two and `entcoeff` may instead be functions of the remaining share of
            training, such as a `PolynomialDecay`, which `schedule` leaves alone.
        verbose: 1 prints a table after each iteration; 2 also says which backend runs each function.
        tensorboard_log: A folder for TensorBoard's events.
        policy_kwargs: Arguments of the policy.
        full_tensorboard_log: Accepted, and has no effect.
        seed: Makes a run repeatable. Give all ranks the same; each derives its own streams.
        n_cpu_tf_sess: TensorFlow's threads; None chooses.
        sequence_length: The number of steps of backpropagation through time; 16 by default.
        normalize_observations: Standardise vector observations by running statistics. On by default with an LSTM.
        normalize_values: Divide value targets by the discounted return's running standard deviation. On by default
            with an LSTM.
        bootstrap_time_limits: At a time limit, bootstrap from the value of the episode's last observation.
        reward_streams: Names, each with a `RewardStream` or a dict of its fields.
        comm: An mpi4py communicator; by default all ranks that the launcher started.
        losses: Further terms of the loss; see `losses.Loss`.
        optimizer: "adam", "adamw", "rmsprop" or an `optimizers.Optimizer`; by default the algorithm's own.
        backend: "native", "xla" or "pjrt" runs every compiled function on that one. By default each gets the faster.
        device: "cpu", "gpu", or "auto", which takes a GPU for a large network if all ranks have one. It is not saved.
        clip_value: How far a value may move from the rollout's, in normalised units. True uses the clip range.
        vf_coef: The weight of the values' mean squared error.
        max_grad_norm: Clip the gradient to this norm.
        target_kl: End an update once the KL from the rollout's policy passes 1.5 times this.
        adaptive_stepsize: Lower the learning rate when the advantages vary less than they have on average, as they do
            once a task is solved. On by default with an LSTM.
        divcoeff: Rewards giving the actions taken other probabilities than `peers` do.
        sepcoeff: Penalises a small KL to any of `peers`.
        peers: Other models with the same spaces. They are only read.
    """

    _name: ClassVar = "PPO1"
    _horizon_name: ClassVar = "timesteps_per_actorbatch"
    _recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True}

    gamma: float = 0.99
    timesteps_per_actorbatch: int = 256
    clip_param: Schedulable = 0.2
    entcoeff: Schedulable = 0.01
    optim_epochs: int = 4
    optim_stepsize: Schedulable = 1e-3
    optim_batchsize: int | None = 64
    lam: float = 0.95
    adam_epsilon: float = 1e-5
    schedule: str = "linear"
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = 1
    _: KW_ONLY
    clip_value: float | bool | None = None
    vf_coef: float = 1.0
    max_grad_norm: float | None = None
    target_kl: float | None = None
    adaptive_stepsize: bool | None = None
    divcoeff: float = 0.0
    sepcoeff: float = 0.0
    peers: Sequence[ActorCriticRLModel] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.observation_space is not None:
            self._checked_peers()

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, rollout_steps: int) -> dict[str, Any]:
        return {
            "lam": recommendation.lam,
            "clip_param": PolynomialDecay(0.2, 0.2),
            "entcoeff": recommendation.entropy,
            "optim_epochs": recommendation.epochs,
            "optim_stepsize": recommendation.stepsize,
            "optim_batchsize": recommendation.minibatch_steps,
            "adaptive_stepsize": recommendation.adaptive,
            "vf_coef": 0.5,
            "max_grad_norm": 0.5,
        }

    def _algorithm(self, remaining: float) -> _Ppo:
        if self.schedule not in SCHEDULES:
            raise checks.unknown("schedule", self.schedule, SCHEDULES)
        checks.number("divcoeff", self.divcoeff)
        checks.number("sepcoeff", self.sepcoeff)

        def annealed(name: str) -> float:
            factor = 1.0 if callable(getattr(self, name)) else SCHEDULES[self.schedule](1 - remaining)
            return self._scheduled(name, remaining) * factor

        adaptive = self.policy.recurrent if self.adaptive_stepsize is None else self.adaptive_stepsize
        return _Ppo(
            n_steps=self._horizon,
            lam=checks.number("lam", self.lam, 0, 1),
            epochs=self._count("optim_epochs"),
            batch_size=self._horizon * self.n_envs if self.optim_batchsize is None else self._count("optim_batchsize"),
            learning_rate=annealed("optim_stepsize"),
            clip_range=annealed("clip_param"),
            entropy_coefficient=self._scheduled("entcoeff", remaining, -math.inf),
            value_coefficient=checks.number("vf_coef", self.vf_coef),
            value_clip=annealed("clip_param") if self.clip_value is True else self._positive_or_none("clip_value"),
            max_grad_norm=self._positive_or_none("max_grad_norm"),
            target_kl=self._positive_or_none("target_kl"),
            adaptive=checks.flag("adaptive_stepsize", adaptive),
        )

    def _optimizer(self) -> optimizers.Optimizer:
        return optimizers._named(self.optimizer or "adam", checks.number("adam_epsilon", self.adam_epsilon, above=True))

    def _terms(self, remaining: float) -> list[Loss]:
        terms = super()._terms(remaining)
        if not (self.divcoeff or self.sepcoeff):
            return terms
        if not (peers := self._checked_peers()):
            raise ValueError("divcoeff or sepcoeff is set, but there are no peers; pass peers=[model], or set .peers")
        for index, peer in enumerate(peers):
            which = (f"peer{index}", peer.policy_pi.bound_network)
            terms += [Diversity(-self.divcoeff, *which), Separation(self.sepcoeff, *which)]
        return terms

    def _checked_peers(self) -> list[ActorCriticRLModel]:
        """Without this model itself, so that all members of a group can be given one list."""
        if not isinstance(self.peers, list | tuple) or not all(isinstance(p, ActorCriticRLModel) for p in self.peers):
            raise TypeError(f"peers is {self.peers!r}; expected a list of models")
        for index, peer in enumerate(self.peers):
            if peer.takes_previous_reward and "policy_pi" in vars(self) and not self.takes_previous_reward:
                raise ValueError(f"peer {index} takes previous_reward, which only a model that takes it too records")
            for name in ("observation_space", "action_space"):
                if not _same_space(getattr(peer, name), getattr(self, name)):
                    raise ValueError(
                        f"peer {index} has the {name} {getattr(peer, name)}; expected {getattr(self, name)}"
                    )
        return [peer for peer in self.peers if peer is not self]
