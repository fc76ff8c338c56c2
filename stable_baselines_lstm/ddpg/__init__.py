"""DDPG, and its policies."""

from ..common.noise import AdaptiveParamNoiseSpec, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from .ddpg import DDPG
from .policies import CnnLstmPolicy, CnnPolicy, LnCnnPolicy, LnMlpPolicy, MlpLstmPolicy, MlpPolicy

__all__ = [
    "DDPG",
    "AdaptiveParamNoiseSpec",
    "CnnLstmPolicy",
    "CnnPolicy",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "NormalActionNoise",
    "OrnsteinUhlenbeckActionNoise",
]
