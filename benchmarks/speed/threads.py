"""What a second core gives one process, and what its shards cost on one. Run nothing else meanwhile.

A cell is the median of the rounds and their range. Each ratio is taken within a round.
"""

import time
from unittest import mock

import library_ours
import numpy as np
from workloads import WORKLOADS

from stable_baselines_lstm import PPO1, SAC
from stable_baselines_lstm._engine.parallel import threads

ROUNDS = 5
# How to make each model, and the iterations in a turn.
MODELS = {
    "lstm256x16": (lambda: library_ours.make(WORKLOADS["lstm256x16"], 0), 5),
    "cnn-lstm": (lambda: library_ours.make(WORKLOADS["cnn-lstm"], 0), 1),
    "recommended": (lambda: PPO1.recommended("CartPoleNoVelocity-v1", seed=0, verbose=0), 2),
    "recommended SAC": (lambda: SAC.recommended("PendulumNoVelocity-v1", seed=0, verbose=0, learning_starts=0), 30),
}


def seconds(model, iterations, callback=None):
    began = time.perf_counter()
    model.learn(iterations * model._trainer.config.horizon * model.n_envs, callback, reset_num_timesteps=False)
    return time.perf_counter() - began


def cell(ratios):
    return f"{np.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"


def row(make, iterations):
    model = make()
    whole = make()

    def turns():
        with mock.patch.object(threads, "MOST_SHARDS", 1):
            times = [seconds(whole, iterations)]
        for model.n_cpu_tf_sess in (1, 2):
            times.append(seconds(model, iterations))
        return times

    turns()
    unsharded, one, two = np.transpose([turns() for _ in range(ROUNDS)])
    return f"{cell(one / two)} | {cell(unsharded / one)}"


print("| Workload | Two threads over one | One thread, over no shards |\n|---|---|---|")
for name, (make, iterations) in MODELS.items():
    print(f"| `{name}` | {row(make, iterations)} |", flush=True)
