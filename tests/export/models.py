"""Models whose every weight and statistic matters, made without training."""

import math
import subprocess
import sys

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecNormalize

VECTOR = spaces.Box(-3, 3, (5,))
CHOICE = spaces.Discrete(4)
TORQUE = spaces.Box(-1e6, 1e6, (2,))


class Noise(gymnasium.Env):
    """Random observations, in episodes of random length."""

    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, self.np_random.random() < 0.2, False, {}


def noise_env(observation_space=VECTOR, action_space=CHOICE, rows=1):
    env = DummyVecEnv([lambda: Noise(observation_space, action_space)] * rows)
    env.seed(0)
    return env


def normalized_env(observation_space, action_space=TORQUE, **options):
    """With statistics that have been gathered, and then frozen."""
    env = VecNormalize(noise_env(observation_space, action_space), **options)
    env.reset()
    for _ in range(20):
        env.step([action_space.sample()])
    env.training = False
    return env


def random_model(env=None, policy="MlpLstmPolicy", seed=0, normalize=False, **policy_kwargs):
    if "Lstm" in policy:
        policy_kwargs.setdefault("n_lstm", 8)
    model = PPO1(policy, env or noise_env(), policy_kwargs=policy_kwargs, normalize_observations=normalize)
    rng = np.random.default_rng(seed)

    def draw(name, shape):
        if name.endswith(("/var:0", "/count:0", "/gx:0", "/gh:0", "/gc:0")):
            return rng.uniform(0.5, 2, shape)
        if name.endswith(("/b:0", "/bias:0")):
            return rng.normal(0, 0.1, shape)
        return rng.normal(0, 1.4 / math.sqrt(math.prod(shape[:-1])), shape)

    model.load_parameters({name: draw(name, old.shape) for name, old in model.get_parameters().items()})
    return model


def recording(observation_space, rows=3, steps=8):
    """Batches of observations, each with the flags of the rows whose episode it opens."""
    env = noise_env(observation_space, CHOICE, rows)
    env.reset()
    # Rows end at different steps, so that a reset of the wrong row shows.
    return [(env.step([0] * rows)[0], (step + np.arange(rows)) % 4 == 3) for step in range(steps)]


def run_script(script, *arguments):
    """In a new process, where nothing has been imported yet."""
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done
