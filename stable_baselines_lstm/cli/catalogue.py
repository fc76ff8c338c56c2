"""Which settings the algorithms and the policies take, read from their constructors."""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Any, Union, get_args, get_origin

from .._engine import checks
from ..a2c import A2C
from ..common.policies import LstmPolicy
from ..ddpg import DDPG
from ..deepq import DQN
from ..deepq.policies import DQNPolicy
from ..gail import GAIL
from ..ppo1 import PPO1
from ..ppo2 import PPO2
from ..sac import SAC
from ..td3 import TD3
from ..trpo_mpi import TRPO

ALGORITHMS: dict[str, Any] = {kind._name: kind for kind in (PPO1, PPO2, TRPO, A2C, GAIL, DQN, SAC, TD3, DDPG)}
# What the algorithms call the same thing.
SYNONYMS = (
    ("timesteps_per_actorbatch", "timesteps_per_batch", "n_steps"),
    ("optim_stepsize", "learning_rate", "lr"),
    ("optim_epochs", "noptepochs", "n_epochs", "epochs"),
    ("optim_batchsize", "batch_size"),
    ("entcoeff", "ent_coef"),
    ("clip_param", "cliprange", "clip_range"),
    ("lam", "gae_lambda"),
    ("steps", "total_timesteps", "num_timesteps", "n_timesteps", "timesteps"),
    ("envs", "n_envs", "num_envs"),
)
# These have a meaning of their own here, or no form that a file can hold, or no effect.
_LEFT_OUT = (
    "seed",
    "policy_kwargs",
    "full_tensorboard_log",
    "divcoeff",
    "sepcoeff",
    "reuse",
    "losses",
    "comm",
    "eval_env",
    "memory_policy",
    "memory_limit",
    "peers",
    "_init_setup_model",
)


def algorithm_named(name: Any) -> str:
    if str(name).strip().upper() not in ALGORITHMS:
        raise checks.unknown("algorithm", name, ALGORITHMS)
    return name.strip().upper()


def algorithm_parameters(algorithm: str) -> dict[str, inspect.Parameter]:
    return _optional(ALGORITHMS[algorithm])


def policy_parameters() -> dict[str, inspect.Parameter]:
    return _optional(LstmPolicy) | _optional(DQNPolicy)


def kinds(parameter: inspect.Parameter) -> set[Any]:
    """The classes that an annotation allows, such as {int, NoneType}."""
    annotation = parameter.annotation
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return {get_origin(member) or member for member in members}


def _optional(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(constructor).parameters
    return {name: one for name, one in parameters.items() if one.default is not one.empty and name not in _LEFT_OUT}
