"""Toy tasks that reward repeating the observation. As upstream's, they speak old gym's API."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from .._engine.aliases import Action, Info, Observation
from .._engine.envs.gym_compat import convert_space

__all__ = ["IdentityEnv", "IdentityEnvBox", "IdentityEnvMultiBinary", "IdentityEnvMultiDiscrete"]


class IdentityEnv:
    """Shows a random element of `space`, or of `Discrete(dim)`, and pays 1 for the same element as the action."""

    def __init__(self, dim: int | None = None, space: Space | None = None, ep_length: int = 100) -> None:
        if dim is not None and space is not None:
            raise ValueError(f"got both dim={dim} and space={space}; pass one of them")
        if space is None:
            space = spaces.Discrete(1 if dim is None else dim)
        self.observation_space = self.action_space = convert_space(space)
        self.metadata: dict[str, Any] = {"render.modes": []}
        self.ep_length = ep_length
        self.num_resets = self.current_step = 0
        self._choose_next_state()

    @property
    def np_random(self) -> np.random.Generator:
        return self.observation_space.np_random

    def seed(self, seed: int | None = None) -> list[int | None]:
        self.observation_space.seed(seed)
        return [seed]

    def reset(self) -> Observation:
        self.num_resets += 1
        self.current_step = 0
        self._choose_next_state()
        return self.state

    def step(self, action: Action) -> tuple[Any, int, bool, Info]:
        reward = self._get_reward(action)
        self.current_step += 1
        self._choose_next_state()
        return self.state, reward, self.current_step >= self.ep_length, {}

    def render(self, mode: str = "human") -> None:
        """There is nothing to draw."""

    def close(self) -> None:
        """There is nothing to release."""

    def _choose_next_state(self) -> None:
        self.state = self.observation_space.sample()

    def _get_reward(self, action: Action) -> int:
        return int(np.all(action == self.state))


class IdentityEnvBox(IdentityEnv):
    """One number between `low` and `high`, to be matched within `eps`."""

    def __init__(self, low: float = -1, high: float = 1, eps: float = 0.05, ep_length: int = 100) -> None:
        super().__init__(None, spaces.Box(low, high, (1,), np.float32), ep_length)
        self.eps = eps

    def _get_reward(self, action: Action) -> int:
        return int(np.all(np.abs(action - self.state) <= self.eps))


class IdentityEnvMultiDiscrete(IdentityEnv):
    """Two choices among `dim` each."""

    def __init__(self, dim: int = 1, ep_length: int = 100) -> None:
        super().__init__(None, spaces.MultiDiscrete([dim] * 2), ep_length)


class IdentityEnvMultiBinary(IdentityEnv):
    """`dim` bits."""

    def __init__(self, dim: int = 1, ep_length: int = 100) -> None:
        super().__init__(None, spaces.MultiBinary(dim), ep_length)
