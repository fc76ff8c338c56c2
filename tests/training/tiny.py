"""One tiny model, whose shapes all tests of faults share so that each process compiles it once."""

import hashlib
import os
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces

from stable_baselines_lstm import A2C, ACER, ACKTR, DDPG, DQN, GAIL, PPO1, PPO2, SAC, TD3, TRPO
from stable_baselines_lstm._engine.envs.gym_compat import layers
from stable_baselines_lstm.common.callbacks import BaseCallback
from stable_baselines_lstm.common.noise import AdaptiveParamNoiseSpec, OrnsteinUhlenbeckActionNoise
from stable_baselines_lstm.common.policies import ActorCriticPolicy, MlpLstmPolicy
from stable_baselines_lstm.common.vec_env import DummyVecEnv
from stable_baselines_lstm.gail import ExpertDataset

REWARDED = ("PPO1", "TRPO", "PPO2", "A2C", "ACKTR")  # those that learn from the environment's reward
ON_POLICY = (*REWARDED, "GAIL")
OFF_POLICY = ("DQN", "SAC", "DDPG")  # TD3 has no code that DDPG does not run
ALGORITHMS = (*ON_POLICY, "ACER", *OFF_POLICY)
HORIZON = 16
BATCH = 2 * HORIZON  # one rank's steps in an iteration
_REPLAY = {
    "rollout_steps": HORIZON,
    "batch_size": 3,
    "learning_starts": 0,
    "buffer_size": 1,
}  # so the buffer soon wraps
_CONSTRUCTORS = {
    "PPO1": partial(PPO1, timesteps_per_actorbatch=HORIZON, optim_batchsize=HORIZON, optim_epochs=2),
    "TRPO": partial(TRPO, timesteps_per_batch=HORIZON, cg_iters=3, vf_iters=1),
    "PPO2": partial(PPO2, n_steps=HORIZON, nminibatches=2, noptepochs=2),
    "A2C": partial(A2C, n_steps=HORIZON),
    "ACER": partial(ACER, n_steps=HORIZON, replay_start=0, buffer_size=1),
    "ACKTR": partial(ACKTR, n_steps=HORIZON, kfac_update=3),
    "DQN": partial(
        DQN, **_REPLAY, train_freq=4, prioritized_replay=True, param_noise=True, target_network_update_freq=24
    ),
    "SAC": partial(SAC, **_REPLAY, train_freq=4, n_step=2, memory_stepsize=0.5),
    "TD3": partial(TD3, **_REPLAY, train_freq=4, gradient_steps=1, action_noise=0.1),
    "DDPG": lambda *given, **options: DDPG(*given, **_REPLAY | _noisy_ddpg() | options),
    "GAIL": lambda *given, **options: GAIL(*given, expert(), 4, **_GAIL_SETTINGS | options),
}
_GAIL_SETTINGS = _CONSTRUCTORS["TRPO"].keywords | {"g_step": 2, "adversary_memory": "gru"}


def _noisy_ddpg():
    noises = {"param_noise": AdaptiveParamNoiseSpec(), "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), 1.0)}
    return {"nb_rollout_steps": 4, "nb_train_steps": 1, **noises}


def expert():
    rng = np.random.default_rng(0)
    steps = {"obs": rng.normal(size=(40, 2)), "actions": rng.integers(2, size=(40, 1))}
    return ExpertDataset(
        traj_data=steps | {"episode_starts": np.arange(40) % 10 == 0, "episode_returns": [1] * 4}, verbose=0
    )


class Walk(gymnasium.Env):
    """A noisy walk, which draws from `np_random` on every step. Episodes end both ways, and straddle rollouts.

    `mishaps` maps a count of steps to a function that may spoil that step's result. `counts` gives the loss mask.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, mishaps=(), counts=None):
        self.mishaps = dict(mishaps)
        self.counts = counts
        self.steps = 0
        self.place = np.zeros(2)
        self.age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2)
        self.age = 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        info = {} if self.counts is None else {"loss_mask": self.counts(self.steps % HORIZON)}
        self.place = self.place + self.np_random.normal(action - 0.5, 0.5, size=2)
        self.steps = self.steps + 1
        self.age = self.age + 1
        result = [self.place.astype(np.float32), float(self.place[0]), self.place[1] > 3, self.age >= 11, info]
        if self.steps in self.mishaps:
            self.mishaps[self.steps](result)
        return tuple(result)


def spoil(index, value):
    def mishap(result):
        result[index] = result[index] * 0 + value
        result[2] = result[3] = False

    return mishap


nan_observation = spoil(0, np.nan)
infinite_reward = spoil(1, np.inf)


def walks(mishaps=(), counts=None, wrap=lambda env: env):
    """Two environments. The mishaps are the second one's."""
    return DummyVecEnv([lambda: wrap(Walk((), counts)), lambda: wrap(Walk(mishaps, counts))])


def tiny(algorithm="PPO1", env=None, n_lstm=4, **options):
    shared = {"seed": 0, "normalize_observations": True, "normalize_values": True}
    shared["sequence_length"] = None if algorithm == "ACER" else 4
    shared["normalize_values"] = algorithm not in ("DQN", "SAC")
    policy_kwargs = {"n_lstm": n_lstm, "layers": [4]}
    env = env or walks()
    for layer in layers(env) if algorithm in ("SAC", "TD3", "DDPG") else ():
        layer.action_space = spaces.Box(0, 1, (1,))  # a walk takes those as well
    return _CONSTRUCTORS[algorithm]("MlpLstmPolicy", env, **shared | {"policy_kwargs": policy_kwargs} | options)


class At(BaseCallback):
    """Calls `event(model)` once, on the step that takes the model to `step`, and answers as it does."""

    def __init__(self, step, event):
        super().__init__()
        self.step = step
        self.event = event

    def _on_step(self):
        if self.event is None or self.num_timesteps < self.step:
            return True
        event = self.event
        self.event = None
        return event(self.model) is not False


def send(number):
    """An event or a mishap: a real signal to this process."""
    return lambda _: os.kill(os.getpid(), number)


def throw(error):
    def event(_):
        raise error

    return event


def fingerprint(model):
    """Of all that learning changes: weights, statistics, Adam's moments, counters and VecNormalize."""
    with np.printoptions(floatmode="unique", threshold=10**9):
        return hashlib.sha256(
            repr(replace(state := model._trainer.snapshot(), own={}, buffers=sorted(state.buffers.items()))).encode()
        ).hexdigest()[:16]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def contents_of(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def do_without_tensorflow():
    """For a process that ends within its first rollout, which saves the seconds that the import takes."""
    MlpLstmPolicy.step = lambda *given: ActorCriticPolicy.step(*given)  # a policy's own step acts in NumPy
