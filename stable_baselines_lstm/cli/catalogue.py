"""Which settings the algorithms and the policies take."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache

from .._engine import checks
from .._engine.config.settings import Setting
from ..a2c import A2C
from ..acer import ACER
from ..acktr import ACKTR
from ..common.base_class import BaseRLModel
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

ALGORITHMS: dict[str, type[BaseRLModel]] = {
    kind._name: kind for kind in (PPO1, PPO2, TRPO, A2C, ACER, ACKTR, GAIL, DQN, SAC, TD3, DDPG)
}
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
# These may hold a "module:name", which the policy gets only once it has been imported.
_CHECKED_BY_THE_POLICY = {
    "act_fun": object,
    "cnn_extractor": object,
    "features_extractor": object,
    "memory": object,
    "net_arch": Sequence[object] | None,
}


def algorithm_named(name: object) -> str:
    if (spelled := str(name).strip().upper()) not in ALGORITHMS:
        raise checks.unknown("algorithm", name, ALGORITHMS)
    return spelled


def algorithm_settings(algorithm: str) -> dict[str, Setting]:
    return {name: one for name, one in ALGORITHMS[algorithm].config_class.settings().items() if one.is_flag}


@cache
def policy_settings() -> dict[str, Setting]:
    return optional_arguments(LstmPolicy) | optional_arguments(DQNPolicy)


def optional_arguments(constructor: Callable[..., object]) -> dict[str, Setting]:
    parameters = inspect.signature(constructor).parameters.values()
    return {
        one.name: Setting(
            name=one.name, annotation=_CHECKED_BY_THE_POLICY.get(one.name, one.annotation), default=one.default
        )
        for one in parameters
        if one.default is not one.empty and one.name != "reuse"
    }
