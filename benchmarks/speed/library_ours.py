"""stable_baselines_lstm's side of the comparison."""

import importlib
import time
from collections import deque
from pathlib import Path

import gymnasium
from environments import images
from workloads import EPOCHS, OFF_POLICY, RETURN_WINDOW

import stable_baselines_lstm
from stable_baselines_lstm import A2C, PPO1, TRPO
from stable_baselines_lstm._engine.parallel.group import join
from stable_baselines_lstm.common import vec_env


def make(workload, seed):
    if workload.algorithm in OFF_POLICY:
        task = "Pendulum-v1" if workload.task == "pendulum" else "CartPole-v1"
        kind = getattr(stable_baselines_lstm, workload.algorithm.upper())
        return kind("MlpPolicy", gymnasium.make(task), learning_starts=0, seed=seed, backend=workload.backend)
    is_images = workload.task == "images"
    envs = [images(gymnasium, True) if is_images else gymnasium.make("CartPole-v1") for _ in range(workload.envs)]
    policy = "CnnLstmPolicy" if is_images else "MlpLstmPolicy" if workload.lstm else "MlpPolicy"
    network = {"n_lstm": workload.lstm, "memory": workload.memory} if workload.lstm else None
    shared = {"policy_kwargs": network, "seed": seed, "backend": workload.backend, "device": "cpu"}
    env = envs[0] if workload.envs == 1 else envs
    if workload.task == "compiled":
        env = vec_env.CompiledVecEnv(importlib.import_module("gymnax").make("CartPole-v1"), workload.envs)
    if workload.task == "vector":
        env = gymnasium.make_vec("CartPole-v1", workload.envs, "vector_entry_point")
    if workload.algorithm == "a2c":
        return A2C(policy, env, **shared)
    if workload.algorithm == "trpo":
        return TRPO(policy, env, timesteps_per_batch=workload.steps, **shared)
    sizes = {"timesteps_per_actorbatch": workload.steps, "optim_batchsize": workload.minibatch}
    return PPO1(policy, env, optim_epochs=EPOCHS, **sizes, **shared)


def learn(model, steps):
    model.learn(steps)


def agree(function):
    """What `function` returns on rank 0. The others sleep meanwhile, since MPI's own wait would spin on a core."""
    group = join()
    value = function() if group.rank == 0 else None
    arrived = group.comm and group.comm.Ibarrier()
    while arrived and not arrived.Test():
        time.sleep(0.005)
    return group.broadcast(value)


def import_everything():
    for module in ("_engine.backends.tracing", "cli.building"):
        importlib.import_module(f"stable_baselines_lstm.{module}")


def learn_until(seed, is_over):
    from stable_baselines_lstm.cli import building, settings
    from stable_baselines_lstm.common.callbacks import BaseCallback

    class Watch(BaseCallback):
        def _on_step(self):
            returns = deque(self.locals["reward_buffer"], RETURN_WINDOW)
            return not (len(returns) == RETURN_WINDOW and is_over(sum(returns) / RETURN_WINDOW))

    chosen = settings.read(Path(__file__).parents[1] / "settings" / "cartpole-no-velocity.ppo1.toml", seed=seed)
    building.make_model(chosen).learn(chosen.steps, Watch())
