"""A combination of features, how to draw one, and the environment and the model that it stands for."""

from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import strategies as st

from stable_baselines_lstm import A2C, ACER, ACKTR, DDPG, DQN, PPO1, PPO2, SAC, TD3, TRPO
from stable_baselines_lstm.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)

from .task import ACTIONS, MOST_ORDERS, OBSERVATIONS, Task

HORIZON = 8
FRAMES = 3
CLIP = 2.0  # low, so that it often bites
GAMMA = 0.9
_REPLAY = {"rollout_steps": HORIZON, "batch_size": 6, "learning_starts": 0, "buffer_size": 200}
ALGORITHMS = {
    "PPO1": partial(PPO1, timesteps_per_actorbatch=HORIZON, optim_batchsize=None, optim_epochs=1),
    "PPO2": partial(PPO2, n_steps=HORIZON, nminibatches=1, noptepochs=1),
    "A2C": partial(A2C, n_steps=HORIZON),
    "ACER": partial(ACER, n_steps=HORIZON, replay_start=0),
    "ACKTR": lambda *given, lam=None, **settings: ACKTR(*given, n_steps=HORIZON, gae_lambda=lam, **settings),
    "TRPO": partial(TRPO, timesteps_per_batch=HORIZON, cg_iters=2, vf_iters=1),
    "DQN": partial(DQN, **_REPLAY, train_freq=4),
    "SAC": partial(SAC, **_REPLAY, train_freq=4),
    "TD3": partial(TD3, **_REPLAY, train_freq=4, gradient_steps=1, action_noise=0.2),
    "DDPG": partial(DDPG, **_REPLAY, nb_rollout_steps=4, nb_train_steps=1, action_noise=0.2),
}
OFF_POLICY = ("DQN", "SAC", "TD3", "DDPG")
_MASKS = {"box": (None,), "parts": (None, "method", "info")}
VEC_ENVS = ("DummyVecEnv", "SubprocVecEnv")


class Bonus(VecEnvWrapper):
    """A user's wrapper, which changes only the rewards."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, 2 * rewards + 1, dones, infos


class OldApi(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, {**info, "TimeLimit.truncated": not terminated}


WRAPPERS = {
    "normalize": partial(VecNormalize, clip_obs=CLIP, clip_reward=CLIP, gamma=GAMMA),
    "normalize observations": partial(VecNormalize, norm_reward=False, clip_obs=CLIP),
    "normalize rewards": partial(VecNormalize, norm_obs=False, clip_reward=CLIP, gamma=GAMMA),
    "stack": partial(VecFrameStack, n_stack=FRAMES),
    "bonus": Bonus,
    "check": VecCheckNan,
}


@dataclass(frozen=True)
class Case:
    algorithm: str = "PPO1"
    memory: str | None = None
    previous_reward: bool = False
    observations: str = "vector"
    actions: str = "discrete"
    masks: str | None = None
    is_curious: bool = False
    kind: str = "DummyVecEnv"
    wrappers: tuple[str, ...] = ()  # the innermost first
    afterwards: str = "nothing"
    seed: int = 0

    @property
    def n_envs(self):
        return 1 if self.kind in ("single", "old API") else 2

    @property
    def without_normalization(self):
        return tuple(name for name in self.wrappers if not name.startswith("normalize"))

    def make_env(self, wrappers=None):
        make = partial(Task, self.observations, self.actions, self.masks)
        env = {
            "single": make,
            "old API": lambda: OldApi(make()),
            "DummyVecEnv": lambda: DummyVecEnv([make] * 2),
            "SubprocVecEnv": lambda: SubprocVecEnv([make] * 2, start_method="forkserver"),
            "next step": lambda: SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.NEXT_STEP),
            "same step": lambda: SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
        }[self.kind]()
        for name in self.wrappers if wrappers is None else wrappers:
            env = WRAPPERS[name](env)
        return env

    def make_model(self, env, seed=None):
        network = {"layers": [6]}
        if self.observations == "dict":
            network["ignore_keys"] = ["debug"]
        if self.observations == "list":
            network["max_entities"] = MOST_ORDERS
        if self.actions == "parts":
            network["autoregressive"] = True
        if self.memory is not None:
            network |= {"memory": self.memory, "n_lstm": 8, "previous_action": True}
            network["previous_reward"] = self.previous_reward
        return ALGORITHMS[self.algorithm](
            "MlpPolicy" if self.memory is None else "MlpLstmPolicy",
            env,
            gamma=GAMMA,
            policy_kwargs=network,
            seed=self.seed if seed is None else seed,
            **({} if self.memory is None or self.algorithm == "ACER" else {"sequence_length": 4}),
            **({"curiosity": 1.0, "lam": "auto"} if self.is_curious else {}),
        )


def tasks_in(env):
    """Each environment's `Task`; of a worker's, a copy."""
    if isinstance(env, gymnasium.Env):
        return [env.unwrapped]
    return env.envs if isinstance(env, SyncVectorEnv) else env.get_attr("unwrapped")


@st.composite
def cases(draw):
    # Left to itself, Hypothesis tries small variations of a few cases. Each costs seconds, so they should differ more.
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def one_of(*options):
        return options[(draw(st.integers(0, len(options) - 1)) + rng.integers(len(options))) % len(options)]

    algorithm = one_of(*ALGORITHMS)
    actions = "discrete" if algorithm in ("DQN", "ACER") else "box" if algorithm in OFF_POLICY else one_of(*ACTIONS)
    observations = one_of(*OBSERVATIONS)
    memory = one_of(None, None, "lstm", "lstm", "gru", "lru", "attention", "delta", "traces")
    kind = one_of(*["DummyVecEnv"] * 7, "SubprocVecEnv", "single", "old API", "next step", "same step")
    wrappers = []
    if kind in VEC_ENVS:
        wrappers = [
            one_of("normalize", "normalize", "normalize observations", "normalize rewards", None),
            None if observations == "category" else one_of("stack", None),
            one_of("bonus", None),
            one_of("check", None, None),
        ]
    return Case(
        algorithm=algorithm,
        memory=memory,
        previous_reward=memory is not None and one_of(False, True),
        observations=observations,
        actions=actions,
        masks=one_of(*_MASKS.get(actions, (None, "method", "info", "observation"))),
        is_curious=algorithm not in (*OFF_POLICY, "ACER") and one_of(False, False, False, True),
        kind=kind,
        wrappers=tuple(wrappers[index] for index in rng.permutation(len(wrappers)) if wrappers[index]),
        afterwards=one_of("nothing", "load", "load bare", "load_parameters", "copy", "resume"),
        seed=int(rng.integers(1000)),
    )
