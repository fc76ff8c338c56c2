"""SAC, and its policies."""

from .policies import CnnLstmPolicy, CnnPolicy, LnCnnPolicy, LnMlpPolicy, MlpLstmPolicy, MlpPolicy
from .sac import SAC

__all__ = ["SAC", "CnnLstmPolicy", "CnnPolicy", "LnCnnPolicy", "LnMlpPolicy", "MlpLstmPolicy", "MlpPolicy"]
