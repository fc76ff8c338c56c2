"""Stable Baselines 2.10.2's side of the comparison. Its PPO1 cannot run an LSTM, so PPO2 does."""

import time

import gym
import stable_baselines
from environments import images
from stable_baselines import PPO1, PPO2, TRPO
from stable_baselines.common.vec_env import DummyVecEnv
from workloads import OFF_POLICY, RUNNERS


def make(workload, seed):
    def make_env():
        return images(gym, False) if workload.task == "images" else gym.make("CartPole-v1")

    if workload.algorithm in OFF_POLICY:
        env = gym.make("Pendulum-v0" if workload.task == "pendulum" else "CartPole-v1")
        kind = getattr(stable_baselines, workload.algorithm.upper())
        return kind("MlpPolicy", env, learning_starts=0, seed=seed, n_cpu_tf_sess=1)
    if workload.algorithm in RUNNERS:
        policy, network = ("MlpLstmPolicy", {"n_lstm": workload.lstm}) if workload.lstm else ("MlpPolicy", None)
        kind = getattr(stable_baselines, workload.algorithm.upper())
        env = DummyVecEnv([make_env] * workload.envs)
        return kind(policy, env, policy_kwargs=network, seed=seed, n_cpu_tf_sess=1, **RUNNERS[workload.algorithm])
    if workload.algorithm == "trpo":
        return TRPO("MlpPolicy", make_env(), timesteps_per_batch=workload.steps, seed=seed)
    if not workload.lstm:
        sizes = {"timesteps_per_actorbatch": workload.steps, "optim_batchsize": workload.minibatch}
        return PPO1("MlpPolicy", make_env(), optim_epochs=workload.epochs, seed=seed, **sizes)
    # A minibatch must hold whole environments. With one, a rollout of a minibatch's length is the same work per step.
    steps = workload.minibatch if workload.envs == 1 else workload.steps
    return PPO2(
        "CnnLstmPolicy" if workload.task == "images" else "MlpLstmPolicy",
        DummyVecEnv([make_env] * workload.envs),
        n_steps=steps,
        nminibatches=workload.envs * steps // workload.minibatch,
        noptepochs=workload.epochs,
        policy_kwargs={"n_lstm": workload.lstm},
        seed=seed,
        n_cpu_tf_sess=1,
    )


def learn(model, steps):
    if not isinstance(model, stable_baselines.ACKTR):
        model.learn(steps)
        return None
    # Each call builds K-FAC's graph anew, which takes seconds. So the clock starts after the first update.
    times = []
    model.learn(steps, lambda *_: times.append(time.perf_counter()) or True)
    timed = times[model.n_steps :]
    return (len(timed) * model.n_envs, time.perf_counter() - timed[0]) if timed else None


def agree(function):
    return function()
