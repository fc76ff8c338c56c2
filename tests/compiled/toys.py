"""Environments as array functions."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.experimental.functional import FuncEnv

from stable_baselines_lstm.common.vec_env import CompiledVecEnv


class Walk(FuncEnv):
    """The noisy walk of tests.training.tiny."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def initial(self, rng, params=None):
        return jax.random.uniform(rng, (2,))

    def transition(self, state, action, rng, params=None):
        return state + jax.random.uniform(rng, (2,), minval=-1) + jnp.sum(action) - 0.5

    def observation(self, state, rng, params=None):
        return state

    def reward(self, state, action, next_state, rng, params=None):
        return next_state[0]

    def terminal(self, state, rng, params=None):
        return state[1] > 1.5

    def transition_info(self, state, action, next_state, params=None):
        return {"is_success": next_state[1] > 1.5}


class Steered(Walk):
    action_space = spaces.Box(0, 1, (1,))


def walks(kind=Walk):
    return CompiledVecEnv(kind(), 2, max_episode_steps=7)
