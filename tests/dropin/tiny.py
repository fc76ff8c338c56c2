"""One tiny network on one task in one batch shape, so that all tests in a process share its compiled code."""

import gym as old_gym
import numpy as np

from stable_baselines_lstm import PPO1, PPO2, TRPO
from stable_baselines_lstm.tasks import Cue

STEPS = 32
NETWORK = {"n_lstm": 8, "layers": [8]}
_SIZES = {
    PPO1: {"timesteps_per_actorbatch": STEPS, "optim_batchsize": STEPS, "optim_epochs": 1},
    PPO2: {"n_steps": STEPS, "nminibatches": 1, "noptepochs": 1, "sequence_length": 16},
    TRPO: {"timesteps_per_batch": STEPS},
}
ALGORITHMS = list(_SIZES)


def tiny(algorithm=PPO1, env=Cue, policy="MlpLstmPolicy", **changes):
    """`env` may be a class, of which the model gets a plain instance."""
    sizes = next(sizes for base, sizes in _SIZES.items() if issubclass(algorithm, base))
    env = env() if isinstance(env, type) else env
    return algorithm(policy, env, **{**sizes, "policy_kwargs": NETWORK, "seed": 0, **changes})


def behaviour(model, steps=5):
    """The values and action probabilities along one fixed sequence of observations."""
    observations = np.random.default_rng(0).random((steps, 2, *model.observation_space.shape), np.float32)
    state = None
    seen = []
    for batch in observations:
        seen.append(np.column_stack([model.value(batch, state), model.action_probability(batch, state)]))
        state = model.step(batch, state, deterministic=True)[2]
    return np.array(seen)


def same_parameters(one, other):
    """Of two dicts from `get_parameters`."""
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def jittered(model):
    """With every weight and statistic off its first value, so that no zero or one hides a mistake."""
    rng = np.random.default_rng(1)
    parameters = model.get_parameters()
    model.load_parameters({name: value + rng.uniform(0, 0.3, value.shape) for name, value in parameters.items()})
    return model


class DuckCue:
    """`Cue` with old gym's methods and spaces, and no base class."""

    observation_space = old_gym.spaces.Box(0.0, 1.0, (3,), np.float32)
    action_space = old_gym.spaces.Discrete(2)

    def __init__(self):
        self._cue = Cue()
        self._seed = None

    def seed(self, seed=None):
        self._seed = seed

    def reset(self):
        seed = self._seed
        self._seed = None
        return self._cue.reset(seed=seed)[0]

    def step(self, action):
        observation, reward, done, _, info = self._cue.step(action)
        return observation, reward, done, info


class OldGymCue(DuckCue, old_gym.Env):
    pass
