"""Has the real Stable Baselines record experts into the current folder, and read the recordings that are there."""

import inspect
import json

import gym
import numpy as np
from stable_baselines import gail
from stable_baselines.common.vec_env import DummyVecEnv, VecFrameStack


class Colours(gym.Env):
    """Episodes of three steps. Each channel of the image is flat, and differs from the others."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, channels):
        self.observation_space = gym.spaces.Box(0, 255, (8, 8, channels), np.uint8)

    def reset(self):
        self.time = -1
        return self.step(0)[0]

    def step(self, action):
        self.time += 1
        shape = self.observation_space.shape
        return np.full(shape, 20 * self.time + 60 * np.arange(shape[-1]), np.uint8), 1.0, self.time == 3, {}


def read(path):
    return gail.ExpertDataset(path, sequential_preprocessing=True, verbose=0)


def all_images(dataset):
    return next(gail.DataLoader(np.arange(6), dataset.observations, dataset.actions, 6, sequential=True))[0]


found = {}
for channels in (1, 3, 4):
    env = Colours(channels) if channels < 4 else VecFrameStack(DummyVecEnv([lambda: Colours(1)]), 4)
    expert = (lambda _: 1) if channels < 4 else (lambda _: [1])
    gail.generate_expert_traj(expert, f"theirs{channels}/expert", env, n_episodes=2)
    for side in ("ours", "theirs"):
        found[f"{side}{channels}"] = all_images(read(f"{side}{channels}/expert.npz"))
np.random.seed(0)
dataset = read("cartpole.npz")
np.savez("found.npz", train=dataset.train_loader.indices, moments=[dataset.avg_ret, dataset.std_ret], **found)

functions = {name: getattr(gail, name) for name in ("ExpertDataset", "DataLoader", "generate_expert_traj")}
with open("interface.json", "w") as file:
    signatures = {
        name: [[p.name, repr(p.default)] for p in inspect.signature(function).parameters.values()]
        for name, function in functions.items()
    }
    json.dump({"signatures": signatures, "attributes": [name for name in dir(dataset) if name[0] != "_"]}, file)
