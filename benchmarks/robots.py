"""Train `recommended` SAC and TD3 on the tasks with hidden state of docs/off-policy.md, and print the scores.

It needs `pip install pybullet pybullet-envs-gymnasium`. The recipe was chosen on Hopper-P, HalfCheetah-V and the set
points, with seeds from 10 up; the manual reports those from 0.
"""

import time
import warnings
from functools import partial

import gymnasium
import kept
import numpy as np
import walkers
from task_families import Family

import stable_baselines_lstm
from stable_baselines_lstm.common.evaluation import evaluate_policy

EVALUATION_SEED = 1_000_000


class HeldSetPoint(Family):
    """A set point is shown once. A slide must be driven there and held, and each step costs its distance."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    SPEED = 0.3

    def __init__(self, variant, length):
        self.length = length
        super().__init__(variant)

    def draw(self, rng):
        distances = np.linspace(0, 1, 1001)[:, None]
        self.chance = -self.length / 2  # by doing nothing
        self.best = -np.maximum(distances - self.SPEED * np.arange(1, self.length + 1), 0).sum(1).mean()

    def begin(self, rng):
        self.set_point = rng.uniform(-1, 1)
        self.position = 0.0

    def signals(self):
        return self.set_point * (self.time == 0), self.position

    def act(self, action):
        self.position += self.SPEED * float(action[0])
        return -abs(self.position - self.set_point), False


# Each has a function from the seed to an environment, its steps, and its episodes of evaluation.
TASKS = {
    f"{robot}-{kind}": (lambda _, make=make, robot=robot: make(robot), 500_000, 10)
    for robot in ("Hopper", "HalfCheetah")
    for kind, make in (("P", walkers.positions_only), ("V", walkers.velocities_only))
}
TASKS |= {f"SetPoint{length}": (partial(HeldSetPoint, length=length), 40_000, 100) for length in (16, 200)}
TASKS["PendulumNoVelocity"] = (lambda _: gymnasium.make("PendulumNoVelocity-v1"), 30_000, 100)


def train(run):
    warnings.filterwarnings("ignore", module="gymnasium")
    make, steps, episodes = TASKS[run["task"]]
    make = partial(make, run["seed"])
    began = time.process_time()
    model = getattr(stable_baselines_lstm, run["algorithm"]).recommended(make, seed=run["seed"], verbose=0).learn(steps)
    minutes = (time.process_time() - began) / 60
    env = make()
    score = evaluate_policy(model, env, episodes, seed=EVALUATION_SEED * (run["seed"] + 1))[0]
    if isinstance(env, Family):  # as the share of the way from doing nothing to the best
        score = (score - env.chance) / (env.best - env.chance)
    return {"return": score, "minutes": minutes}


if __name__ == "__main__":
    parser = kept.parser(__doc__, TASKS, seeds=range(3))
    parser.add_argument("--algorithm", default="SAC")
    options = parser.parse_args()
    print("| Task | Steps | Score of each seed | Most minutes |\n|---|---|---|---|")
    for task in options.names:
        runs = [{"task": task, "seed": seed, "algorithm": options.algorithm} for seed in options.seeds]
        found = kept.results(train, runs, options.jobs)
        scores = kept.listed([one["return"] for one in found])
        print(f"| {task} | {TASKS[task][1]:,} | {scores} | {max(one['minutes'] for one in found):.1f} |", flush=True)
