"""Every feature at once. As a script, it trains on all ranks and writes what each saw into a folder."""

import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import PPO1, TRPO, RewardStream
from stable_baselines_lstm._engine.parallel.launcher import launcher_rank
from stable_baselines_lstm.common.schedules import PolynomialDecay
from tests.learning.support import HORIZON, LENGTH, VECTOR, Noise, jitter

OBSERVATIONS = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (20, 20, 1), np.uint8),
        "body": spaces.Tuple([VECTOR, spaces.Discrete(3, start=2), spaces.MultiBinary((2, 2))]),
    }
)
ACTIONS = spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]])
STREAMS = {
    "extrinsic": RewardStream(),
    "bonus": RewardStream(gamma=0.8, weight=0.5),
    "surprise": RewardStream(use_terminal_states=False, reward=lambda _, __, after, ___: after["body"][0][0]),
}


def environments(counting=0.7):
    return [Noise(OBSERVATIONS, ACTIONS, masks=True, counting=counting, bonus=True) for _ in range(2)]


def build(algorithm, recurrent, counting=0.7, camera=None):
    """Convolutions are slow to compile, so by default only one policy of each algorithm has them."""
    camera = camera or ("small" if recurrent == (algorithm is PPO1) else "flat")
    policy = "LstmPolicy" if recurrent else "FeedForwardPolicy"
    policy_kwargs = {"layers": [4], "act_fun": "swish", "features_extractor": {"camera": camera}}
    memory = {"n_lstm": 4, "previous_action": True}
    settings = {"timesteps_per_batch": HORIZON, "max_kl": PolynomialDecay(0.02, 0.005)}
    if algorithm is PPO1:
        peer = jitter(PPO1("MlpLstmPolicy", environments(), policy_kwargs={"layers": [4], **memory}, seed=1))
        settings = {"timesteps_per_actorbatch": HORIZON, "optim_batchsize": 16, "clip_param": PolynomialDecay(0.2, 0.1)}
        settings |= {"peers": [peer], "divcoeff": 0.5, "sepcoeff": 0.01}
    return algorithm(
        policy,
        environments(counting),
        policy_kwargs=policy_kwargs | (memory if recurrent else {}),
        entcoeff=PolynomialDecay(0.01, 1e-5),
        sequence_length=LENGTH,
        normalize_observations=True,
        normalize_values=True,
        reward_streams=STREAMS,
        seed=0,
        **settings,
    )


def train_on_all_ranks(folder, model):
    counted = []
    model.learn(3 * 4 * HORIZON, lambda seen, _: counted.extend(info["loss_mask"] for info in seen["infos"]))
    np.savez(folder / f"{type(model).__name__}-{model.rank}.npz", counted=counted, **model.get_parameters())


if __name__ == "__main__":
    share = (0.9, 0.2)[launcher_rank()]
    train_on_all_ranks(Path(sys.argv[1]), build(PPO1, recurrent=True, counting=share))
    train_on_all_ranks(Path(sys.argv[1]), build(TRPO, recurrent=False, counting=share, camera="flat"))
