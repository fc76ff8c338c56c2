"""TD3, and its policies."""

from ..common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from .policies import CnnLstmPolicy, CnnPolicy, LnCnnPolicy, LnMlpPolicy, MlpLstmPolicy, MlpPolicy
from .td3 import TD3

__all__ = [
    "TD3",
    "CnnLstmPolicy",
    "CnnPolicy",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "NormalActionNoise",
    "OrnsteinUhlenbeckActionNoise",
]
