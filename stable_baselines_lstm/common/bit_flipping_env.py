"""The toy task of hindsight experience replay. As upstream's, it speaks old gym's API."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .._engine.aliases import Action, Info, Observation
from .._engine.network.leaves import GOAL_KEYS

__all__ = ["BitFlippingEnv"]


class BitFlippingEnv:
    """Turn `n_bits` random bits into ones within `max_steps`. Every step costs 1, but for one that gets there.

    An action flips one bit; if `continuous`, those where it is positive. With `discrete_obs_space` the bits are shown
    as one number, the first bit lowest.
    """

    def __init__(
        self, n_bits: int = 10, continuous: bool = False, max_steps: int | None = None, discrete_obs_space: bool = False
    ) -> None:
        shown = spaces.Discrete(2**n_bits) if discrete_obs_space else spaces.MultiBinary(n_bits)
        self.observation_space = spaces.Dict([(key, shown) for key in GOAL_KEYS])
        self.action_space = spaces.Box(-1, 1, (n_bits,), np.float32) if continuous else spaces.Discrete(n_bits)
        self.continuous = continuous
        self.discrete_obs_space = discrete_obs_space
        self.max_steps = n_bits if max_steps is None else max_steps
        self.metadata: dict[str, Any] = {"render.modes": ["rgb_array"]}
        self.desired_goal = np.ones(n_bits, np.int8)
        self.np_random = np.random.default_rng()
        self.reset()

    def seed(self, seed: int | None = None) -> list[int | None]:
        self.np_random = np.random.default_rng(seed)
        return [seed]

    def reset(self) -> Info:
        self.current_step = 0
        self.state = self.np_random.integers(2, size=len(self.desired_goal), dtype=np.int8)
        return self._observe()

    def step(self, action: Action) -> tuple[Info, float, bool, Info]:
        self.state[np.asarray(action) > 0 if self.continuous else action] ^= 1
        self.current_step += 1
        is_solved = bool(self.state.all())
        is_late = self.current_step >= self.max_steps
        info = {"is_success": is_solved, "TimeLimit.truncated": is_late and not is_solved}
        return self._observe(), is_solved - 1.0, is_solved or is_late, info

    def compute_reward(self, achieved_goal: Observation, desired_goal: Observation, _info: object) -> float:
        return -float(np.asarray(achieved_goal != desired_goal).any())

    def render(self, mode: str = "human") -> np.ndarray:
        return self.state.copy()

    def close(self) -> None:
        """There is nothing to release."""

    def convert_if_needed(self, state: np.ndarray) -> Observation:
        """Bits, as an observation shows them."""
        return int(state @ 2 ** np.arange(len(state))) if self.discrete_obs_space else state.copy()

    def _observe(self) -> dict[str, Observation]:
        shown = map(self.convert_if_needed, (self.state, self.state, self.desired_goal))
        return dict(zip(GOAL_KEYS, shown, strict=True))
