"""Train `recommended` models on the tasks of docs/memory.md, and print the scores as a table.

Choose settings on seeds from 10 up; the manual reports seeds 0 to 2.
"""

import time
import warnings
from functools import partial

import gymnasium
import kept
import numpy as np
from gymnasium.wrappers import TimeLimit
from ordering import Ordering
from task_families import DEVELOPMENT, UNSEEN

import stable_baselines_lstm
from stable_baselines_lstm.common.callbacks import BaseCallback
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
CURVE_POINTS = 20
KINDS = {
    "lstm": "lstm",
    "gru": "gru",
    "lru": "lru",
    "gated": "gated",
    "attention": "attention",
    "delta": "delta",
    "lru + gated": ["lru", "gated"],
}
KINDS_TASKS = {"RepeatPreviousHard": 600_000, "RepeatFirstHard": 600_000, "CountRecallEasy": 600_000}


class Curve(BaseCallback):
    """The mean return of the last 100 episodes, at even distances."""

    def __init__(self, steps):
        super().__init__()
        self.spacing = steps // CURVE_POINTS
        self.points = {}

    def _on_rollout_start(self):
        if episodes := self.model.ep_info_buf:
            place = -(-self.model.num_timesteps // self.spacing) * self.spacing
            self.points[place] = round(float(np.mean([episode["r"] for episode in episodes])), 3)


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
    curve = Curve(run["steps"])
    factory = partial(with_kept_views, make) if run["task"].startswith(("Memory", "DoorKey")) else make
    model = getattr(stable_baselines_lstm, run["algorithm"]).recommended(
        factory, seed=seed, verbose=0, **run["overrides"]
    )
    model.learn(run["steps"], callback=curve)
    envs = [TimeLimit(make(), LONGEST_EVALUATION) for _ in range(EVALUATION_ENVIRONMENTS)]
    for index, env in enumerate(envs):
        env.reset(seed=EVALUATION_SEED * (seed + 1) + index)
    returns = np.array(
        evaluate_policy(model, envs, NOISY_EPISODES.get(run["task"], EPISODES), return_episode_rewards=True)[0]
    )
    if run["task"] in FAMILIES:  # as the share of the way from chance to the best
        task = envs[0].unwrapped
        returns = (returns - task.chance) / (task.best - task.chance)
    scores = {"return": round(returns.mean(), 4), "success": np.mean(returns > 0)}
    return {**scores, "curve": curve.points}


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


def speed_of(kind):
    """Steps per second on the first of the tasks, once it is compiled, with nothing else running."""
    model = stable_baselines_lstm.PPO1.recommended(TASKS[next(iter(KINDS_TASKS))][0], policy_kwargs={"memory": kind})
    model.learn(10_000)
    opened = time.perf_counter()
    return model.learn(100_000).num_timesteps / (time.perf_counter() - opened)


def plot_kinds(options):
    import matplotlib.pyplot as plt

    runs = [
        {
            "task": task,
            "steps": steps,
            "seed": seed,
            "algorithm": "PPO1",
            "overrides": {"policy_kwargs": {"memory": kind}},
        }
        for task, steps in KINDS_TASKS.items()
        for kind in KINDS.values()
        for seed in options.seeds
    ]
    found = np.reshape(kept.results(train, runs, options.jobs), (len(KINDS_TASKS), len(KINDS), -1))
    figure, (*panels, speeds) = plt.subplots(1, len(KINDS_TASKS) + 1, figsize=(12, 3), layout="constrained")
    for task, panel, by_kind in zip(KINDS_TASKS, panels, found, strict=True):
        for by_seed in by_kind:
            curves = np.array([list(one["curve"].values()) for one in by_seed])
            panel.plot(np.array(list(by_seed[0]["curve"]), float) / 1000, np.median(curves, 0))
        panel.set(title=task, xlabel="Thousand steps", ylim=(-1.05, 1.05))
    panels[0].set(ylabel="Training return")
    rates = [speed_of(kind) / 1000 for kind in KINDS.values()]
    speeds.bar_label(speeds.barh(list(KINDS), rates, color=[line.get_color() for line in panels[0].lines]), fmt=" %.0f")
    speeds.set(title="Speed", xlabel="Thousand steps per second")
    speeds.invert_yaxis()
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.kinds, dpi=100)


if __name__ == "__main__":
    parser = kept.parser(__doc__, TASKS, seeds=range(3))
    parser.add_argument("--algorithm", default="PPO1")
    parser.add_argument("--memory", nargs="+", help="in place of the recommended stack")
    parser.add_argument("--kinds", metavar="FILE", help="instead, compare the kinds of memory in this picture")
    options = parser.parse_args()
    plot_kinds(options) if options.kinds else print_scores(options)
