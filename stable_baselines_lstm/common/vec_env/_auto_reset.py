"""One environment of a VecEnv. The same class serves in the parent process and in a worker."""

from typing import Any

import numpy as np

from ..._engine.rollout.env_adapter import EnvAdapter, as_number
from ..._engine.rollout.gym_compat import layers
from ..._engine.trees import detached, rows_of
from ._nest import stack
from ._rendering import metadata_of, render

Transition = tuple[Any, float, bool, dict[str, Any]]


class AutoResetEnv:
    """Adds the automatic reset to an `EnvAdapter`, and reaches attributes through the environment's wrappers."""

    def __init__(self, env: Any, index: int = 0) -> None:
        if hasattr(env, "num_envs") and hasattr(env, "step_wait"):
            raise TypeError(f"expected a single environment, but got a {type(env).__name__}; use that VecEnv as it is")
        self._env = env
        self.adapter = EnvAdapter(env, index)

    def describe(self) -> tuple[Any, Any, dict[str, Any]]:
        return self.adapter.observation_space, self.adapter.action_space, metadata_of(self._env)

    def seed(self, seed: int) -> None:
        self.adapter.seed(seed)

    def reset(self) -> Any:
        return self.adapter.reset()[0]

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = self.adapter.step(action)
        if type(reward) is not float:
            reward = as_number(reward)
        info = detached(info) if info else {}
        if not (terminated or truncated):
            return observation, reward, False, info
        info["terminal_observation"] = rows_of(stack(self.adapter.observation_space, [observation]), 0)
        info["TimeLimit.truncated"] = not terminated
        observation, info = self.adapter.reset_after(info)
        return observation, reward, True, info

    def action_masks(self) -> np.ndarray | None:
        mask = self.adapter.action_masks()
        return None if mask is None else detached(mask)

    def state_dict(self) -> Any:
        return self.adapter.state_dict()

    def load_state_dict(self, state: Any) -> bool:
        return self.adapter.load_state_dict(state)

    def render(self, mode: str) -> Any:
        return render(self._env, mode)

    def get_attr(self, name: str) -> Any:
        # gymnasium's wrappers do not pass attributes on, as old gym's did.
        return getattr(self._owner(name), name)

    def set_attr(self, name: str, value: Any) -> None:
        setattr(self._owner(name, writable=True), name, value)

    def env_method(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.get_attr(name)(*args, **kwargs)

    def map_method(self, name: str, calls: list[tuple[Any, ...]]) -> list[Any]:
        method = self.get_attr(name)
        return [method(*arguments) for arguments in calls]

    def close(self) -> None:
        if hasattr(owner := self._owner("close"), "close"):
            owner.close()

    def _owner(self, name: str, writable: bool = False) -> Any:
        """The outermost layer that itself defines `name`, or else the outermost of all."""
        for layer in layers(self._env):
            declared = getattr(type(layer), name, None)
            if writable and isinstance(declared, property) and declared.fset is None:
                continue
            if hasattr(type(layer), name) or name in getattr(layer, "__dict__", ()):
                return layer
        return self._env
