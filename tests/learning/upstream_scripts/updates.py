"""In upstream: save each model, let it learn from the film, and record its actions and its weights afterwards."""

import sys
from functools import partial

import gym
import numpy as np
import tensorflow as tf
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


def variables(model):
    return model.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)


# One rollout is replayed three times, so that the policy leaves both the one that acted and its average.
# That stays as it is, since upstream's graph does not say whether it moves before the weights do or after.
np.random.poisson = lambda _: 3
for name, policy, options in (("acer-mlp", "MlpPolicy", {"layers": [5]}), ("acer-lstm", "MlpLstmPolicy", SMALL_LSTM)):
    venv = films(2, continuous=False)
    settings = {"learning_rate": 1.0, "lr_schedule": "constant", "ent_coef": 0, "replay_start": 0, "seed": 0}
    model = saved(
        name, ACER(policy, venv, correction_term=1.0, delta=0.1, alpha=1.0, policy_kwargs=options, **settings)
    )
    weights = model.get_parameters()
    for average in variables(model):
        if "ExponentialMovingAverage" in average.name:
            average.load(
                weights["model/" + average.name.split("model/")[1].replace("/ExponentialMovingAverage", "")], model.sess
            )
    record(name, model.learn(model.n_batch), venv.envs)

# The values' Fisher matrix comes from random numbers, which the other library cannot repeat.
ACKTR_SETTINGS = {"vf_fisher_coef": 0, "lr_schedule": "constant", "policy_kwargs": {"layers": [5]}, "seed": 0}
venv = films(2, continuous=False)
model = saved("acktr-cold", ACKTR("MlpPolicy", venv, **ACKTR_SETTINGS))
record("acktr-cold", model.learn(3 * 40), venv.envs)

for name in ("acktr-discrete", "acktr-box"):
    venv = films(2, continuous=name == "acktr-box")
    model = saved(name, ACKTR("MlpPolicy", venv, learning_rate=0.0, **ACKTR_SETTINGS))
    train_step = model._train_step
    updates = iter(range(1, 100))

    def after_the_cold_start(*given, model=model, train_step=train_step, updates=updates):
        """A race in upstream's graph decides whether K-FAC's momentum starts in the tenth update or the next."""
        if next(updates) == 12:
            model.learning_rate_schedule.initial_value = 0.25
            for momentum in variables(model):
                if "Momentum" in momentum.name:
                    momentum.load(np.zeros(momentum.shape), model.sess)
        return train_step(*given)

    model._train_step = after_the_cold_start
    record(name, model.learn(14 * 40), venv.envs)
