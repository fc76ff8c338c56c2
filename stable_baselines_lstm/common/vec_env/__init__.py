"""Several environments that step together, and wrappers around them."""

from .base_vec_env import AlreadySteppingError, CloudpickleWrapper, NotSteppingError, VecEnv, VecEnvWrapper
from .compiled_vec_env import CompiledVecEnv
from .dummy_vec_env import DummyVecEnv
from .subproc_vec_env import SubprocVecEnv
from .vec_check_nan import VecCheckNan
from .vec_frame_stack import VecFrameStack
from .vec_normalize import VecNormalize, sync_envs_normalization, unwrap_vec_normalize
from .vec_video_recorder import VecVideoRecorder

__all__ = [
    "AlreadySteppingError",
    "CloudpickleWrapper",
    "CompiledVecEnv",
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
