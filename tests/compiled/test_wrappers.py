"""A rollout with no Python between its steps, against the same one step by step."""

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from stable_baselines_lstm import PPO1, NonFiniteError
from stable_baselines_lstm._engine.parallel import threads
from stable_baselines_lstm.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines_lstm.common.vec_env import CompiledVecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize
from tests.learning.support import assert_close
from tests.training.tiny import BATCH, HORIZON, At, throw, tiny

from .toys import Steered, Walk, walks


class Parts(Walk):
    observation_space = spaces.Dict(
        {
            "place": Walk.observation_space,
            "pixels": spaces.Box(0, 255, (2, 1), np.uint8),
            "side": spaces.Discrete(2),
            "debug": spaces.Box(-np.inf, np.inf, (1,)),
        }
    )

    def observation(self, state, rng, params=None):
        pixels = jnp.clip(100 + 20 * state, 0, 255)[:, None]
        return {"place": 50 + state, "pixels": pixels, "side": state[0] > 0, "debug": state[:1]}

    def transition_info(self, state, action, next_state, params=None):
        return {"rewards": {"height": next_state[1]}}


def frozen(env):
    env = VecNormalize(env, training=False, clip_obs=1.0)
    env.obs_rms.mean += 0.5
    env.ret_rms.var *= 4
    return env


def assert_alike(whole, watched):
    assert_close(whole.get_parameters(), watched.get_parameters(), 1e-3)
    assert_allclose(*([episode["r"] for episode in model.ep_info_buf] for model in (whole, watched)), 1e-4, 1e-5)
    if (normalizer := unwrap_vec_normalize(whole.env)) is not None:
        other = unwrap_vec_normalize(watched.env)
        for name, moments in other.statistics_state().items():
            assert_close(normalizer.statistics_state()[name], moments, 1e-5)
        assert_allclose(normalizer.ret, other.ret, 1e-5)
        assert_allclose(normalizer.get_original_reward(), other.get_original_reward(), 1e-5)


PARTS = {
    "policy_kwargs": {"n_lstm": 4, "layers": [4], "ignore_keys": ["debug"]},
    "reward_streams": {"extrinsic": {}, "height": {"weight": 0.5}},
}


@pytest.mark.parametrize(
    ("algorithm", "make", "settings", "first_steps"),
    [
        ("PPO1", lambda: VecNormalize(walks(), clip_obs=1.5, clip_reward=1.0), {}, HORIZON),
        ("PPO1", lambda: VecNormalize(walks(), norm_obs=False), {}, 0),
        ("PPO1", lambda: frozen(walks()), {}, 0),
        ("PPO1", lambda: VecFrameStack(walks(), 3), {}, 0),
        ("PPO1", lambda: VecNormalize(VecFrameStack(walks(Parts), 3)), PARTS, HORIZON),
        ("ACER", lambda: VecNormalize(walks()), {}, HORIZON),
    ],
    ids=["normalized", "rewards", "frozen", "stacked", "all of a Dict", "replayed"],
)
def test_wrappers_and_reward_streams_need_no_python(algorithm, make, settings, first_steps, steps_in_python):
    whole = tiny(algorithm, make(), **settings).learn(4 * BATCH)
    assert len(steps_in_python) == first_steps
    assert_alike(whole, tiny(algorithm, make(), **settings).learn(4 * BATCH, At(0, None)))


def test_a_run_whose_rollouts_are_of_both_kinds_resumes_bit_for_bit(tmp_path):
    def model():
        return tiny(env=VecNormalize(VecFrameStack(walks(), 3)))

    def schedule(stop):
        return lambda remaining: throw(ZeroDivisionError)(None) if remaining == stop else 3e-4

    broken, resumed, unbroken = model(), model(), model()
    broken.optim_stepsize = schedule(0.5)
    resumed.optim_stepsize = unbroken.optim_stepsize = schedule(None)
    with pytest.raises(ZeroDivisionError):
        broken.learn(4 * BATCH, checkpoint_dir=tmp_path)
    resumed.learn(4 * BATCH, checkpoint_dir=tmp_path)
    np.testing.assert_equal(dict(resumed.get_parameters()), dict(unbroken.learn(4 * BATCH).get_parameters()))


def test_a_nan_beneath_a_vec_normalize_is_named_as_it_is_step_by_step():
    class Brittle(Walk):
        def observation(self, state, rng, params=None):
            return jnp.where(state[0] < -3, jnp.nan, state)

    messages = []
    for callback in (None, At(0, None)):
        model = tiny(env=VecNormalize(walks(Brittle)))
        with pytest.raises(NonFiniteError) as raised:
            model.learn(100 * BATCH, callback)
        assert model.num_timesteps >= BATCH and np.isfinite(model.env.obs_rms.mean).all()
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_wrapper_of_the_users_own_still_sees_each_step(steps_in_python):
    tiny(env=type("Mine", (VecFrameStack,), {})(walks(), 3)).learn(2 * BATCH)
    assert len(steps_in_python) == 2 * HORIZON


@pytest.mark.parametrize(
    "noise",
    [lambda: NormalActionNoise(0.1, 0.3), lambda: OrnsteinUhlenbeckActionNoise(np.ones(1), 2.0, 3.0, 0.1, -np.ones(1))],
    ids=["normal", "Ornstein-Uhlenbeck"],
)
def test_action_noise_needs_no_python(noise, steps_in_python):
    def learned(callback):
        model = tiny("TD3", walks(Steered), action_noise=noise(), random_exploration=0.3)
        return model.learn(4 * BATCH, callback)

    whole = learned(None)
    assert not steps_in_python
    watched = learned(At(0, None))
    assert_allclose(whole._trainer.replay.columns["actions"], watched._trainer.replay.columns["actions"], atol=1e-4)
    assert_alike(whole, watched)


def test_a_large_policy_acts_in_shards_on_any_number_of_threads(monkeypatch, steps_in_python):
    monkeypatch.setattr(threads, "_LEAST_WORK", 1)

    def rollout(count):
        env = CompiledVecEnv(Walk(), 96, max_episode_steps=3)
        network = {"n_lstm": 4, "layers": []}
        model = PPO1(
            "MlpLstmPolicy", env, timesteps_per_actorbatch=4, policy_kwargs=network, seed=0, n_cpu_tf_sess=count
        )
        collector = model.learn(2 * 4 * 96)._trainer.collector
        parts = {name: getattr(collector.segment, name) for name in ("heads", "values", "final_values", "states")}
        return parts, isinstance(collector._whole.play, threads.ShardedCall)

    alone, is_sharded = rollout(1)
    assert is_sharded and not steps_in_python
    np.testing.assert_equal(rollout(2)[0], alone)
    monkeypatch.setattr(threads, "MOST_SHARDS", 1)
    assert_close(rollout(2)[0], alone)
