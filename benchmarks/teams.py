"""PPO1 in every seat of a PettingZoo team, with and without the game's state for its critic.

It needs `pip install mpe2`. In simple_reference each agent knows only where the other should go.
"""

import importlib

import kept

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common import TeamPlay
from stable_baselines_lstm.common.evaluation import evaluate_policy

TASKS = ("simple_reference_v3", "simple_spread_v4")
STEPS = 400_000


def measure(run):
    game = importlib.import_module(f"mpe2.{run['task']}").parallel_env
    model = PPO1(
        "MlpPolicy",
        TeamPlay(game, 8, with_state=run["with_state"]),
        timesteps_per_actorbatch=100,
        optim_batchsize=400,
        optim_epochs=8,
        normalize_observations=True,
        normalize_values=True,
        seed=run["seed"],
    )
    model.learn(STEPS)
    return {"return": evaluate_policy(model, TeamPlay(game, 8, with_state=run["with_state"]), 480, seed=10**6)[0]}


if __name__ == "__main__":
    options = kept.parser(__doc__, TASKS, seeds=range(3)).parse_args()
    for name in options.names:
        for with_state in (False, True):
            runs = [{"task": name, "seed": seed, "with_state": with_state} for seed in options.seeds]
            returns = [f"{one['return']:.1f}" for one in kept.results(measure, runs, options.jobs)]
            print(f"{name}, with_state={with_state}: {', '.join(returns)}")
