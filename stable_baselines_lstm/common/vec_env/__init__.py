"""Several environments that step together, and wrappers around them."""

from stable_baselines_lstm.common.vec_env.base_vec_env import (
    AlreadySteppingError,
    CloudpickleWrapper,
    NotSteppingError,
    VecEnv,
    VecEnvWrapper,
)
from stable_baselines_lstm.common.vec_env.dummy_vec_env import DummyVecEnv
from stable_baselines_lstm.common.vec_env.subproc_vec_env import SubprocVecEnv
from stable_baselines_lstm.common.vec_env.vec_check_nan import VecCheckNan
from stable_baselines_lstm.common.vec_env.vec_frame_stack import VecFrameStack
from stable_baselines_lstm.common.vec_env.vec_normalize import (
    VecNormalize,
    sync_envs_normalization,
    unwrap_vec_normalize,
)
from stable_baselines_lstm.common.vec_env.vec_video_recorder import VecVideoRecorder

__all__ = [
    "AlreadySteppingError",
    "CloudpickleWrapper",
    "DummyVecEnv",
    "NotSteppingError",
    "SubprocVecEnv",
    "VecCheckNan",
    "VecEnv",
    "VecEnvWrapper",
    "VecFrameStack",
    "VecNormalize",
    "VecVideoRecorder",
    "sync_envs_normalization",
    "unwrap_vec_normalize",
]
