"""Train `recommended` models on the tasks of docs/memory.md, and print the scores as a table.

Choose settings on seeds from 10 up; the manual reports seeds 0 to 2.
"""

import warnings
from functools import partial

import gymnasium
import kept
import numpy as np
from gymnasium.wrappers import TimeLimit
from ordering import Ordering
from task_families import DEVELOPMENT, UNSEEN

import stable_baselines_lstm
from stable_baselines_lstm.common.evaluation import evaluate_policy

POPGYM = [
    "Autoencode",
    "CountRecall",
    "HigherLower",
    "MultiarmedBandit",
    "NoisyPositionOnlyCartPole",
    "PositionOnlyCartPole",
    "RepeatFirst",
    "RepeatPrevious",
]
TASKS = {
    name + level: (partial(gymnasium.make, f"popgym:popgym-{name}{level}-v0"), 3_000_000)
    for name in POPGYM
    for level in ("Easy", "Hard")
}
POPGYM_TASKS = list(TASKS)
TASKS |= {
    name: (partial(gymnasium.make, f"popgym:popgym-{name.split()[0]}-v0"), 5_000_000)
    for name in ("ConcentrationEasy", "BattleshipEasy", "MineSweeperEasy", "AutoencodeEasy for longer")
}
TASKS |= {
    name.partition("-")[0]: (partial(gymnasium.make, name), 500_000)
    for name in ("CliffWalking-v1", "MountainCar-v0", "MountainCarContinuous-v0", "FrozenLake-v1", "Taxi-v4")
}
FAMILIES = {family.__name__: family for family in (*DEVELOPMENT, *UNSEEN)}
TASKS |= {name: (family, 500_000) for name, family in FAMILIES.items()}
TASKS |= {
    "DoorKey5x5": (partial(gymnasium.make, "minigrid:MiniGrid-DoorKey-5x5-v0"), 300_000),
    "DoorKey8x8": (partial(gymnasium.make, "minigrid:MiniGrid-DoorKey-8x8-v0"), 2_000_000),
    "DelayedCue": (partial(gymnasium.make, "DelayedCue-v0"), 2_000_000),
    "MemoryS7": (partial(gymnasium.make, "minigrid:MiniGrid-MemoryS7-v0"), 300_000),
    "MemoryS11": (partial(gymnasium.make, "minigrid:MiniGrid-MemoryS11-v0"), 2_000_000),
    "Ordering": (Ordering, 500_000),
    "PendulumNoVelocity": (partial(gymnasium.make, "PendulumNoVelocity-v1"), 200_000),
    "CartPoleNoVelocity": (partial(gymnasium.make, "CartPoleNoVelocity-v1"), 100_000),
}
EPISODES = 100
EVALUATION_ENVIRONMENTS = 20
LONGEST_EVALUATION = 2000  # steps, for a task that has no time limit
EVALUATION_SEED = 1_000_000
NOISY_EPISODES = {"Ordering": 1000}  # a hundred would leave a standard error of 13


def with_kept_views(make):
    """MiniGrid spends most of a step on a view, and these tasks have few. The observations stay the same."""
    env = make()
    views = {}
    world = env.unwrapped
    look = env.unwrapped.gen_obs

    def kept_view():
        # The walls are the same in each episode, but for the one that a door stands in.
        objects = [(index, one.encode()) for index, one in enumerate(world.grid.grid) if one and one.type != "wall"]
        if (key := (*world.agent_pos, world.agent_dir, world.carrying and world.carrying.type, *objects)) not in views:
            views[key] = look()
        return dict(views[key])

    world.gen_obs = kept_view
    return env


def train(run):
    warnings.filterwarnings("ignore", module="gymnasium")
    seed = run["seed"]
    make = partial(FAMILIES[run["task"]], seed) if run["task"] in FAMILIES else TASKS[run["task"]][0]
    factory = partial(with_kept_views, make) if run["task"].startswith(("Memory", "DoorKey")) else make
    model = getattr(stable_baselines_lstm, run["algorithm"]).recommended(
        factory, seed=seed, verbose=0, **run["overrides"]
    )
    model.learn(run["steps"])
    envs = [TimeLimit(make(), LONGEST_EVALUATION) for _ in range(EVALUATION_ENVIRONMENTS)]
    for index, env in enumerate(envs):
        env.reset(seed=EVALUATION_SEED * (seed + 1) + index)
    returns = np.array(
        evaluate_policy(model, envs, NOISY_EPISODES.get(run["task"], EPISODES), return_episode_rewards=True)[0]
    )
    if run["task"] in FAMILIES:  # as the share of the way from chance to the best
        task = envs[0].unwrapped
        returns = (returns - task.chance) / (task.best - task.chance)
    return {"return": round(returns.mean(), 4), "success": np.mean(returns > 0)}


def print_scores(options):
    overrides = {"policy_kwargs": {"memory": options.memory}} if options.memory else {}
    runs = [
        {"task": task, "steps": TASKS[task][1], "seed": seed, "algorithm": options.algorithm, "overrides": overrides}
        for task in options.names
        for seed in options.seeds
    ]
    found = np.reshape(kept.results(train, runs, options.jobs), (len(options.names), -1))
    scores = {
        task: [one["success" if task.startswith("Memory") else "return"] for one in row]
        for task, row in zip(options.names, found, strict=True)
    }
    print("| Task | Steps | Score of each seed |\n|---|---|---|")
    for task, row in scores.items():
        print(f"| {task} | {TASKS[task][1]:,} | {kept.listed(row)} |")
    if scores.keys() >= set(POPGYM_TASKS):
        print(f"| Mean of POPGym's 16 | | {kept.listed(np.mean([scores[task] for task in POPGYM_TASKS], 0))} |")


if __name__ == "__main__":
    parser = kept.parser(__doc__, TASKS, seeds=range(3))
    parser.add_argument("--algorithm", default="PPO1")
    parser.add_argument("--memory", nargs="+", help="in place of the recommended stack")
    print_scores(parser.parse_args())
