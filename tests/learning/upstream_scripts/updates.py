"""In upstream: save each model, let it learn from the film, and record its actions and its weights afterwards."""

import sys
from functools import partial

import gym
import numpy as np
from replayed import STEPS, expert, film
from stable_baselines import A2C, ACER, ACKTR, GAIL
from stable_baselines.common.vec_env import DummyVecEnv
from stable_baselines.gail import ExpertDataset

folder = sys.argv[1]
rng = np.random.RandomState(0)
probe = rng.normal(size=(2, 3))
SMALL_LSTM = {"n_lstm": 4, "layers": [5]}


def saved(name, model):
    weights = model.get_parameters()
    model.load_parameters({key: x + 0.1 * rng.normal(size=x.shape) for key, x in weights.items()})
    model.save(f"{folder}/{name}")
    return model


def record(name, model, envs, **more):
    actions = np.stack([env.actions for env in envs], axis=1)
    np.savez(f"{folder}/{name}", actions=actions, **model.get_parameters(), **more)


def films(count, continuous):
    return DummyVecEnv([partial(film, gym, continuous, seed) for seed in range(count)])


for name, policy, options in (("a2c-mlp", "MlpPolicy", {"layers": [5]}), ("a2c-lstm", "MlpLstmPolicy", SMALL_LSTM)):
    venv = films(2, continuous=name == "a2c-mlp")
    model = saved(name, A2C(policy, venv, learning_rate=0.1, alpha=0.5, momentum=0.3, policy_kwargs=options, seed=0))
    record(name, model.learn(3 * model.n_batch), venv.envs)

for name in ("gail-discrete", "gail-box"):
    venv = films(1, name == "gail-box")
    data = expert(name == "gail-box")
    settings = {"timesteps_per_batch": STEPS, "cg_iters": 3, "cg_damping": 0.1, "policy_kwargs": {"layers": [5]}}
    dataset = ExpertDataset(traj_data=data, sequential_preprocessing=True, verbose=0)
    model = saved(name, GAIL("MlpPolicy", venv, dataset, 6, 0.1, 1, 1, 0.01, vf_stepsize=0.01, seed=0, **settings))
    model.learn(STEPS)
    with model.sess.as_default():
        rewards = model.reward_giver.get_reward(data["obs"], data["actions"].squeeze()) if "box" in name else 0
    record(name, model, venv.envs, rewards=rewards, moment=model.d_adam.exp_avg)

for name, algorithm, policy in (("acer", ACER, "MlpLstmPolicy"), ("acktr", ACKTR, "MlpPolicy")):
    model = saved(name, algorithm(policy, films(2, False), policy_kwargs=SMALL_LSTM if name == "acer" else None))
    np.savez(f"{folder}/{name}", probe=probe, probabilities=model.action_probability(probe))
