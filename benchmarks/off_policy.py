"""Train the off-policy algorithms on the tasks of docs/off-policy.md, and print the scores as a table.

It needs `pip install box2d`, and installs Stable Baselines3 in an environment of its own.
Choose settings on seeds from 10 up; the manual reports those from 0.
"""

import json
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import kept
import numpy as np

import stable_baselines_lstm
from stable_baselines_lstm.common.bit_flipping_env import BitFlippingEnv
from stable_baselines_lstm.common.evaluation import evaluate_policy

HERE = Path(__file__).parent
EPISODES = 100
EVALUATION_SEED = 1_000_000
ENVIRONMENTS = {
    "15 bits": partial(BitFlippingEnv, 15),
}
# Both libraries take these. The others are upstream's defaults, which peer.py spells out for Stable Baselines3.
DQN = {"learning_rate": 1e-3, "batch_size": 64, "learning_starts": 1000, "train_freq": 4, "buffer_size": 50_000}
ACTOR = {"learning_rate": 1e-3, "batch_size": 64, "learning_starts": 1000, "train_freq": 4, "gradient_steps": 2}
BESIDE_PEER = {
    "DQN CartPole": ("DQN", "CartPole-v1", 60_000, DQN),
    "DQN LunarLander": ("DQN", "LunarLander-v3", 100_000, DQN),
    "SAC Pendulum": ("SAC", "Pendulum-v1", 15_000, ACTOR),
    "TD3 Pendulum": ("TD3", "Pendulum-v1", 20_000, ACTOR),
}
RUNS = {
    **BESIDE_PEER,
    **{f"{name}, SB3": run for name, run in BESIDE_PEER.items()},
    "DQN CartPoleNoVelocity": ("DQN", "CartPoleNoVelocity-v1", 150_000, None),
    "HER 15 bits": ("DQN", "15 bits", 50_000, {"goal_selection_strategy": "future", "gamma": 0.95}),
}


def train(run):
    """Settings of None stand for `recommended`."""
    warnings.filterwarnings("ignore", module="gymnasium")
    name, task, _, settings = RUNS[run["task"]]
    steps = run["steps"]
    seed = run["seed"]
    if run["task"].endswith("SB3"):
        sys.path.insert(0, str(HERE / "speed"))
        from compare import ONE_THREAD, python_for

        command = ["env", *map("=".join, ONE_THREAD.items()), python_for("sb3"), HERE / "peer.py"]
        given = json.dumps([name, task, steps, seed, settings, EPISODES, EVALUATION_SEED * (seed + 1)])
        return json.loads(subprocess.run([*command, given], stdout=subprocess.PIPE, check=True).stdout)
    algorithm = getattr(stable_baselines_lstm, name)
    make = ENVIRONMENTS.get(task, partial(gymnasium.make, task))
    if settings is None:
        model = algorithm.recommended(make, seed=seed, **run["overrides"])
    else:
        noise = {"action_noise": 0.1} if name == "TD3" else {}
        model = algorithm("MlpPolicy", make(), seed=seed, **noise | settings | run["overrides"])
    model.learn(steps)
    env = make()
    env.seed(EVALUATION_SEED * (seed + 1)) if task == "15 bits" else env.reset(seed=EVALUATION_SEED * (seed + 1))
    returns, _ = evaluate_policy(model, env, EPISODES, return_episode_rewards=True)
    return {"return": np.mean(np.array(returns) > -15 if task == "15 bits" else returns)}


if __name__ == "__main__":
    options = kept.parser(__doc__, RUNS, seeds=range(5)).parse_args()
    print("| Run | Steps | Median | Score of each seed |\n|---|---|---|---|")
    for task in options.names:
        steps = RUNS[task][2]
        runs = [{"task": task, "steps": steps, "seed": seed, "overrides": {}} for seed in options.seeds]
        scores = [one["return"] for one in kept.results(train, runs, options.jobs)]
        print(f"| {task} | {steps:,} | {kept.listed([np.median(scores)])} | {kept.listed(scores)} |", flush=True)
