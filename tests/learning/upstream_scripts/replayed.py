"""An environment that plays a fixed film, for both libraries."""

import numpy as np

STEPS = 128


def film(gym, continuous, seed):
    rng = np.random.RandomState(seed)

    class Film(gym.Env):
        observation_space = gym.spaces.Box(-9, 9, (3,), np.float32)
        action_space = gym.spaces.Box(-9, 9, (2,), np.float32) if continuous else gym.spaces.Discrete(3)

        def __init__(self):
            self.actions = []

        def reset(self):
            return rng.normal(size=3).astype(np.float32)

        def step(self, action):
            self.actions.append(np.array(action))
            return self.reset(), rng.normal(), rng.rand() < 0.15, {}

    return Film()


def expert(continuous):
    rng = np.random.RandomState(7)
    actions = rng.normal(size=(STEPS, 2)) if continuous else rng.randint(3, size=(STEPS, 1))
    steps = {"obs": 1 + rng.normal(size=(STEPS, 3)), "actions": actions, "rewards": np.zeros(STEPS)}
    return dict(steps, episode_starts=np.arange(STEPS) % 32 == 0, episode_returns=np.ones(4))
