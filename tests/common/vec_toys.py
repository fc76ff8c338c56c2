"""Small environments whose every number is known."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows [step, episode], pays the step, and allows the action of the step's parity. It reuses all its buffers."""

    def __init__(self, length=3, truncates=False, terminates=True):
        self.observation_space = spaces.Box(0, np.array([100, 200], np.float32))
        self.action_space = spaces.Discrete(2)
        self.length = length
        self.truncates = truncates
        self.terminates = terminates
        self.shown = np.zeros(2, np.float32)
        self.mask = np.zeros(2, bool)
        self.info = {"action_mask": self.mask, "rewards": {}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[1] += 1
        return self._at(0), self.info

    def step(self, action):
        step = int(self.shown[0]) + 1
        ended = step == self.length
        return self._at(step), float(step), ended and self.terminates, ended and self.truncates, self.info

    def _at(self, step):
        self.shown[0] = self.info["rewards"]["step"] = step
        self.mask[:] = np.arange(2) == step % 2
        return self.shown

    def add(self, left, right=0):
        return left + right

    def fail(self, error):
        raise error

    def nap(self, seconds):
        time.sleep(seconds)

    def die(self):
        os._exit(3)


class Nested(gymnasium.Env):
    """Random observations in a Dict with a Tuple inside; four steps an episode."""

    def __init__(self):
        arm = spaces.Tuple([spaces.Box(10, 20, (2,)), spaces.Discrete(3)])
        self.observation_space = spaces.Dict(arm=arm, eye=spaces.Box(0, 255, (2, 2, 1), np.uint8))
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        return self._observe(), self.np_random.normal(), self.steps == 4, False, {}

    def _observe(self):
        random = self.np_random
        arm = random.uniform(10, 20, 2).astype(np.float32), int(random.integers(3))
        return {"arm": arm, "eye": random.integers(256, size=(2, 2, 1), dtype=np.uint8)}


class Script:
    """An old-style environment that shows and pays the given `(observation, reward)` pairs, and never ends."""

    def __init__(self, steps, first=0.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,))
        self.steps = iter(steps)
        self.first = first

    def reset(self):
        return np.array([self.first])

    def step(self, action):
        observation, reward = next(self.steps)
        return np.array([observation]), reward, False, {}
