"""One run of a2c_and_gail.py in Stable Baselines 2.10.2."""

import json
import sys

import gym
from stable_baselines import A2C
from stable_baselines.common import make_vec_env
from stable_baselines.common.evaluation import evaluate_policy

task, steps, seed, environments, episodes, evaluation_seed = json.loads(sys.argv[1])
model = A2C("MlpPolicy", make_vec_env(task, environments, seed), seed=seed, n_cpu_tf_sess=1).learn(steps)
env = gym.make(task)
env.seed(evaluation_seed)
print(json.dumps({"return": evaluate_policy(model, env, episodes)[0]}))
