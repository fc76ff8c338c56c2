"""`lam="auto"`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.learning import credit
from tests.learning import engine
from tests.learning.support import log_of


class Delayed(gymnasium.Env):
    """Pays for naming a coin, `delay` steps after it was named."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, delay):
        self.delay = delay
        self.paid = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.due = [0.0] * self.delay
        self.coin = self.np_random.integers(2)
        return self.coin, {}

    def step(self, action):
        self.due.append(1.0 if action == self.coin else -1.0)
        self.paid.append(self.due.pop(0))
        self.coin = self.np_random.integers(2)
        return self.coin, self.paid[-1], False, False, {}


def model_on(env, lam="auto", **settings):
    sizes = {"timesteps_per_actorbatch": 1024, "optim_batchsize": None, "policy_kwargs": {"layers": [8]}}
    return PPO1("MlpPolicy", env, lam=lam, seed=0, **sizes, **settings)


def test_credit_reaches_ahead_only_where_actions_do():
    def reach(delay):
        log = log_of(model_on(Delayed(delay), optim_stepsize=0.0), 20 * 1024)
        return np.mean((log["credit/lam"] * (1 - log["credit/own_reward"]))[5:])

    assert reach(0) < 0.8 and reach(6) > 0.9


def test_the_advantages_are_a_mixture_of_the_reward_and_of_gae_and_the_targets_are_the_longest_returns():
    (mixed,) = engine.rollouts(model_on(env := Delayed(1)))
    plain = [engine.rollouts(model_on(Delayed(1), lam))[0] for lam in (0.0, 0.7, 0.95)]
    estimates = np.column_stack([env.paid, *(one.advantages.ravel() for one in plain)])
    shares = np.linalg.lstsq(estimates, mixed.advantages.ravel())[0]
    np.testing.assert_allclose(estimates @ shares, mixed.advantages.ravel(), atol=1e-4)
    assert shares.sum() == pytest.approx(1, abs=1e-3) and shares.min() > -1e-3 and 0.04 < shares[-1] < 0.99
    np.testing.assert_array_equal(mixed.returns, plain[-1].returns)


def test_the_measured_signal_is_that_of_the_true_gradients():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(4, 100_000)) * [[0], [1], [1], [2]]
    signal, noise = credit.signal_and_noise(true + 4 * rng.normal(size=(4, *true.shape)))
    np.testing.assert_allclose(noise, np.eye(4), atol=0.02)
    np.testing.assert_allclose(signal, np.diag([0, 1, 1, 4]) / 4, atol=0.03)  # a mean of four has a variance of 4


def test_one_sequence_shows_no_noise_so_it_gets_the_least_biased_estimate():
    log = log_of(PPO1("MlpPolicy", Delayed(0), lam="auto", timesteps_per_actorbatch=1, policy_kwargs={"layers": []}), 2)
    assert set(log["credit/lam"]) == {0.95} and set(log["credit/own_reward"]) == {0}
