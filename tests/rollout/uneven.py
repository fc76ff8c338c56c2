"""A simulator for worker processes, which import nothing else of the tests."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Uneven(gymnasium.Env):
    """Each step takes a random time, and what it shows depends on every action so far. `fate` comes at step 11."""

    observation_space = spaces.Dict({"place": spaces.Box(-99, 99, (2,)), "die": spaces.Discrete(3)})

    def __init__(self, is_discrete=True, fate=None):
        self.action_space = spaces.Discrete(3) if is_discrete else spaces.Box(-1, 1, (2,))
        self.fate = fate
        self.times = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2)
        self.age = 0
        return self._seen()

    def step(self, action):
        self.times.append(time.monotonic())
        time.sleep(np.random.default_rng().exponential(0.002))
        if len(self.times) == 11 and self.fate is not None:
            os._exit(3) if self.fate == "dies" else time.sleep(self.fate)
        self.place = 0.9 * self.place + action
        self.age += 1
        observation, info = self._seen()
        return observation, self.place[0] / 3, self.np_random.random() < 0.15, self.age == 6, info

    def _seen(self):
        die = self.np_random.integers(3)
        info = {"action_mask": np.arange(3) != die} if isinstance(self.action_space, spaces.Discrete) else {}
        return {"place": self.place.astype(np.float32), "die": die}, info | {"is_success": self.place[0] > 2}
