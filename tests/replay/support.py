"""An environment whose observation says where it comes from, so that any stored step can be checked."""

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import DQN


class Counting(gymnasium.Env):
    """Shows [its number, episode, step]. Episodes last 1 to 5 steps; odd ones end at a time limit. It pays the step."""

    observation_space = spaces.Box(0, 1e6, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, number=0):
        self.number = number
        self.episode = 0

    def reset(self, *, seed=None, options=None):
        self.episode = self.episode + 1
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        ended = self.time == length_of(self.episode)
        return self._observe(), float(self.time), ended and self.episode % 2 == 0, ended and self.episode % 2 == 1, {}

    def _observe(self):
        return np.float32([self.number, self.episode, self.time])


def length_of(episode):
    return 1 + episode % 5


def collecting(policy="MlpPolicy", env=None, **settings):
    """A model that only fills its buffer."""
    network = {"layers": [2]} | ({"n_lstm": 2} if "Lstm" in policy else {})
    settings = {"learning_starts": 10**9, "rollout_steps": 7, "seed": 0, "policy_kwargs": network} | settings
    return DQN(policy, env or [Counting(0), Counting(1), Counting(2)], **settings)


def everything(model):
    """The sequences that open at each stored step."""
    replay = model._trainer.replay
    indices = replay.indices()[replay.columns["is_step"][replay.indices()]]
    return model._trainer.sampler().at(replay, model._trainer.bound.transform, np.random.default_rng(0), indices)
