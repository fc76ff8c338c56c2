"""Environments and policies whose every step can be worked out by hand."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Clock(gymnasium.Env):
    """Shows how many steps the episode has had, and pays 1 for an action that says the same."""

    def __init__(self, length=3):
        self.observation_space = spaces.Box(0, 100, (1,), np.float32)
        self.action_space = spaces.Discrete(100)
        self.length = length
        self.time = 0
        self.info = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = float(action == self.time)
        self.time += 1
        return np.array([self.time], np.float32), reward, self.time >= self.length, False, self.info


class OldClock:
    """The same, duck-typed, with old gym's `reset` and `step`."""

    def __init__(self, length=3):
        self.clock = Clock(length)
        self.observation_space = self.clock.observation_space
        self.action_space = self.clock.action_space

    def reset(self, level=None):
        return self.clock.reset()[0]

    def step(self, action):
        observation, reward, done, _, info = self.clock.step(action)
        return observation, reward, done, info


class Counter:
    """Counts steps in its state and never looks, so it earns every reward of a Clock only if its memory is right."""

    def predict(self, observation, state=None, mask=None, deterministic=False):
        rows = np.atleast_2d(observation)
        state = np.zeros(len(rows), int) if state is None else np.where(mask, 0, state)
        return (state if np.ndim(observation) == 2 else state[0]), state + 1


def play(env, steps):
    """One episode of `steps` steps, with full marks on a Clock. Returns the last step's result."""
    env.reset()
    return [env.step(action) for action in range(steps)][-1]
