"""Segments and environments that are small enough to work out by hand."""

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm._engine.rollout.segment import Segment


def segment_of(rewards, values, terminated=(), truncated=None, masked=(), idle=()):
    """One environment. The keywords list steps; `truncated` maps each to its last observation's value."""
    steps = len(rewards)
    truncated = truncated or {}

    def flags(which):
        return np.isin(np.arange(steps), list(which))[:, None]

    rewards = np.reshape(rewards, (steps, 1, -1)).astype(np.float32)
    final_values = np.zeros_like(rewards)
    for step, value in truncated.items():
        final_values[step] = value
    return Segment(
        observations={},
        actions=np.zeros((steps, 1, 1), np.int32),
        heads=np.zeros((steps, 1, 2), np.float32),
        rewards=rewards,
        values=np.reshape(values, (steps + 1, 1, -1)).astype(np.float32),
        final_values=final_values,
        starts=np.concatenate([[[False]], flags([*terminated, *truncated, *idle])]),
        terminated=flags(terminated),
        truncated=flags(truncated),
        valid=~flags([*masked, *idle]),
        idle=flags(idle),
        legal=None,
        states=None,
        episodes=[],
    )


class Countdown(gymnasium.Env):
    """Shows the episode's step count, pays `10 + that count`, and ends after `length` steps."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=3, time_limit=False):
        self.length = length
        self.time_limit = time_limit
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.actions.append(action.item())
        self.time += 1
        over = self.time == self.length
        return np.float32([self.time]), 9.0 + self.time, over and not self.time_limit, over and self.time_limit, {}
