"""`log_std_init`, `squash_output` and `use_sde`."""

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.network.actions import distribution_for
from stable_baselines_lstm._engine.network.distributions import Exploration
from tests.export.runtimes import exported
from tests.learning import engine
from tests.learning.oracle import assert_ppo_follows_the_oracle
from tests.learning.support import Noise, assert_close, make
from tests.learning.test_gradients import off_policy

BOUNDED = spaces.Box(np.float32([-1, 2]), np.float32([1, 8]))
BOTH = {"environment": {"action_space": BOUNDED}, "network": {"squash_output": True, "use_sde": True}}


def test_log_std_init_is_the_first_spread():
    model = PPO1("MlpPolicy", Noise(action_space=BOUNDED), policy_kwargs={"log_std_init": -1.5})
    np.testing.assert_allclose(model.action_probability(np.zeros(3))[1], np.exp(-1.5), rtol=1e-6)


def test_the_squashed_density_sums_to_one_and_gives_the_entropy():
    squashed = distribution_for(spaces.Box(2, 8, (1,)), Exploration(squash_output=True))
    actions, width = np.linspace(2, 8, 60_001, retstep=True)
    head = np.tile([0.3, -0.7], (len(actions), 1))
    log_density = squashed.log_probability(numpy_ops, head, squashed.from_space(actions))
    assert np.exp(log_density).sum() * width == pytest.approx(1, abs=1e-4)
    entropy = -(np.exp(log_density) * log_density).sum() * width
    assert squashed.entropy(numpy_ops, head[:1])[0] == pytest.approx(entropy, abs=5e-3)


def test_state_dependent_noise_is_kept_for_some_steps_and_has_the_stated_spread():
    constant = spaces.Box(1, 1, (3,))
    options = {"use_sde": True, "sde_sample_freq": 4, "log_std_init": -1.0}
    model = PPO1("MlpPolicy", Noise(constant, BOUNDED), timesteps_per_actorbatch=4000, policy_kwargs=options, seed=0)
    actions = engine.rollouts(model)[0].actions.reshape(-1, 4, 2)
    assert (actions == actions[:, :1]).all() and (actions[1:, 0] != actions[:-1, 0]).all()
    np.testing.assert_allclose(actions[:, 0].std(0), np.exp(-1), rtol=0.1)


def test_the_gradient_with_both_equals_autodiff():
    assert_ppo_follows_the_oracle(*off_policy("layer norm", entcoeff=0.3, **BOTH))


def test_a_squashed_action_is_exported_as_it_is_predicted(tmp_path):
    model = make("feed-forward", **BOTH)
    observation = np.float32([[1, 5, -2]])
    action = model.predict(observation, deterministic=True)[0]
    assert (BOUNDED.low < action).all() and (action < BOUNDED.high).all()
    assert_close(exported(model, "onnx", tmp_path)(observation=observation), {"action": action})


@pytest.mark.parametrize(
    ("space", "words"), [(spaces.Discrete(2), "need a Box"), (spaces.Box(0, np.inf, (1,)), "expected finite ones")]
)
def test_squashing_needs_bounds(space, words):
    with pytest.raises(ValueError, match=words):
        PPO1("MlpPolicy", Noise(action_space=space), policy_kwargs={"squash_output": True})
