"""Upstream's face of hindsight experience replay, which here is a setting of each off-policy model."""

from typing import Any

from .._compat.reading import read_model
from .._engine.aliases import Agent, Env, GivenArguments
from .._engine.storage.errors import UnreadableFileError
from .._engine.storage.reading import PathOrFile
from ..common.base_class import OffPolicyRLModel
from ..common.callbacks import Callbacks
from ..ddpg import DDPG
from ..deepq import DQN
from ..sac import SAC
from ..td3 import TD3
from .replay_buffer import GoalSelectionStrategy
from .utils import HERGoalEnvWrapper

__all__ = ["HER"]


class HER:
    """Hindsight experience replay (Andrychowicz et al. 2017). All other attributes and methods are those of `model`.

    Args:
        env: Its observation is a Dict of "observation", "achieved_goal" and "desired_goal", and it has
            `compute_reward(achieved_goal, desired_goal, info)`.
        model_class: DQN, SAC, TD3 or DDPG, which gets `policy` and all further arguments.
        n_sampled_goal: Steps that are replayed with another goal, for each that keeps its own.
        goal_selection_strategy: "future", "final", "episode" or "random", or a `GoalSelectionStrategy`.
    """

    model: Agent

    def __init__(
        self,
        policy: Agent,
        env: Env,
        model_class: Any,
        n_sampled_goal: int = 4,
        goal_selection_strategy: str | GoalSelectionStrategy = "future",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        hindsight = {"n_sampled_goal": n_sampled_goal, "goal_selection_strategy": goal_selection_strategy}
        vars(self)["model"] = _checked(model_class)(policy, _with_dicts(env), *args, **hindsight, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "model" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.model, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.model, name, _with_dicts(value) if name == "env" else value)

    @property
    def model_class(self) -> type:
        return type(self.model)

    @classmethod
    def recommended(cls, env: Env, model_class: Any, **overrides: Any) -> "HER":
        """`model_class.recommended`, with hindsight."""
        return cls._around(
            _checked(model_class).recommended(_with_dicts(env), **{"goal_selection_strategy": "future"} | overrides)
        )

    @classmethod
    def load(
        cls, load_path: PathOrFile, env: Env = None, custom_objects: GivenArguments | None = None, **kwargs: Any
    ) -> "HER":
        """As every model's. The file says which algorithm it holds."""
        saved = read_model(load_path)
        kinds = {kind._name: kind for kind in (DQN, SAC, TD3, DDPG)}
        if saved.algorithm not in kinds:
            raise UnreadableFileError(f"cannot load {saved.name}: it is a model of {saved.algorithm}; expected HER's")
        return cls._around(kinds[saved.algorithm].load(load_path, _with_dicts(env), custom_objects, **kwargs))

    def set_env(self, env: Env) -> None:
        """Train on `env` from now on."""
        self.model.set_env(_with_dicts(env))

    def learn(
        self,
        total_timesteps: float,
        callback: Callbacks = None,
        log_interval: int = 100,
        tb_log_name: str = "HER",
        reset_num_timesteps: bool = True,
        **options: object,
    ) -> "HER":
        """As every model's."""
        self.model.learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, **options)
        return self

    @classmethod
    def _around(cls, model: Agent) -> "HER":
        vars(face := object.__new__(cls))["model"] = model
        return face


def _checked(model_class: type[OffPolicyRLModel]) -> Any:
    if not (isinstance(model_class, type) and issubclass(model_class, OffPolicyRLModel)):
        raise TypeError(f"model_class is {model_class!r}; expected DQN, SAC, TD3 or DDPG")
    return model_class


def _with_dicts(env: Env) -> Env:
    return env.env if isinstance(env, HERGoalEnvWrapper) else env
