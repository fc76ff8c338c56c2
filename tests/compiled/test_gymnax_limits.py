"""What a gymnax environment's `max_steps_in_episode` means, and what it does not."""

import gymnax
import jax.numpy as jnp
import pytest
from flax import struct
from gymnax.environments import environment, spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.callbacks import EvalCallback
from stable_baselines_lstm.common.vec_env import CompiledVecEnv, VecNormalize


@struct.dataclass
class Params(environment.EnvParams):
    goal: int = 4


class Corridor(environment.Environment):
    """It ends for good at `goal`, and reads the limit only if it is `limited`."""

    def __init__(self, limited, shows_time=False):
        self.limited = limited
        self.shows_time = shows_time

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        ended = (time >= params.goal) | (self.limited & (time >= params.max_steps_in_episode))
        seen = time / (params.max_steps_in_episode if self.shows_time else 10)
        return jnp.reshape(seen, 1), environment.EnvState(time), 1.0, ended, {}

    def observation_space(self, params):
        return spaces.Box(0, 1, (1,))

    def action_space(self, params):
        return spaces.Discrete(2)


@pytest.mark.parametrize(
    ("corridor", "params", "length", "truncated"),
    [
        pytest.param(Corridor(False), Params(), 4, False, id="the base class's limit of 1"),
        pytest.param(Corridor(True), Params(max_steps_in_episode=3), 3, True, id="a time limit"),
        pytest.param(Corridor(True), Params(max_steps_in_episode=4), 4, False, id="a true end at the limit"),
        pytest.param(Corridor(True, True), Params(max_steps_in_episode=3), 3, False, id="a horizon in plain sight"),
    ],
)
def test_an_episode_ends_when_and_as_the_task_says(corridor, params, length, truncated):
    env = CompiledVecEnv(corridor, params=params)
    env.reset()
    steps = [env.step([0]) for _ in range(length)]
    assert [step[2][0] for step in steps] == [False] * (length - 1) + [True]
    assert steps[-1][3][0]["TimeLimit.truncated"] == truncated


def test_a_callback_evaluates_on_what_gymnax_makes():
    callback = EvalCallback(gymnax.make("CartPole-v1"), eval_freq=1, n_eval_episodes=1, verbose=0)
    PPO1("MlpPolicy", "CartPole-v1").learn(1, [callback, lambda *_: False])
    assert callback.last_mean_reward >= 8


class Gated(Corridor):
    """Its observation allows one action, by turns, and it pays for any other."""

    def seen(self, time):
        return {"time": jnp.reshape(100.0 + time, 1), "action_mask": jnp.arange(2) == time % 2}

    def reset_env(self, key, params):
        return self.seen(0), environment.EnvState(0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        return self.seen(time), environment.EnvState(time), 1.0 * (action != state.time % 2), time >= 4, {}

    def observation_space(self, params):
        return spaces.Dict({"time": spaces.Box(0, 200, (1,)), "action_mask": spaces.Box(0, 1, (2,))})


def test_a_mask_in_the_observation_is_obeyed_and_kept_statistics_apply_without_their_wrapper():
    settings = {"timesteps_per_actorbatch": 16, "policy_kwargs": {"layers": [2]}}
    model = PPO1("MlpPolicy", VecNormalize(CompiledVecEnv(Gated(False), params=Params())), **settings).learn(16)
    model.set_env(CompiledVecEnv(Gated(False), params=Params()))
    shown = []
    model.learn(16, lambda variables, _: shown.append(variables["observations"]["time"][variables["i"]].item()))
    assert {episode["r"] for episode in model.ep_info_buf} == {0} and max(map(abs, shown)) < 2
