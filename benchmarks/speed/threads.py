"""What a second core gives one process, and what its shards cost on one. Run nothing else meanwhile.

A cell is the median of the rounds and their range. Each ratio is taken within a round.
"""

import importlib
import time
from unittest import mock

import library_ours
import numpy as np
from workloads import WORKLOADS

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.learning import shards
from stable_baselines_lstm.common.callbacks import EvalCallback

ROUNDS = 5
# How to make each model, and the iterations in a turn.
MODELS = {
    "lstm256x16": (lambda: library_ours.make(WORKLOADS["lstm256x16"], 0), 5),
    "cnn-lstm": (lambda: library_ours.make(WORKLOADS["cnn-lstm"], 0), 1),
    "recommended": (lambda: PPO1.recommended("CartPoleNoVelocity-v1", seed=0, verbose=0), 2),
}


def seconds(model, iterations, callback=None):
    began = time.perf_counter()
    model.learn(iterations * model.timesteps_per_actorbatch * model.n_envs, callback, reset_num_timesteps=False)
    return time.perf_counter() - began


def cell(ratios):
    return f"{np.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"


def row(make, iterations):
    model = make()
    whole = make()

    def turns():
        with mock.patch.object(shards, "_MOST_SHARDS", 1):
            times = [seconds(whole, iterations)]
        for model.n_cpu_tf_sess in (1, 2):
            times.append(seconds(model, iterations))
        return times

    turns()
    unsharded, one, two = np.transpose([turns() for _ in range(ROUNDS)])
    return f"{cell(one / two)} | {cell(unsharded / one)}"


def with_evaluation():
    model = library_ours.make(WORKLOADS["lstm64x16"]._replace(task="compiled"), 0)
    callback = EvalCallback(importlib.import_module("gymnax").make("CartPole-v1"), verbose=0)
    seconds(model, 2)
    return cell([seconds(model, 40) / seconds(model, 40, callback) for _ in range(ROUNDS)])


print("| Workload | Two threads over one | One thread, over no shards |\n|---|---|---|")
for name, (make, iterations) in MODELS.items():
    print(f"| `{name}` | {row(make, iterations)} |", flush=True)
print(f"A compiled `lstm64x16` with an EvalCallback that is not yet due, over its rate without: {with_evaluation()}")
