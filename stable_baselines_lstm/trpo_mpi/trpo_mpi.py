"""Trust region policy optimisation (Schulman et al. 2015): a natural-gradient step in a KL ball, and a value fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from .._engine.aliases import Arguments, GivenArguments
from .._engine.learning.gradients import differentiated, packed, run
from .._engine.ops import TrainingOps
from .._engine.rollout.sequences import select
from ..algorithms import (
    ActorCriticRLModel,
    Learner,
    Means,
    Network,
    OnPolicy,
    OnPolicyConfig,
    Recommendation,
    Role,
    Segment,
    Sequences,
    advantage_variance_ratio,
)
from ..common._conventions import Conventions, mpi_row
from ..common.schedules import PolynomialDecay
from ..losses import Array, Batch, Divergence, Entropy, Loss, Ops, Outputs, ValueLoss, log_ratio
from ..settings import (
    ENTROPY_WEIGHTS,
    LEARNING_RATES,
    Count,
    CountOrZero,
    Fraction,
    LogRange,
    NonNegative,
    Schedule,
    setting,
)

__all__ = ["TRPO"]

_KL_TOLERANCE = 1.5
_STATISTICS_SHARE = 0.04  # of max_kl: a fifth of a step's length
_FISHER_STRIDE = 5
_BACKTRACKS = 10
_VALUE_BATCH_STEPS = 128


class TRPOConfig(OnPolicyConfig):
    horizon_setting: ClassVar = "timesteps_per_batch"
    recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True, "separate_critic": True}

    timesteps_per_batch: Count = setting(
        1024,
        "The number of steps that each environment of each rank takes in a rollout.",
        search=[256, 512, 1024, 2048],
    )
    lam: Fraction | Literal["auto"] = setting(
        0.98, 'The λ of generalised advantage estimation. "auto" measures it.', search=[0.8, 0.9, 0.95, 0.98]
    )
    max_kl: NonNegative | Schedule = setting(0.01, "The size δ of the trust region.", search=LogRange(1e-3, 0.05))
    adaptive_kl: bool | None = setting(
        None, "Shrink the trust region when the advantages vary less than usual. It is on by default with memory."
    )
    entcoeff: float | Schedule = setting(0.0, "The weight of the entropy bonus.", search=ENTROPY_WEIGHTS)
    cg_iters: Count = setting(10, "The number of iterations of conjugate gradient.")
    cg_damping: NonNegative = setting(1e-2, "What is added to the diagonal of the Fisher matrix.")
    vf_stepsize: NonNegative | Schedule = setting(3e-4, "Adam's learning rate in the value fit.", search=LEARNING_RATES)
    vf_iters: CountOrZero = setting(3, "The number of passes of the value fit over each rollout.")

    def make_algorithm(self) -> "_TRPO":
        return _TRPO(n_steps=self.horizon, lam=self.lam, config=self)

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        return super().recommended(advice, n_envs, given) | {
            "entcoeff": advice.entropy,
            "max_kl": PolynomialDecay(0.02),
            "cg_damping": 0.1,
            "adaptive_kl": False,
            "vf_stepsize": advice.stepsize,
            "vf_iters": max(2, advice.epochs // 2),
        }


@dataclass(frozen=True)
class _Surrogate(Loss):
    """r·A (eq. 14), which is a gain."""

    name: ClassVar = "surrogate"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return ops.exp(log_ratio(ops, batch, outputs)) * batch.advantages


def _fisher_product(
    ops: TrainingOps, network: Network, flat: Array, data: Sequences, rows: Array, vector: Array
) -> Array:
    """Jᵀ·M·J·v, where J is the policy head's Jacobian and M the distribution's own Fisher matrix."""
    batch = select(ops, data, rows)
    head, pull_back = differentiated(ops, network, flat, [Role.POLICY], lambda w: run(ops, network, w, batch).policy)
    along = ops.push_forward(pull_back, head, network.layout.unpack(ops, vector, Role.POLICY))
    weighted = ops.where(batch.valid[:, None], network.distribution.metric(ops, head, along), 0.0)
    return packed(ops, pull_back(weighted), batch.valid)


def _kl_since(ops: TrainingOps, network: Network, flat: Array, data: Sequences, rows: Array, earlier: Array) -> Array:
    batch = select(ops, data, rows)
    before, now = (run(ops, network, network.layout.unpack(ops, one), batch) for one in (earlier, flat))
    return packed(ops, {}, batch.valid, [now.kl(before.policy, now.policy)])


def _conjugate_gradient(product: Callable[[np.ndarray], np.ndarray], target: np.ndarray, iterations: int) -> np.ndarray:
    """Approach the x with `product(x) = target`, stopping where the curvature is not positive."""
    solution = np.zeros_like(target)
    residual = target.copy()
    direction = target.copy()
    squared = float(residual @ residual)
    for _ in range(iterations):
        image = product(direction)
        curvature = float(direction @ image)
        if not 0 < curvature < math.inf:
            break
        solution += squared / curvature * direction
        residual -= squared / curvature * image
        previous = squared
        squared = float(residual @ residual)
        if squared < 1e-10:
            break
        direction = residual + squared / previous * direction
    return solution


@dataclass(frozen=True, kw_only=True)
class _TRPO(OnPolicy):
    config: TRPOConfig

    def update(self, learner: Learner, data: Sequences) -> dict[str, float]:
        config = self.config
        data, advantage_std = learner.standardized(data)
        max_kl = config.max_kl
        if config.adaptive_kl or (config.adaptive_kl is None and config.policy.recurrent):
            max_kl *= advantage_variance_ratio(learner, advantage_std)
        with learner.keeping(data):
            means, fraction, skipped = self.step_policy(learner, data, max_kl)
        if skipped:
            learner.warn(f"The policy step was skipped: {skipped}")
        value_loss = math.nan
        for _ in range(config.vf_iters):  # which leave alone all that the policy uses
            minibatches = learner.minibatches(data, _VALUE_BATCH_STEPS)
            fitted = learner.descend([ValueLoss()], data, config.vf_stepsize, minibatches, roles=[Role.VALUE])
            value_loss = fitted["value"]
        bonus = config.entcoeff * means["entropy"]
        return {
            "optimgain": means["surrogate"] + bonus,
            "meankl": means["kl"],
            "entloss": bonus,
            "surrgain": means["surrogate"],
            "entropy": means["entropy"],
            "value_loss": value_loss,
            "kl_bound": max_kl,
            "step_fraction": fraction,
            "step_skipped": int(bool(skipped)),
        }

    def step_policy(self, learner: Learner, data: Sequences, max_kl: float) -> tuple[Means, float, str]:
        """The means afterwards, the share of the full step that was taken, and why none was if so."""
        terms = [_Surrogate(-1.0), Entropy(-self.config.entcoeff), Divergence()]
        before = learner.evaluate(terms, data, [Role.POLICY])
        assert before.gradient is not None
        if not before.steps or np.abs(before.gradient).max() <= 1e-8:
            return before, 0.0, "the gradient is zero" if before.steps else "no step counts"
        rows = self.fisher_rows(learner, data)

        def product(direction: np.ndarray) -> np.ndarray:
            return learner.mean_of(_fisher_product, data, rows, direction) + self.config.cg_damping * direction

        direction = _conjugate_gradient(product, -before.gradient, self.config.cg_iters)
        if not 0 < (curvature := float(direction @ product(direction))) < math.inf:
            return before, 0.0, f"the curvature is {curvature:g}"
        parameters = learner.parameters(Role.POLICY)
        opening = parameters.copy()
        step = direction * math.sqrt(2 * max_kl / curvature)
        for fraction in (0.5**halvings for halvings in range(_BACKTRACKS)):
            parameters[:] = opening + fraction * step
            after = learner.evaluate(terms, data, [Role.POLICY], check=False)
            if 0 <= before.loss - after.loss < math.inf and after["kl"] <= _KL_TOLERANCE * max_kl:
                return after, fraction, ""
        parameters[:] = opening
        return before, 0.0, "the line search found no better policy within the KL bound"

    def fisher_rows(self, learner: Learner, data: Sequences) -> np.ndarray:
        """A fifth of the sequences; without memory, every fifth step of each environment."""
        count = data.valid.shape[1]
        if not data.state.size and data.valid.all():
            return np.arange(count).reshape(-1, learner.environments)[::_FISHER_STRIDE].ravel()
        # Steps that count may recur with any period, which a fixed stride could miss entirely.
        order = learner.rng.permutation(count)
        return order[np.argsort(~data.valid[:, order].any(0), kind="stable")][: -(-count // _FISHER_STRIDE)]

    def conclude(self, learner: Learner, segment: Segment, data: Sequences) -> None:
        """New statistics go only part of the way if they would move the policy too far.

        Left alone they shift the policy, which shifts the observations and so the statistics again, faster than steps
        within the trust region can undo it.
        """
        flat = learner.state.parameters
        earlier = learner.state.parameters.copy()
        kl = 0.0
        super().conclude(learner, segment, data)
        divergence = partial(learner.mean_of, _kl_since, data, np.arange(data.valid.shape[1]), earlier)
        allowed = _STATISTICS_SHARE * self.config.max_kl
        if not np.array_equal(earlier, flat) and (kl := divergence()[0]) > allowed:
            flat[:] = earlier + math.sqrt(allowed / kl) * (flat - earlier)  # a small KL is quadratic
            kl = divergence()[0]
        if learner.bound.network.standardized_leaves:
            learner.log["statistics_kl"] = float(kl)


class TRPO(ActorCriticRLModel):
    """Trust region policy optimisation (Schulman et al. 2015), in one process or on all ranks of an MPI job.

    With memory, observations and values are normalised by default, and the critic has a network of its own.
    """

    config_class = TRPOConfig
    positional_settings = (
        "gamma timesteps_per_batch max_kl cg_iters lam entcoeff cg_damping vf_stepsize vf_iters verbose "
        "tensorboard_log _init_setup_model policy_kwargs full_tensorboard_log seed n_cpu_tf_sess"
    )
    _conventions: ClassVar = Conventions(
        log_row=partial(mpi_row, explained="explained_variance_tdlam_before"), episode_window=40
    )
