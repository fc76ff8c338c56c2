"""The share of the time for which 16 slow, uneven simulators are busy in `learn`, updates included.

Each step and reset sleeps for a log-normal time, with a median of 5 ms and σ = 1. Run nothing else meanwhile.
"""

import time

import gymnasium
import numpy as np

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.vec_env import SubprocVecEnv

WORKERS = 16
ROLLOUT = 128
ITERATIONS = 5


class Sleepy(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.rng = np.random.default_rng()
        self.slept = 0.0

    def reset(self, **options):
        self._sleep()
        return self.env.reset(**options)

    def step(self, action):
        self._sleep()
        return self.env.step(action)

    def _sleep(self):
        seconds = self.rng.lognormal(np.log(0.005), 1)
        time.sleep(seconds)
        self.slept += seconds


def busy(model, env, callback):
    slept = np.sum(env.get_attr("slept"))
    began = time.perf_counter()
    model.learn(ITERATIONS * WORKERS * ROLLOUT, callback, reset_num_timesteps=False)
    return (np.sum(env.get_attr("slept")) - slept) / WORKERS / (time.perf_counter() - began)


if __name__ == "__main__":
    env = SubprocVecEnv([Sleepy] * WORKERS)
    network = {"n_lstm": 64}
    model = PPO1("MlpLstmPolicy", env, timesteps_per_actorbatch=ROLLOUT, optim_batchsize=512, policy_kwargs=network)
    model.learn(WORKERS * ROLLOUT)  # compiles
    print("own pace:", *(f"{busy(model, env, None):.0%}" for _ in range(3)))
    print(f"lockstep: {busy(model, env, lambda *_: True):.0%}")  # a plain function needs it
    env.close()
