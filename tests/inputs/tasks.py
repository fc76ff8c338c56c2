"""Small tasks, and models for them that share their compiled code."""

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import DQN, PPO1
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj

LENGTH = 10


class Gauge(gymnasium.Env):
    """Pays 1 for telling on which side of `centre` a reading lies."""

    action_space = spaces.Discrete(2)

    def __init__(self, centre=50.0, dtype=np.float32):
        self.centre = centre
        self.observation_space = spaces.Box(-(2**62), 2**62, (1,), dtype)
        self.readings = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._read(), {}

    def step(self, action):
        reward = float(action == (self.readings[-1] > self.centre))
        self.age += 1
        return self._read(), reward, False, self.age == LENGTH, {}

    def _read(self):
        self.readings.append(self.centre + int(self.np_random.choice([-6, -4, -2, 2, 4, 6])))
        return np.array(self.readings[-1:], self.observation_space.dtype)


class Doubled(VecEnvWrapper):
    """A user's wrapper that changes the observations, and not their space."""

    def reset(self):
        return 2 * self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = 2 * info["terminal_observation"]
        return 2 * observations, rewards, dones, infos


def normalized(make=Gauge, **options):
    return VecNormalize(DummyVecEnv([make]), **options)


def ppo(env, **options):
    settings = {"timesteps_per_actorbatch": 64, "optim_stepsize": 1e-2, "schedule": "constant", "gamma": 0.0, "seed": 0}
    return PPO1("MlpPolicy", env, **{"policy_kwargs": {"layers": [8]}, **settings, **options})


def dqn(env, **options):
    return DQN("MlpPolicy", env, **{"policy_kwargs": {"layers": [8]}, "learning_starts": 32, "seed": 0, **options})


def demonstrations(env, centre=50.0):
    recording = generate_expert_traj(lambda seen: int(seen[0] > centre), env=env, n_episodes=20)
    return ExpertDataset(traj_data=recording, verbose=0)


def choices(actor, centre=50.0, dtype=np.float32):
    """For each reading, from the lowest to the highest."""
    return [int(actor(np.array([centre + x], dtype))) for x in (-6, -4, -2, 2, 4, 6)]


RIGHT = [0, 0, 0, 1, 1, 1]
