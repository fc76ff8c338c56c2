"""Tasks of one step, and a quick way to learn them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy

BLANK = np.zeros(1, np.float32)


class Bandit(gymnasium.Env):
    """Three arms. The first pays best, and the last worst."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return BLANK, {}

    def step(self, action):
        return BLANK, self.np_random.normal(1 - action / 2, 0.5), True, False, {}


class Reporting(Bandit):
    """Gives the same `info` on every step."""

    def __init__(self, action_space=Bandit.action_space, **info):
        self.action_space = action_space
        self.info = info

    def step(self, action):
        return BLANK, 1.0, False, False, self.info


def quick(env, policy="MlpPolicy", policy_kwargs=None, **settings):
    defaults = {"timesteps_per_actorbatch": 64, "optim_stepsize": 0.02, "entcoeff": 0.0, "seed": 0}
    return PPO1(policy, env, policy_kwargs={"net_arch": []} | (policy_kwargs or {}), **defaults | settings)


def score(model):
    return evaluate_policy(model, model.env, n_eval_episodes=200)[0]


def arms(model):
    """The probability of each."""
    return model.action_probability(BLANK)


def with_logits(model, logits):
    """A policy that ignores what it sees."""
    kernel = np.zeros_like(model.get_parameters()["model/pi/w:0"])
    model.load_parameters({"model/pi/w:0": kernel, "model/pi/b:0": np.float32(logits)}, exact_match=False)
    return model
