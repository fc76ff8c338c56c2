"""PPO2: PPO1's epochs, with upstream's other conventions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from .. import optimizers
from .._engine import checks
from .._engine.learning.learner import Learner
from .._engine.training.job import Request
from .._engine.training.reporting import mean
from .._engine.unsupported import missing_names
from .._models.built_model import Folder
from .._models.conventions import RUNNER_CONVENTIONS
from .._models.model import BaseModel
from .._models.recommendation import Recommendation
from ..common.math_util import safe_mean
from ..common.policies import ActorCriticPolicy
from ..common.schedules import PolynomialDecay, Schedulable, constfn, get_schedule_fn
from ..losses import Batch
from ..ppo1.pposgd_simple import _Ppo

__all__ = ["PPO2", "constfn", "get_schedule_fn", "safe_mean"]
__getattr__ = missing_names(__name__)


@dataclass(frozen=True)
class _Ppo2(_Ppo):
    def update(self, learner: Learner, data: Batch) -> dict[str, float]:
        epochs = []
        with learner.keeping(data, with_state=True):
            for _ in range(self.epochs):
                minibatches = learner.minibatches(data, self.batch_size)
                standardized, _ = learner.standardized(data, minibatches)
                epochs.append(self.epoch(learner, standardized, self.learning_rate, minibatches))
        means = {name: mean([epoch[name] for epoch in epochs]) for name in epochs[0].terms}
        return {
            "policy_loss": means["policy"],
            "value_loss": means["value"] / 2,
            "policy_entropy": means["entropy"],
            "approxkl": means["approxkl"],
            "clipfrac": means["clipfrac"],
        }


@dataclass(eq=False, repr=False)
class PPO2(BaseModel):
    """Proximal policy optimisation with a clipped value loss and advantages standardised in each minibatch.

    Arguments that are not listed here are `PPO1`'s. Nothing is normalised by default. Episodes run on from
    one call of `learn` into the next.

    Args:
        n_steps: Steps of each environment of each rank in a rollout.
        ent_coef: The weight of the entropy bonus, or a function of the remaining share of training.
        learning_rate: Adam's learning rate, or such a function.
        vf_coef: The weight of half the values' mean squared error.
        nminibatches: Minibatches in each pass over a rollout.
        noptepochs: Passes over each rollout.
        cliprange: The clip range of the probability ratio, or such a function.
        cliprange_vf: How far a value may move, or such a function. None uses `cliprange`; below 0 is no limit.
        sequence_length: By default the whole rollout, or a minibatch if that is shorter.
    """

    _name: ClassVar = "PPO2"
    _conventions: ClassVar = RUNNER_CONVENTIONS
    _requires_vec_env: ClassVar = True

    gamma: float = 0.99
    n_steps: int = 128
    ent_coef: Schedulable = 0.01
    learning_rate: Schedulable = 2.5e-4
    vf_coef: float = 0.5
    max_grad_norm: float | None = 0.5
    lam: float = 0.95
    nminibatches: int = 4
    noptepochs: int = 4
    cliprange: Schedulable = 0.2
    cliprange_vf: Schedulable | None = None
    verbose: int = 0
    tensorboard_log: Folder = None
    _init_setup_model: bool = True
    policy_kwargs: Mapping[str, Any] | None = None
    full_tensorboard_log: bool = False
    seed: int | None = None
    n_cpu_tf_sess: int | None = None

    @property
    def act_model(self) -> ActorCriticPolicy:
        return self._policy

    train_model = act_model

    @property
    def model(self) -> "PPO2":
        """Itself. Upstream gives callbacks its runner as `locals["self"]`, so they ask that for its `model`."""
        return self

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, rollout_steps: int) -> dict[str, Any]:
        return {
            "lam": recommendation.lam,
            "ent_coef": recommendation.entropy,
            "learning_rate": PolynomialDecay(recommendation.stepsize),
            "vf_coef": 1.0,
            "nminibatches": max(1, rollout_steps // recommendation.minibatch_steps),
            "noptepochs": recommendation.epochs,
            "cliprange_vf": -1.0,
        }

    def _algorithm(self, remaining: float) -> _Ppo2:
        clip = self._scheduled("cliprange", remaining)
        value_clip = clip if self.cliprange_vf is None else self._scheduled("cliprange_vf", remaining, -math.inf)
        return _Ppo2(
            n_steps=self._horizon,
            lam=checks.number("lam", self.lam, 0, 1),
            epochs=self._count("noptepochs"),
            batch_size=self._default_sequence_length(),
            learning_rate=self._scheduled("learning_rate", remaining),
            clip_range=clip,
            entropy_coefficient=self._scheduled("ent_coef", remaining, -math.inf),
            value_coefficient=checks.number("vf_coef", self.vf_coef) / 2,
            value_clip=None if value_clip < 0 else value_clip,
            max_grad_norm=self._positive_or_none("max_grad_norm"),
        )

    def _optimizer(self) -> optimizers.Optimizer:
        return optimizers._named(self.optimizer or "adam", epsilon=1e-5)

    def _default_sequence_length(self) -> int:
        """A whole minibatch."""
        return -(-self.n_batch // self._count("nminibatches"))

    def _before_learning(self, request: Request) -> None:
        super()._before_learning(request)
        self.learning_rate = get_schedule_fn(self.learning_rate)
        self.cliprange = get_schedule_fn(self.cliprange)
