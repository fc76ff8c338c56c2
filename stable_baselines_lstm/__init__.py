"""Stable Baselines 2's algorithms, with memories that learn, alone or under MPI."""

from . import logger, tasks
from ._engine.alias import install_as_stable_baselines
from ._engine.backends import gpus as _gpus
from ._engine.parallel import guard as _guard
from ._engine.parallel.errors import CheckpointError, NonFiniteError, RankMismatchError, StallError
from ._engine.rollout.streams import RewardStream
from ._engine.storage.errors import UnreadableFileError
from ._version import __version__
from .a2c import A2C
from .acer import ACER
from .acktr import ACKTR
from .algorithms import Model
from .ddpg import DDPG
from .deepq import DQN
from .gail import GAIL
from .her import HER
from .ppo1 import PPO1
from .ppo2 import PPO2
from .sac import SAC
from .td3 import TD3
from .trpo_mpi import TRPO

__all__ = [
    "A2C",
    "ACER",
    "ACKTR",
    "DDPG",
    "DQN",
    "GAIL",
    "HER",
    "PPO1",
    "PPO2",
    "SAC",
    "TD3",
    "TRPO",
    "CheckpointError",
    "Model",
    "NonFiniteError",
    "RankMismatchError",
    "RewardStream",
    "StallError",
    "UnreadableFileError",
    "__version__",
    "install_as_stable_baselines",
    "logger",
    "tasks",
]

_guard.install()
_gpus.spare_their_memory()
