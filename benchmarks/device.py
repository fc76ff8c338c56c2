"""Check a GPU against the CPU, and time both. With --on-cpu, the same back end runs on the CPU instead.

It exits with status 1 if the device disagrees with the CPU, or with itself.
"""

import argparse
import sys
import time
from pathlib import Path

import gymnasium
import gymnax
import numpy as np

from stable_baselines_lstm import PPO1, SAC
from stable_baselines_lstm.common.vec_env import CompiledVecEnv

sys.path.insert(0, str(Path(__file__).with_name("speed")))
from environments import images

TOLERANCE = 0.05  # of the update's length. Adam magnifies the rounding of gradients that are all but 0.


def cnn_lstm(**where):
    envs = [images(gymnasium, True) for _ in range(8)]
    return PPO1("CnnLstmPolicy", envs, timesteps_per_actorbatch=128, optim_batchsize=256, seed=0, **where), 8 * 128


def long_sequences(**where):
    """The recommended network."""
    envs = CompiledVecEnv(gymnax.make("CartPole-v1"), 16)
    network = {"memory": ["lru", "gated"], "n_lstm": 64, "net_arch": [64, "lstm"], "previous_action": True}
    sizes = {"timesteps_per_actorbatch": 1024, "sequence_length": 1024, "optim_batchsize": 4096}
    return PPO1("LstmPolicy", envs, policy_kwargs=network, seed=0, **sizes, **where), 16 * 1024


def recurrent_sac(**where):
    return SAC("MlpLstmPolicy", "Pendulum-v1", train_freq=8, learning_starts=0, seed=0, **where), 64


WORKLOADS = {one.__name__: one for one in (cnn_lstm, long_sequences, recurrent_sac)}


def weights_of(model):
    return np.concatenate([np.ravel(array) for name, array in model.get_parameters().items() if "rms" not in name])


def first_update(workload, **where):
    model, steps = workload(**where)
    before = weights_of(model)
    return weights_of(model.learn(steps)) - before


def steps_per_second(workload, **where):
    model, steps = workload(**where)
    model.learn(steps)
    began = time.perf_counter()
    model.learn(3 * steps, reset_num_timesteps=False)
    return 3 * steps / (time.perf_counter() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--on-cpu", action="store_true")
    options = parser.parse_args()
    device = {"device": "cpu", "backend": "pjrt"} if options.on_cpu else {"device": "gpu"}
    print("| Workload | Gap to the CPU's update | Repeats bit for bit | Steps per second | The CPU's |")
    print("|---|---|---|---|---|")
    is_sound = True
    for name in options.names:
        workload = WORKLOADS[name]
        found, again, expected = (first_update(workload, **where) for where in (device, device, {"device": "cpu"}))
        gap = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        repeats = np.array_equal(found, again)
        is_sound &= repeats and gap < TOLERANCE
        rates = (f"{steps_per_second(workload, **where):,.0f}" for where in (device, {"device": "cpu"}))
        print(f"| {name} | {gap:.1e} | {repeats} | {' | '.join(rates)} |", flush=True)
    sys.exit(not is_sound)
