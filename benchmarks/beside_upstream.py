"""A2C, ACER and ACKTR beside the real Stable Baselines' own, and the last two with memory. Prints a table.

ACER and ACKTR have the settings of rl-baselines-zoo, but for fewer steps.
"""

import json
import subprocess
import sys
from pathlib import Path

import kept
import numpy as np

import stable_baselines_lstm
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import VecNormalize

HERE = Path(__file__).parent
STEPS = 200_000
EPISODES = 100
EVALUATION_SEED = 1_000_000
DEFAULTS = {"n_envs": 8, "normalize": False, "settings": {}}
ZOO = {
    "CartPole": {"n_envs": 8, "normalize": False, "settings": {"ent_coef": 0.0}},
    "Acrobot": {"n_envs": 16, "normalize": True, "settings": {"ent_coef": 0.0}},
}
RUNS = {
    f"{algorithm} {task}{peer}": {
        "algorithm": algorithm,
        "env": f"{task}-v1",
        **(DEFAULTS if algorithm == "A2C" else zoo),
    }
    for algorithm in ("A2C", "ACER", "ACKTR")
    for task, zoo in ZOO.items()
    for peer in ("", ", upstream")
}
RUNS["ACKTR Acrobot, no bootstrap"] = RUNS["ACKTR Acrobot"] | {
    "settings": ZOO["Acrobot"]["settings"] | {"bootstrap_time_limits": False}
}
RUNS |= {f"{name}, recommended": {"algorithm": name, "env": "CartPoleNoVelocity-v1"} for name in ("ACER", "ACKTR")}


def in_upstream(run):
    sys.path.insert(0, str(HERE.parent))
    from tests.support.upstream import build_upstream

    command = [build_upstream(), HERE / "upstream_scripts" / "train.py", json.dumps(run)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def train(run):
    if run["task"].endswith("upstream"):
        return in_upstream(run)
    algorithm = getattr(stable_baselines_lstm, run["algorithm"])
    if run["task"].endswith("recommended"):
        model = algorithm.recommended(run["env"], seed=run["seed"], verbose=0)
    else:
        env = make_vec_env(run["env"], run["n_envs"], run["seed"])
        model = algorithm(
            "MlpPolicy", VecNormalize(env) if run["normalize"] else env, seed=run["seed"], **run["settings"]
        )
    env = make_vec_env(run["env"], 20, run["evaluation_seed"])
    return {"return": evaluate_policy(model.learn(run["steps"]), env, run["episodes"])[0]}


if __name__ == "__main__":
    options = kept.parser(__doc__, RUNS, seeds=range(5)).parse_args()
    print("| Run | Median | Score of each seed |\n|---|---|---|")
    for name in options.names:
        shared = {"task": name, "steps": STEPS, "episodes": EPISODES, **RUNS[name]}
        runs = [shared | {"seed": seed, "evaluation_seed": EVALUATION_SEED * (seed + 1)} for seed in options.seeds]
        scores = [one["return"] for one in kept.results(train, runs, options.jobs)]
        print(f"| {name} | {kept.listed([np.median(scores)])} | {kept.listed(scores)} |", flush=True)
