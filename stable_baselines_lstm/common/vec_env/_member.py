"""One environment of a VecEnv. The same class serves in the parent process and in a worker."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from ..._engine.aliases import Env
from ..._engine.envs.adapter import EnvAdapter, EnvStep
from ..._engine.envs.gym_compat import layers
from ..._engine.trees import detached
from ._nest import stack
from ._rendering import metadata_of, render
from .base_vec_env import note_episode_end


class MemberEnv(EnvAdapter):
    """Gives upstream's `info`, and reaches attributes through the environment's wrappers."""

    def __init__(self, env: Env, index: int = 0) -> None:
        if hasattr(env, "num_envs") and hasattr(env, "step_wait"):
            raise TypeError(f"expected a single environment, but got a {type(env).__name__}; use that VecEnv as it is")
        super().__init__(env, index)
        self._stack = partial(stack, self.observation_space)

    def describe(self) -> tuple[Space, Space, dict[str, object]]:
        return self.observation_space, self.action_space, metadata_of(self.env)

    def take_step(self, action: ArrayLike) -> EnvStep:
        step = observation, reward, terminated, info, final = self.step(action, self._stack)
        if final is None:
            return observation, reward, False, detached(info) if info else {}, None
        note_episode_end(info, final, truncated=not terminated)
        return step

    def copy_of_masks(self) -> np.ndarray | None:
        return detached(self.action_masks())

    def render(self, mode: str) -> Any:
        return render(self.env, mode)

    def get_attr(self, name: str) -> Any:
        # gymnasium's wrappers do not pass attributes on, as old gym's did.
        return getattr(self._owner(name), name)

    def set_attr(self, name: str, value: object) -> None:
        setattr(self._owner(name, writable=True), name, value)

    def env_method(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.get_attr(name)(*args, **kwargs)

    def map_method(self, name: str, calls: list[tuple[Any, ...]]) -> list[Any]:
        method = self.get_attr(name)
        return [method(*arguments) for arguments in calls]

    def close(self) -> None:
        if hasattr(owner := self._owner("close"), "close"):
            owner.close()

    def _owner(self, name: str, writable: bool = False) -> Env:
        """The outermost layer that itself defines `name`, or else the outermost of all."""
        for layer in layers(self.env):
            declared = getattr(type(layer), name, None)
            if writable and isinstance(declared, property) and declared.fset is None:
                continue
            if hasattr(type(layer), name) or name in getattr(layer, "__dict__", ()):
                return layer
        return self.env
