"""What the configs of on-policy algorithms share."""

from collections.abc import Mapping

from .. import checks
from ..aliases import Arguments, GivenArguments
from ..config.config import Config
from ..config.recommendation import Recommendation
from ..config.settings import NonNegative, Schedule, setting
from ..rollout.streams import Streams


class OnPolicyConfig(Config):
    """The base of an on-policy algorithm's config. `horizon_setting` names its field for a rollout's length."""

    curiosity: NonNegative | Schedule | None = setting(
        None, "The weight of a reward for new observations, which fades once episodes' returns differ. Try 1."
    )

    def streams(self) -> Streams:
        if self.curiosity is None:
            return super().streams()
        return Streams(self.reward_streams, self.gamma, has_curiosity=True)

    def default_normalizers(self) -> Mapping[str, bool]:
        """Curiosity is weighed against the task's reward in normalised units, and needs observations of one scale."""
        if self.curiosity is None:
            return super().default_normalizers()
        return {"normalize_observations": True, "normalize_values": True}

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
            "lam": "auto",
            "curiosity": advice.curiosity,
            "sequence_length": advice.sequence_length,
        }
