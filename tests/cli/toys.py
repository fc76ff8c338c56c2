"""A user's own code, for `module:name`."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np

from stable_baselines_lstm.common.callbacks import BaseCallback
from stable_baselines_lstm.common.policies import LstmPolicy
from stable_baselines_lstm.tasks import Cue

NAME = __name__
SMALL = "--n-lstm 16 --layers 16 --env-kwargs.length 3 --sequence-length 8 --optim-stepsize 5e-3"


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

    observation_space = Cue().observation_space
    action_space = Cue().action_space

    def reset(self):
        print("a new episode")
        return np.zeros(3, np.float32)

    def step(self, action):
        return np.zeros(3, np.float32), 2.0, True, {}


class NarrowPolicy(LstmPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, n_lstm=5)


class Fated(Cue):
    """Pays `pay` at each step. Its `fate` strikes on the 300th; "wait" lasts while the file `hold` is there."""

    def __init__(self, length=3, pay=0.0, fate=None):
        super().__init__(length)
        self.pay = pay
        self.fate = fate
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 300 and self.fate == "bug":
            raise ZeroDivisionError("a bug in step")
        if self.steps == 300 and self.fate == "crash":
            signal.raise_signal(signal.SIGKILL)
        while self.steps == 300 and self.fate == "wait" and os.path.exists("hold"):
            open(f"waiting-{os.getpid()}", "w").close()
            time.sleep(0.05)
        observation, _, ended, *_ = super().step(action)
        return observation, self.pay, ended, False, {"is_success": self.pay > 0, "pay": self.pay}


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount=0.0):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


def shortened(env, length):
    env.unwrapped.length = length
    return env


class Witness(BaseCallback):
    """Writes down the first step's reward."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def _on_step(self):
        if self.n_calls == 1:
            Path(self.path).write_text(str(np.sum(self.locals["reward"])))


def broken():
    raise ValueError("a bug in the factory")


def bonus(observation, action, next_observation, info):
    return 0.25


gymnasium.register("ToyCue-v0", entry_point=Cue, kwargs={"cues": 5})


class Judged(Cue):
    """Says whether the answer was right, and leaves a file for each process that has stepped it."""

    def step(self, action):
        Path(f"stepped-by-{os.getpid()}").touch()
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, info | {"is_success": reward > 0}
