"""A user's own code, for `module:name`."""

import os
import signal

import gymnasium
import numpy as np

from stable_baselines_lstm.common.policies import LstmPolicy
from stable_baselines_lstm.tasks import Cue

NAME = __name__


class Eventful(Cue):
    """On its 300th step, does what $TOY_EVENT says."""

    steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        event = os.environ.get("TOY_EVENT") if self.steps == 300 else None
        if event == "interrupt":
            signal.raise_signal(signal.SIGINT)
        if event == "bug":
            raise ValueError("a bug in step")
        return observation, np.nan if event == "nan" else reward, *rest


class Endless(Cue):
    def step(self, action):
        return self._observe(), 1.0, False, False, {}


class OldStyle:
    """Old gym's interface, and it prints."""

    observation_space, action_space = Cue().observation_space, Cue().action_space

    def reset(self):
        print("a new episode")
        return np.zeros(3, np.float32)

    def step(self, action):
        return np.zeros(3, np.float32), 2.0, True, {}


class NarrowPolicy(LstmPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, n_lstm=5)


def broken():
    raise ValueError("a bug in the factory")


def bonus(observation, action, next_observation, info):
    return 0.25


gymnasium.register("ToyCue-v0", entry_point=Cue, kwargs={"cues": 5})
