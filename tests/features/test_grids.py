"""Small images, grids of ids, and the entries of a Dict that are left out or hidden from the policy."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from tests.export.runtimes import exported
from tests.learning.oracle import assert_ppo_follows_the_oracle
from tests.learning.support import VECTOR, make
from tests.learning.test_gradients import off_policy

SPACE = spaces.Dict({"ids": spaces.Box(0, 5, (2, 3, 2), np.uint8), "view": spaces.Box(0, 255, (4, 3, 1), np.uint8)})
ENCODED = {
    "environment": {"observation_space": SPACE},
    "network": {"features_extractor": {"ids": "categories", "view": "grid"}, "n_categories": 6, "memory": "gated"},
}
PRIVILEGED = {
    "environment": {"observation_space": spaces.Dict({"seen": VECTOR, "truth": VECTOR})},
    "network": {"critic_only": ["truth"]},
}


def test_both_encoders_run_natively_with_the_right_gradient():
    assert_ppo_follows_the_oracle(*off_policy("lstm", backend="native", **ENCODED))


def test_an_id_picks_one_row_of_its_channels_table():
    model = make("lstm", **ENCODED)
    observation = {"ids": np.full((2, 3, 2), (1, 4)), "view": np.zeros((4, 3, 1))}
    weights = model.get_parameters()
    before = model.action_probability(observation)
    used = []
    (name,) = [name for name in weights if "embedding" in name]
    for row in range(12):
        model.load_parameters(weights | {name: weights[name] + np.float32(np.arange(12) == row)[:, None]})
        if (model.action_probability(observation) != before).any():
            used.append(row)
    assert used == [1, 6 + 4]


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_both_encoders_are_exported(format, tmp_path):
    model = make("lstm", **ENCODED)
    seen = {name: x[None] for name, x in SPACE.sample().items()}
    state = model.policy_pi.initial_state_for(1)
    start = np.ones(1, bool)
    step = exported(model, format, tmp_path)
    result = step(observation_ids=seen["ids"], observation_view=seen["view"], state=state, episode_start=start)
    np.testing.assert_allclose(result["next_state"], model.predict(seen, state)[1], atol=1e-5)


def test_minigrids_mission_is_refused_with_the_option_that_leaves_it_out():
    env = gymnasium.make("minigrid:MiniGrid-MemoryS7-v0")
    with pytest.raises(TypeError, match=r'"ignore_keys": \["mission"\]'):
        PPO1("LstmPolicy", env)
    model = PPO1("LstmPolicy", env, policy_kwargs={"ignore_keys": ["mission"], "n_lstm": 2})
    assert set(model.observation_space) == {"direction", "image"}
    assert model.predict(env.reset()[0])[0] in env.action_space
    with pytest.raises(ValueError, match="did you mean 'mission'"):
        PPO1("LstmPolicy", env, policy_kwargs={"ignore_keys": ["mision"]})


def test_only_the_critic_sees_its_own_entries(tmp_path):
    model = make("lstm", **PRIVILEGED)
    seen = np.float32([[1, 2, 3]])
    (_, value, _, surprise), (_, other_value, _, same_surprise) = (
        model.policy_pi.step({"seen": seen, "truth": truth}, deterministic=True) for truth in (seen, -seen)
    )
    assert surprise == same_surprise and value != other_value
    given = {"state": model.policy_pi.initial_state_for(1), "episode_start": np.ones(1, bool)}
    assert exported(model, "onnx", tmp_path)(observation_seen=seen, **given)["action"] == model.actor()({"seen": seen})
