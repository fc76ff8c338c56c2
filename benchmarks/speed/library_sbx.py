"""SBX's side of the comparison: Stable Baselines3 on JAX."""

import gymnasium
import sbx
from environments import pendulum
from flax import linen
from stable_baselines3.common.env_util import make_vec_env

_STEPS_AT_ONCE = 32  # as in ours, and faster than one at a time


def make(workload, seed):
    env = make_vec_env(lambda: pendulum(gymnasium), workload.envs)
    network = {"net_arch": [64] * workload.layers, "activation_fn": getattr(linen, workload.activation)}
    shared = {"batch_size": workload.minibatch, "policy_kwargs": network, "seed": seed}
    if workload.algorithm == "sac":
        pace = {"train_freq": _STEPS_AT_ONCE, "gradient_steps": _STEPS_AT_ONCE, "learning_starts": 0}
        return sbx.SAC("MlpPolicy", env, **pace, **shared)
    return sbx.PPO("MlpPolicy", env, n_steps=workload.steps, n_epochs=workload.epochs, **shared)


def learn(model, steps):
    model.learn(steps, reset_num_timesteps=False)


def agree(function):
    return function()
