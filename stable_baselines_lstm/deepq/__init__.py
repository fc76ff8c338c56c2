"""DQN, and its policies."""

from .._engine.aliases import Env
from .._engine.unsupported import missing_names as _missing_names
from ..common.buffers import PrioritizedReplayBuffer, ReplayBuffer
from .dqn import DQN
from .policies import CnnLstmPolicy, CnnPolicy, LnCnnPolicy, LnMlpPolicy, MlpLstmPolicy, MlpPolicy

__all__ = [
    "DQN",
    "CnnLstmPolicy",
    "CnnPolicy",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "wrap_atari_dqn",
]

__getattr__ = _missing_names(__name__)


def wrap_atari_dqn(env: Env) -> Env:
    """DeepMind's wrappers, with four frames stacked."""
    from ..common.atari_wrappers import wrap_deepmind

    return wrap_deepmind(env, frame_stack=True)
