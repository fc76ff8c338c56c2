"""Prints the fingerprint of an untrained model, and each rank's of an unbroken run and of a resumed one."""

import sys

from mpi4py import MPI

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.memory import Attention
from tests.training.tiny import BATCH, HORIZON, At, fingerprint, walks


def build():
    memory = ["change", "gru", "lru", "gated", "position", "delta", Attention(4, window=3, heads=2)]
    network = {"memory": memory, "n_lstm": 4, "layers": [], "previous_reward": True}
    settings = {"timesteps_per_actorbatch": HORIZON, "sequence_length": 4, "curiosity": 1.0, "lam": "auto"}
    return PPO1("LstmPolicy", walks(), policy_kwargs=network, seed=0, **settings)


steps = 3 * 2 * BATCH
build().learn(steps, At(steps - 9, lambda _: False), checkpoint_dir=sys.argv[1])
prints = [fingerprint(build().learn(steps, checkpoint_dir=folder)) for folder in (sys.argv[1], None)]
everyones = MPI.COMM_WORLD.reduce(prints)
if everyones:
    print(fingerprint(build()), *everyones)
