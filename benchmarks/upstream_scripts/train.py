"""One run in Stable Baselines 2.10.2, for beside_upstream.py."""

import json
import sys

import stable_baselines
from stable_baselines.common import make_vec_env
from stable_baselines.common.evaluation import evaluate_policy
from stable_baselines.common.vec_env import VecNormalize, sync_envs_normalization

run = json.loads(sys.argv[1])
env = make_vec_env(run["env"], run["n_envs"], run["seed"])
evaluation_env = make_vec_env(run["env"], 1, run["evaluation_seed"])
if run["normalize"]:
    env = VecNormalize(env)
    evaluation_env = VecNormalize(evaluation_env, training=False, norm_reward=False)
algorithm = getattr(stable_baselines, run["algorithm"])
model = algorithm("MlpPolicy", env, seed=run["seed"], n_cpu_tf_sess=1, **run["settings"])
model.learn(run["steps"])
sync_envs_normalization(env, evaluation_env)
print(json.dumps({"return": float(evaluate_policy(model, evaluation_env, run["episodes"])[0])}))
