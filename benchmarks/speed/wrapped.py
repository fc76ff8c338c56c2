"""What masks, a VecNormalize and an EvalCallback that is not yet due cost a compiled `lstm64x16`.

It prints the median ratio of the rounds, and their range. Run nothing else meanwhile.
"""

import time

import gymnax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.experimental.functional import FuncEnv

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.callbacks import EvalCallback
from stable_baselines_lstm.common.vec_env import CompiledVecEnv, VecNormalize

ROUNDS = 9
STEPS = 20 * 16 * 32
RULES, PARAMETERS = gymnax.make("CartPole-v1")


class CartPole(FuncEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(2)

    def initial(self, rng, params=None):
        return RULES.reset_env(rng, PARAMETERS)[1]

    def transition(self, state, action, rng, params=None):
        return RULES.step_env(rng, state, action, PARAMETERS)[1]

    def observation(self, state, rng, params=None):
        return RULES.get_obs(state)

    def reward(self, state, action, next_state, rng, params=None):
        return 1.0

    def terminal(self, state, rng, params=None):
        return RULES.is_terminal(state, PARAMETERS)


class Fenced(CartPole):
    def state_info(self, state, params=None):
        return {"action_mask": jnp.stack([state.x > -2, state.x < 2])}


def ppo(env):
    sizes = {"timesteps_per_actorbatch": 32, "optim_batchsize": 256}
    return PPO1("MlpLstmPolicy", env, policy_kwargs={"n_lstm": 64}, seed=0, n_cpu_tf_sess=1, **sizes).learn(STEPS)


def seconds(model, callback=None):
    began = time.perf_counter()
    model.learn(STEPS, callback)
    return time.perf_counter() - began


plain = ppo(CompiledVecEnv(CartPole(), 16))
wrapped = ppo(VecNormalize(CompiledVecEnv(Fenced(), 16)))
evaluation = EvalCallback(VecNormalize(CompiledVecEnv(Fenced())), eval_freq=10**9, verbose=0)
for name, callback in (("compiled", evaluation), ("with Python at each step", [evaluation, lambda *_: True])):
    ratios = [seconds(plain) / seconds(wrapped, callback) for _ in range(ROUNDS)]
    print(f"{name}: {np.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})")
