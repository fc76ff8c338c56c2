"""The image environment, made for either API."""

import numpy as np
from workloads import IMAGE, IMAGE_EPISODE


def images(gym, new_api, channels_first=False):
    """Frames that cost nothing to make, so that only the library is timed."""
    shape = (IMAGE[2], *IMAGE[:2]) if channels_first else IMAGE
    frames = np.random.RandomState(0).randint(0, 256, (IMAGE_EPISODE + 1, *shape), np.uint8)

    class Images(gym.Env):
        observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        action_space = gym.spaces.Discrete(4)

        def reset(self, seed=None, options=None):
            self.time = 0
            return (frames[0], {}) if new_api else frames[0]

        def step(self, action):
            self.time += 1
            outcome = (frames[self.time], float(action == self.time % 4), self.time == IMAGE_EPISODE)
            return (*outcome, False, {}) if new_api else (*outcome, {})

    return Images()


def pendulum(gymnasium):
    """With actions from -1 to 1, which RLtools needs."""
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
