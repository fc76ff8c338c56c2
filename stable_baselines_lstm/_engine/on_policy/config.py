"""What the configs of on-policy algorithms share."""

from .. import checks
from ..aliases import Arguments, GivenArguments
from ..config.config import Config
from ..config.recommendation import Recommendation


class OnPolicyConfig(Config):
    """The base of an on-policy algorithm's config. `horizon_setting` names its field for a rollout's length."""

    def default_sequence_length(self, n_envs: int) -> int:
        return 16

    def steps_in_a_sequence(self, n_envs: int) -> int:
        return min(self.sequence_length or self.default_sequence_length(n_envs), self.horizon)

    @classmethod
    def recommended_n_envs(cls, advice: Recommendation) -> int:
        return advice.environments

    @classmethod
    def recommended(cls, advice: Recommendation, n_envs: int, given: GivenArguments) -> Arguments:
        horizon = given.get(cls.horizon_setting, advice.horizon(n_envs))
        return {
            "policy": "LstmPolicy",
            "policy_kwargs": advice.policy_kwargs,
            "normalize_observations": True,
            "normalize_values": True,
            cls.horizon_setting: checks.count(cls.horizon_setting, horizon),
            "gamma": advice.gamma,
            "sequence_length": advice.sequence_length,
        }
