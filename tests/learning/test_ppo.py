import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.learning import engine
from tests.learning.oracle import PLAIN_DESCENT, Oracle, descend
from tests.learning.support import ROLLOUT, assert_close, log_of, make, weights_of

pytestmark = pytest.mark.quick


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
    within = after(4)[0]
    past = after(5)[0]
    assert within < past
    kl, weights = after(50, target_kl=(within + past) / 2 / 1.5)
    assert kl == past
    assert_close(weights, after(4)[1], 0)


class Annuity(gymnasium.Env):
    observation_space = spaces.Box(-2, 6, (3,))
    action_space = spaces.Discrete(3)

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
