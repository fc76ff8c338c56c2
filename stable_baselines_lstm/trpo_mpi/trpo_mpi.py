"""Trust region policy optimisation (Schulman et al. 2015): a natural-gradient step in a KL ball, and a value fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._engine import checks
from .._engine.learning.algorithm import OnPolicy, advantage_variance_ratio
from .._engine.learning.learner import Learner, Means
from .._engine.learning.traced import differentiated, packed, run
from .._engine.network.definition import Network
from .._engine.ops import Array, Ops, TrainingOps
from .._engine.parameters import Role
from .._engine.rollout.segment import Segment
from .._engine.rollout.sequences import select
from .._engine.training.reporting import Progress
from .._models.built_model import Folder
from .._models.conventions import Conventions
from .._models.model import BaseModel
from .._models.recommendation import Recommendation
from ..common.schedules import PolynomialDecay, Schedulable
from ..losses import Batch, Divergence, Entropy, Loss, Outputs, ValueLoss
from ..losses.terms import log_ratio

__all__ = ["TRPO"]

_KL_TOLERANCE = 1.5
_STATISTICS_SHARE = 0.04  # of max_kl: a fifth of a step's length
_FISHER_STRIDE = 5
_BACKTRACKS = 10
_VALUE_BATCH_STEPS = 128


@dataclass(frozen=True)
class _Surrogate(Loss):
    """r·A (eq. 14), which is a gain."""

    name: ClassVar = "surrogate"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return ops.exp(log_ratio(ops, batch, outputs)) * batch.advantages


def _fisher_product(ops: TrainingOps, network: Network, flat: Array, data: Batch, rows: Array, vector: Array) -> Array:
    """Jᵀ·M·J·v, where J is the policy head's Jacobian and M the distribution's own Fisher matrix."""
    batch = select(ops, data, rows)
    head, pull_back = differentiated(ops, network, flat, [Role.POLICY], lambda w: run(ops, network, w, batch).policy)
    along = ops.push_forward(pull_back, head, network.layout.unpack(ops, vector, Role.POLICY))
    weighted = ops.where(batch.valid[:, None], network.distribution.metric(ops, head, along), 0.0)
    return packed(ops, pull_back(weighted), batch.valid)


def _kl_since(ops: TrainingOps, network: Network, flat: Array, data: Batch, rows: Array, earlier: Array) -> Array:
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
class _Trpo(OnPolicy):
    max_kl: float
    cg_iterations: int
    cg_damping: float
    entropy_coefficient: float
    value_learning_rate: float
    value_epochs: int
    adaptive: bool

    def update(self, learner: Learner, data: Batch) -> dict[str, float]:
        data, deviation = learner.standardized(data)
        max_kl = self.max_kl * (advantage_variance_ratio(learner, deviation) if self.adaptive else 1)
        with learner.keeping(data):
            means, fraction, skipped = self.step_policy(learner, data, max_kl)
        if skipped:
            learner.warn(f"The policy step was skipped: {skipped}")
        value_loss = math.nan
        for _ in range(self.value_epochs):  # which leave alone all that the policy uses
            minibatches = learner.minibatches(data, _VALUE_BATCH_STEPS)
            fitted = learner.descend([ValueLoss()], data, self.value_learning_rate, minibatches, roles=[Role.VALUE])
            value_loss = fitted["value"]
        bonus = self.entropy_coefficient * means["entropy"]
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

    def step_policy(self, learner: Learner, data: Batch, max_kl: float) -> tuple[Means, float, str]:
        """The means afterwards, the share of the full step that was taken, and why none was if so."""
        terms = [_Surrogate(-1.0), Entropy(-self.entropy_coefficient), Divergence()]
        before: Any = learner.evaluate(terms, data, [Role.POLICY])
        if not before.steps or np.abs(before.gradient).max() <= 1e-8:
            return before, 0.0, "the gradient is zero" if before.steps else "no step counts"
        rows = self.fisher_rows(learner, data)

        def product(direction: np.ndarray) -> np.ndarray:
            return learner.mean_of(_fisher_product, data, rows, direction) + self.cg_damping * direction

        direction = _conjugate_gradient(product, -before.gradient, self.cg_iterations)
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

    def fisher_rows(self, learner: Learner, data: Batch) -> np.ndarray:
        """A fifth of the sequences; without memory, every fifth step of each environment."""
        count = data.valid.shape[1]
        if not data.state.size and data.valid.all():
            return np.arange(count).reshape(-1, learner.environments)[::_FISHER_STRIDE].ravel()
        # Steps that count may recur with any period, which a fixed stride could miss entirely.
        order = learner.rng.permutation(count)
        return order[np.argsort(~data.valid.any(0)[order], kind="stable")][: -(-count // _FISHER_STRIDE)]

    def conclude(self, learner: Learner, segment: Segment, data: Batch) -> None:
        """New statistics go only part of the way if they would move the policy too far.

        Left alone they shift the policy, which shifts the observations and so the statistics again, faster than steps
        within the trust region can undo it.
        """
        flat = learner.state.parameters
        earlier = learner.state.parameters.copy()
        kl = 0.0
        super().conclude(learner, segment, data)
        divergence = partial(learner.mean_of, _kl_since, data, np.arange(data.valid.shape[1]), earlier)
        if not np.array_equal(earlier, flat) and (kl := divergence()[0]) > (allowed := _STATISTICS_SHARE * self.max_kl):
            flat[:] = earlier + math.sqrt(allowed / kl) * (flat - earlier)  # a small KL is quadratic
            kl = divergence()[0]
        if learner.bound.network.standardized_leaves:
            learner.log["statistics_kl"] = float(kl)


@dataclass(eq=False, repr=False)
class TRPO(BaseModel):
    """Trust region policy optimisation (Schulman et al. 2015), in one process or on all ranks of an MPI job.

    Arguments that are not listed here are `PPO1`'s. With an LSTM, the critic gets a network of its own by default.

    Args:
        timesteps_per_batch: Steps of each environment of each rank in a rollout.
        max_kl: The size of the trust region, or a function of the remaining share of training.
        cg_iters: Iterations of conjugate gradient.
        entcoeff: The weight of the entropy bonus, or such a function.
        cg_damping: Added to the Fisher matrix's diagonal.
        vf_stepsize: Adam's learning rate in the value fit, or such a function.
        vf_iters: Passes of the value fit over each rollout.
        adaptive_kl: Shrink the trust region when the advantages vary less than they have on average, as they do once
            a task is solved. On by default with an LSTM.
    """

    _name: ClassVar = "TRPO"
    _horizon_name: ClassVar = "timesteps_per_batch"
    _conventions: ClassVar = Conventions(
        partial(Progress.mpi_row, explained="explained_variance_tdlam_before"), episode_window=40
    )
    _recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True, "separate_critic": True}

    gamma: float = 0.99
    timesteps_per_batch: int = 1024
    max_kl: Schedulable = 0.01
    cg_iters: int = 10
    lam: float = 0.98
    entcoeff: Schedulable = 0.0
    cg_damping: float = 1e-2
    vf_stepsize: Schedulable = 3e-4
    vf_iters: int = 3
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = 1
    _: KW_ONLY
    adaptive_kl: bool | None = None

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, rollout_steps: int) -> dict[str, Any]:
        critic = {"vf_stepsize": recommendation.stepsize, "vf_iters": max(2, recommendation.epochs // 2)}
        policy = {"max_kl": PolynomialDecay(0.02), "cg_damping": 0.1, "adaptive_kl": recommendation.adaptive}
        return {"lam": recommendation.lam, "entcoeff": recommendation.entropy, **policy, **critic}

    def _algorithm(self, remaining: float) -> _Trpo:
        return _Trpo(
            self._horizon,
            checks.number("lam", self.lam, 0, 1),
            max_kl=self._scheduled("max_kl", remaining),
            cg_iterations=self._count("cg_iters"),
            cg_damping=checks.number("cg_damping", self.cg_damping),
            entropy_coefficient=self._scheduled("entcoeff", remaining, -math.inf),
            value_learning_rate=self._scheduled("vf_stepsize", remaining),
            value_epochs=self._count("vf_iters", least=0),
            adaptive=checks.flag(
                "adaptive_kl", self.policy.recurrent if self.adaptive_kl is None else self.adaptive_kl
            ),
        )
