"""CartPole through a noisy sensor, with its true state beside it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class NoisyCartPole(gymnasium.ObservationWrapper):
    """The sensor gives the two positions, each with normal noise, and no velocity."""

    def __init__(self, noise=0.1):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.noise = noise
        self.observation_space = spaces.Dict(sensor=spaces.Box(-np.inf, np.inf, (2,)), truth=self.env.observation_space)

    def observation(self, state):
        return {"sensor": self.np_random.normal(state[::2], self.noise).astype(np.float32), "truth": state}
