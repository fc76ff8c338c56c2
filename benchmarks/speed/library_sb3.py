"""sb3-contrib's side of the comparison, with the same network: two tanh layers of 64, then one shared LSTM."""

from collections import deque

import gymnasium
import numpy as np
import stable_baselines3
import torch
from environments import images
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from workloads import OFF_POLICY, RETURN_WINDOW

torch.set_num_threads(1)


class TwoLayers(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 64)
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(space.shape[0], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())

    def forward(self, observations):
        return self.layers(observations)


def make(workload, seed):
    if workload.algorithm in OFF_POLICY:
        env = gymnasium.make("Pendulum-v1" if workload.task == "pendulum" else "CartPole-v1")
        pace = dict.fromkeys(("train_freq", "gradient_steps"), 100 if workload.algorithm == "td3" else 1)
        sizes = {"batch_size": workload.minibatch, "buffer_size": 50_000, "policy_kwargs": {"net_arch": [64, 64]}}
        kind = getattr(stable_baselines3, workload.algorithm.upper())
        return kind("MlpPolicy", env, learning_starts=0, seed=seed, device="cpu", **pace, **sizes)
    if workload.algorithm == "a2c":
        return stable_baselines3.A2C("MlpPolicy", "CartPole-v1", seed=seed, device="cpu")
    is_images = workload.task == "images"

    def make_env():
        return images(gymnasium, True, channels_first=True) if is_images else gymnasium.make("CartPole-v1")

    env = DummyVecEnv([make_env] * workload.envs)
    shared = {"n_steps": workload.steps, "batch_size": workload.minibatch, "seed": seed, "device": "cpu"}
    if workload.algorithm == "trpo":
        return TRPO("MlpPolicy", env, cg_max_steps=10, n_critic_updates=3, sub_sampling_factor=5, **shared)
    if not workload.lstm:
        return PPO("MlpPolicy", env, n_epochs=workload.epochs, **shared)
    network = {"lstm_hidden_size": workload.lstm, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": []}
    if not is_images:
        network["features_extractor_class"] = TwoLayers
    policy = "CnnLstmPolicy" if is_images else "MlpLstmPolicy"
    return RecurrentPPO(policy, env, n_epochs=workload.epochs, policy_kwargs=network, **shared)


def learn(model, steps):
    model.learn(steps)


def agree(function):
    return function()


def import_everything():
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of PyTorch


def learn_until(seed, is_over):
    """With the settings that RL Baselines3 Zoo publishes for CartPoleNoVel-v1."""

    def make_env():
        env = gymnasium.make("CartPole-v1")
        shown = np.array([1, 0, 1, 0], np.float32)
        return Monitor(gymnasium.wrappers.TransformObservation(env, lambda x: x * shown, env.observation_space))

    class Watch(BaseCallback):
        def _on_step(self):
            returns = deque((episode["r"] for episode in self.model.ep_info_buffer), RETURN_WINDOW)
            return not (len(returns) == RETURN_WINDOW and is_over(sum(returns) / RETURN_WINDOW))

    network = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64}
    RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(DummyVecEnv([make_env] * 8), gamma=0.98),
        n_steps=32,
        batch_size=256,
        gae_lambda=0.8,
        gamma=0.98,
        n_epochs=20,
        ent_coef=0.0,
        learning_rate=lambda remaining: 1e-3 * remaining,
        clip_range=lambda remaining: 0.2 * remaining,
        policy_kwargs={**network, "enable_critic_lstm": True, "net_arch": {"pi": [64], "vf": [64]}},
        seed=seed,
        device="cpu",
    ).learn(100_000, Watch())
