"""Train `recommended` models on the tasks of docs/memory.md, and print the scores as a table.

Each run adds a line to the results file when it ends, and a second call only does what is missing.
Choose settings on seeds from 10 up; the manual reports seeds 0 to 2.
"""

import time
import warnings
from functools import partial

import gymnasium
import numpy as np
from ordering import Ordering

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
    "DelayedCue": (partial(gymnasium.make, "DelayedCue-v0"), 2_000_000),
    "MemoryS7": (partial(gymnasium.make, "minigrid:MiniGrid-MemoryS7-v0"), 2_000_000),
    "MemoryS11": (partial(gymnasium.make, "minigrid:MiniGrid-MemoryS11-v0"), 2_000_000),
    "Ordering": (Ordering, 500_000),
    "PendulumNoVelocity": (partial(gymnasium.make, "PendulumNoVelocity-v1"), 100_000),
    "CartPoleNoVelocity": (partial(gymnasium.make, "CartPoleNoVelocity-v1"), 100_000),
}
EPISODES, EVALUATION_ENVIRONMENTS, EVALUATION_SEED = 100, 20, 1_000_000
CURVE_POINTS = 20


class Curve(BaseCallback):
    """The mean return of the last 100 episodes, at even distances."""

    def __init__(self, steps):
        super().__init__()
        self.spacing, self.points = steps // CURVE_POINTS, {}

    def _on_rollout_start(self):
        if episodes := self.model.ep_info_buf:
            place = -(-self.model.num_timesteps // self.spacing) * self.spacing
            self.points[place] = round(float(np.mean([episode["r"] for episode in episodes])), 3)


def train(run):
    warnings.filterwarnings("ignore", module="gymnasium")
    make, seed, curve = TASKS[run["task"]][0], run["seed"], Curve(run["steps"])
    model = getattr(stable_baselines_lstm, run["algorithm"]).recommended(make, seed=seed, **run["overrides"])
    opened = time.process_time()
    model.learn(run["steps"], callback=curve)
    speed = model.num_timesteps / (time.process_time() - opened)
    envs = [make() for _ in range(EVALUATION_ENVIRONMENTS)]
    for index, env in enumerate(envs):
        env.reset(seed=EVALUATION_SEED * (seed + 1) + index)
    returns = np.array(evaluate_policy(model, envs, EPISODES, return_episode_rewards=True)[0])
    scores = {"return": round(returns.mean(), 4), "success": np.mean(returns > 0), "speed": round(speed)}
    return {"run": run, **scores, "curve": curve.points}
