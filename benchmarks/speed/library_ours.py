"""stable_baselines_lstm's side of the comparison."""

import importlib
import time
from collections import deque

import gymnasium
from environments import images, pendulum
from workloads import OFF_POLICY, RETURN_WINDOW, RUNNERS

import stable_baselines_lstm
from stable_baselines_lstm import PPO1, TRPO
from stable_baselines_lstm._engine.parallel.group import join
from stable_baselines_lstm.common import vec_env
from stable_baselines_lstm.common.callbacks import BaseCallback


def make_env(task):
    if task == "images":
        return images(gymnasium, True)
    if task == "rescaled pendulum":
        return pendulum(gymnasium)
    return gymnasium.make("Pendulum-v1" if task == "pendulum" else "CartPole-v1")


def make(workload, seed):
    if workload.algorithm in OFF_POLICY:
        kind = getattr(stable_baselines_lstm, workload.algorithm.upper())
        settings = {"batch_size": workload.minibatch, "learning_starts": 0, "backend": workload.backend}
        return kind("MlpPolicy", make_env(workload.task), seed=seed, **settings)
    is_images = workload.task == "images"
    envs = [make_env(workload.task) for _ in range(workload.envs)]
    policy = "CnnLstmPolicy" if is_images else "MlpLstmPolicy" if workload.lstm else "MlpPolicy"
    network = {} if is_images else {"layers": [64] * workload.layers, "act_fun": workload.activation}
    network |= {"n_lstm": workload.lstm, "memory": workload.memory.split()} if workload.lstm else {}
    shared = {"policy_kwargs": network, "seed": seed, "backend": workload.backend, "device": "cpu"}
    env = envs[0] if workload.envs == 1 else envs
    if workload.task == "compiled":
        env = vec_env.CompiledVecEnv(importlib.import_module("gymnax").make("CartPole-v1"), workload.envs)
    if workload.task == "vector":
        env = gymnasium.make_vec("CartPole-v1", workload.envs, "vector_entry_point")
    if workload.algorithm in RUNNERS:
        kind = getattr(stable_baselines_lstm, workload.algorithm.upper())
        return kind(policy, env, **RUNNERS[workload.algorithm], **shared)
    if workload.algorithm == "trpo":
        return TRPO(policy, env, timesteps_per_batch=workload.steps, **shared)
    sizes = {"timesteps_per_actorbatch": workload.steps, "optim_batchsize": workload.minibatch}
    return PPO1(policy, env, optim_epochs=workload.epochs, sequence_length=workload.sequence, **sizes, **shared)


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
    importlib.import_module("stable_baselines_lstm._engine.backends.tracing")


def learn_until(seed, is_over):
    class Watch(BaseCallback):
        def _on_rollout_start(self):  # the returns change only between rollouts
            returns = deque(self.locals["reward_buffer"], RETURN_WINDOW)
            self.goes_on = not (len(returns) == RETURN_WINDOW and is_over(sum(returns) / RETURN_WINDOW))

        def _on_step(self):
            return self.goes_on

    PPO1.recommended("CartPoleNoVelocity-v1", seed=seed).learn(100_000, Watch())
