import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm.parallel.adam import Adam
from tests.learner import engine
from tests.learner.oracle import PLAIN_DESCENT, Oracle, descend
from tests.learner.support import ROLLOUT, assert_close, log_of, make, weights_of


def test_adam_takes_the_worked_steps():
    """With β₁ = β₂ = 1/2 and the gradients 2 and -4, the corrected moments are (2, 4) and then (-2, 12)."""
    adam, parameters = Adam(1, beta1=0.5, beta2=0.5, epsilon=0.0), np.ones(1, np.float32)
    adam.bind(parameters, np.float32([2]))(0.1)
    assert parameters[0] == pytest.approx(1 - 0.1 * 2 / 4**0.5)
    adam.bind(parameters, np.float32([-4]))(0.1)
    assert parameters[0] == pytest.approx(0.9 + 0.1 * 2 / 12**0.5)


def test_adam_follows_the_papers_equations_on_a_long_vector_and_after_a_restore():
    size, rng = 40_001, np.random.default_rng(0)
    adam, parameters = Adam(size, epsilon=1e-5), np.zeros(size, np.float32)
    expected, mean, square = np.zeros((3, size))
    for step in range(1, 71):
        gradient = rng.standard_normal(size, np.float32) * np.logspace(-7, 1, size, dtype=np.float32)
        adam.bind(parameters, 4 * gradient)(0.01, scale=0.25)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 0.01 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-5)
        if step == 30:
            state, adam = adam.state_dict(), Adam(size, epsilon=1e-5)
            adam.load_state_dict(state)
    np.testing.assert_allclose(parameters, expected, atol=1e-6)


@pytest.mark.parametrize(("case", "batch"), [("lstm", 17), ("lstm", 1000), ("feed-forward", 1)])
def test_an_epoch_of_any_minibatch_size_sees_every_step_once(case, batch):
    model = make(case, optim_stepsize=0.0, optim_batchsize=batch)
    data = engine.rollouts(model)[0]
    _, expected = Oracle(model, data).ppo()
    row = engine.update(model, data)
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_a_short_minibatch_has_the_gradient_of_its_own_steps():
    """Six sequences in minibatches of four. Only one counts, so there is one step, wherever that one lands."""
    for only in range(6):
        model = make("lstm", optim_batchsize=17, **PLAIN_DESCENT)
        data = engine.rollouts(model)[0]
        data = data._replace(valid=data.valid & (np.arange(6) == only))
        expected, _ = Oracle(model, data).ppo()
        assert_close(descend(model, data)[0], expected)


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_rollout_and_a_minibatch_may_be_shorter_than_a_sequence(horizon):
    model = make("lstm", timesteps_per_actorbatch=horizon, optim_batchsize=1, optim_stepsize=0.0, clip_param=1e-5)
    log = log_of(model, 5 * 2 * horizon)
    assert log["clipfrac"].tolist() == [0] * 5
    assert np.isfinite(log["loss_vf_loss"]).all()
    assert model.num_timesteps == 5 * 2 * horizon


def test_target_kl_ends_the_update_with_the_first_policy_that_is_past_it():
    def after(epochs, **settings):
        model = make("lstm", optim_epochs=epochs, optim_stepsize=0.01, clip_param=10.0, **settings)
        return log_of(model, ROLLOUT)["loss_kl"][0], weights_of(model)

    # The log's KL is measured before an epoch's step, so these are the KLs after three steps and after four.
    within, past = after(4)[0], after(5)[0]
    assert within < past
    kl, weights = after(50, target_kl=(within + past) / 2 / 1.5)
    assert kl == past
    assert_close(weights, after(4)[1], 0)


class Annuity(gymnasium.Env):
    observation_space, action_space = spaces.Box(-2, 6, (3,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), 1.0, False, False, {}


@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_reward_of_one_at_gamma_0_9_is_worth_ten_if_only_a_time_limit_ends_it(bootstrap):
    model = make("lstm", gamma=0.9, optim_stepsize=0.05, optim_epochs=4, schedule="linear", adaptive_stepsize=False)
    model.bootstrap_time_limits = bootstrap
    model.set_env([gymnasium.wrappers.TimeLimit(Annuity(), 3) for _ in range(2)])
    model.learn(150 * ROLLOUT)
    assert model.value(np.zeros((1, 3)))[0] == pytest.approx(10 if bootstrap else 1 + 0.9 + 0.81, rel=0.05)


def test_no_minibatch_size_means_one_minibatch_also_when_sequences_are_padded():
    found, expected = (make("lstm", optim_batchsize=size).learn(ROLLOUT) for size in (None, 1000))
    assert_close(weights_of(found), weights_of(expected), 0)
