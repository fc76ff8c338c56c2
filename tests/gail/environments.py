import gymnasium
import numpy as np
from gymnasium import spaces


class Clock(gymnasium.Env):
    """Shows the time in its episode, in one buffer that it reuses, and pays the action."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(10)
    closed = False

    def __init__(self, length=3):
        self.length = length
        self.time = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.time[0] = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), float(action), False, bool(self.time[0] == self.length), {}

    def observe(self):
        return self.time

    def close(self):
        self.closed = True


class Colours(Clock):
    def __init__(self, channels):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (8, 8, channels), np.uint8)

    def observe(self):
        return colours(self.observation_space.shape[-1])[int(self.time[0]) % 3]


def colours(channels):
    """The images of two episodes. Each channel is flat, and differs from the others."""
    levels = 20 * np.tile(np.arange(3), 2)[:, None] + 60 * np.arange(channels)
    return np.broadcast_to(levels[:, None, None], (6, 8, 8, channels)).astype(np.uint8)
