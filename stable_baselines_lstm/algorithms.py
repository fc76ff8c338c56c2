"""The parts that algorithms are made of, ours and yours, and the model that runs a plain `Algorithm`."""

from typing import Annotated, ClassVar

from msgspec import Meta

from ._engine import checks
from ._engine.config.config import Config
from ._engine.config.recommendation import Recommendation
from ._engine.learning.algorithm import Algorithm, OnPolicy, advantage_variance_ratio, reward_unit
from ._engine.learning.learner import Learner, Means
from ._engine.learning.state import TrainState
from ._engine.network.definition import Network
from ._engine.off_policy.algorithm import OffPolicy
from ._engine.off_policy.config import ContinuousConfig, OffPolicyConfig
from ._engine.off_policy.learner import ReplayLearner
from ._engine.off_policy.parameter_noise import ParameterNoise
from ._engine.off_policy.target_step import StepSettings
from ._engine.on_policy.config import OnPolicyConfig
from ._engine.parameters import Role
from ._engine.rollout.segment import Segment
from ._engine.rollout.sequences import Sequences
from .common._continuous import ContinuousRLModel
from .common.base_class import ActorCriticRLModel, OffPolicyRLModel
from .settings import Schedule, setting

__all__ = [
    "ActorCriticRLModel",
    "Algorithm",
    "Config",
    "ContinuousConfig",
    "ContinuousRLModel",
    "Learner",
    "Means",
    "Model",
    "Network",
    "OffPolicy",
    "OffPolicyConfig",
    "OffPolicyRLModel",
    "OnPolicy",
    "OnPolicyConfig",
    "ParameterNoise",
    "Recommendation",
    "ReplayLearner",
    "Role",
    "Segment",
    "Sequences",
    "StepSettings",
    "TrainState",
    "advantage_variance_ratio",
    "reward_unit",
]

_Algorithm = Annotated[Algorithm, Meta(description="an instance of algorithms.Algorithm")]


class _ModelConfig(OnPolicyConfig):
    recurrent_defaults: ClassVar = {"normalize_observations": True, "normalize_values": True}

    algorithm: _Algorithm | Schedule = setting(
        Algorithm(), "An `Algorithm`, or a function that gives one for the remaining share of training."
    )

    def check(self) -> None:
        if isinstance(self.algorithm, type):
            raise TypeError(f"algorithm is {self.algorithm!r}; expected an instance of algorithms.Algorithm")

    @property
    def horizon(self) -> int:
        return checks.count("n_steps", self.at(1.0).make_algorithm().n_steps)

    def make_algorithm(self) -> Algorithm:
        """A model whose saved algorithm was not loaded can still act."""
        return self.algorithm if isinstance(self.algorithm, Algorithm) else Algorithm()


class Model(ActorCriticRLModel):
    """Trains `policy` on `env` with any `Algorithm` that learns from its latest rollout."""

    config_class = _ModelConfig
    positional_settings = "algorithm gamma verbose tensorboard_log _init_setup_model policy_kwargs seed n_cpu_tf_sess"
