"""A goal environment whose observation is one vector. Models here need no such thing, and take either form."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .._engine.aliases import Action, Env, Observation
from .._engine.envs.gym_compat import convert_space
from .._engine.network.leaves import GOAL_KEYS, is_goal_space, split_goals

__all__ = ["KEY_ORDER", "HERGoalEnvWrapper"]

KEY_ORDER = list(GOAL_KEYS)


class HERGoalEnvWrapper:
    """Joins the observation, the achieved goal and the desired one. It speaks the API that `env` speaks."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.action_space = env.action_space
        self._space = convert_space(env.observation_space)
        if not is_goal_space(self._space, alone=True):
            raise ValueError(f"the observation space is {self._space}; expected a Dict of the arrays {KEY_ORDER}")
        parts: Any = [self._space[key] for key in KEY_ORDER]  # type: ignore[index]
        self.observation_space: spaces.Space = spaces.flatten_space(spaces.Tuple(parts))
        if all(isinstance(part, spaces.Discrete) for part in parts):
            self.observation_space = spaces.MultiDiscrete([part.n for part in parts])
        elif all(isinstance(part, spaces.MultiBinary) for part in parts):
            self.observation_space = spaces.MultiBinary(spaces.flatdim(self.observation_space))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def convert_dict_to_obs(self, obs_dict: Observation) -> np.ndarray:
        return np.concatenate([np.ravel(obs_dict[key]) for key in KEY_ORDER])

    def convert_obs_to_dict(self, observations: Observation) -> dict[str, np.ndarray]:
        return split_goals(self._space, np.asarray(observations))

    def reset(self, **options: object) -> Observation:
        result = self.env.reset(**options)
        return self._joined(result) if isinstance(result, tuple) else self.convert_dict_to_obs(result)

    def step(self, action: Action) -> tuple[Any, ...]:
        return self._joined(self.env.step(action))

    def _joined(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.convert_dict_to_obs(result[0]), *result[1:]
