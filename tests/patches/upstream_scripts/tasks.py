"""Small environments for the old `gym`, and a way to play them."""

import gym
import numpy as np
from gym import spaces


class Noise(gym.Env):
    """Random observations and rewards in episodes of random length."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(-2, 6, (5,))
        self.action_space = action_space or spaces.Discrete(4)
        self.seed(0)

    def seed(self, seed=None):
        self.rng = np.random.RandomState(seed)
        self.observation_space.seed(seed)

    def reset(self):
        return self.observation_space.sample()

    def step(self, action):
        return self.reset(), 3 * self.rng.rand(), self.rng.rand() < 0.15, {}


class Cue(gym.Env):
    """Shows one of two cues at the start, and pays 1 for naming it three blank steps later. Guessing earns 0.5."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.seed(0)

    def seed(self, seed=None):
        self.rng = np.random.RandomState(seed)

    def reset(self):
        self.cue = self.rng.randint(2)
        self.time = 0
        return np.array([2 * self.cue - 1, 0], np.float32)

    def step(self, action):
        self.time += 1
        done = self.time == 4
        return np.array([0, self.time == 3], np.float32), float(done and action == self.cue), done, {}


class HiddenVelocities(gym.ObservationWrapper):
    """CartPole-v1 with both velocities set to zero."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def observation(self, observation):
        return observation * [1, 0, 1, 0]


class Clock(gym.Env):
    """Shows the time, pays 1 at every step, and never ends."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self):
        self.time = 0
        return np.zeros(1, np.float32)

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), 1.0, False, {}
