"""GAIL with and without memory. Prints the scores as a table."""

import gymnasium
import kept
import numpy as np

from stable_baselines_lstm import GAIL, PPO1
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import generate_expert_traj

EPISODES = 100
EVALUATION_SEED = 1_000_000
HIDDEN_TASK = "Cue-v0"  # its episodes have one length, so no reward solves it merely by being positive
EXPERT_SEED = 100
EXPERT_EPISODES = 100
RUNS = {
    "GAIL, recommended": 200_000,
    "GAIL, with no memory in the discriminator": 200_000,
}


def expert_file():
    path = kept.FOLDER / "expert.npz"
    if not path.exists():
        expert = PPO1.recommended(HIDDEN_TASK, seed=EXPERT_SEED, verbose=0).learn(50_000)
        (env := gymnasium.make(HIDDEN_TASK)).reset(seed=EXPERT_SEED)
        generate_expert_traj(expert, path, env, n_episodes=EXPERT_EPISODES)
    return path


def train(run):
    seed = run["seed"]
    overrides = {} if run["task"].endswith("recommended") else {"adversary_memory": None}
    model = GAIL.recommended(HIDDEN_TASK, expert_dataset=expert_file(), seed=seed, verbose=0, **overrides)
    env = make_vec_env(HIDDEN_TASK, 20, EVALUATION_SEED * (seed + 1))
    return {"return": evaluate_policy(model.learn(run["steps"]), env, EPISODES)[0]}


if __name__ == "__main__":
    options = kept.parser(__doc__, RUNS, seeds=range(5)).parse_args()
    print(f"The expert's returns: {kept.listed(np.load(expert_file())['episode_returns'])}\n")
    print("| Run | Steps | Median | Score of each seed |\n|---|---|---|---|")
    for name in options.names:
        runs = [{"task": name, "steps": RUNS[name], "seed": seed} for seed in options.seeds]
        scores = [one["return"] for one in kept.results(train, runs, options.jobs)]
        print(f"| {name} | {RUNS[name]:,} | {kept.listed([np.median(scores)])} | {kept.listed(scores)} |", flush=True)
