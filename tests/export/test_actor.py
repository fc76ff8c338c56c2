"""`model.actor()` acts as `predict` does, and keeps the memory itself."""

import json

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.trees import rows_of
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.export.models import CHOICE, TORQUE, VECTOR, noise_env, normalized_env, random_model, recording, run_script

NESTED = spaces.Dict({"arm": spaces.Tuple([spaces.Box(5, 9, (2,)), CHOICE]), "eye": VECTOR})


@pytest.fixture(scope="module")
def model():
    return random_model(noise_env(VECTOR, TORQUE), previous_action=True, normalize=True)


def predicted(model, steps, prepare=lambda observations: observations):
    """The actions at every step, and the last state."""
    actions = []
    state = None
    for observations, starts in steps:
        action, state = model.predict(prepare(observations), state, starts, deterministic=True)
        actions.append(action)
    return np.array(actions), state


def played(actor, steps):
    return np.array([actor(observations, starts) for observations, starts in steps])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_an_actor_carries_its_memory_and_clears_it_where_an_episode_starts(model):
    steps = recording(VECTOR)
    actor = model.actor()
    actions, state = predicted(model, steps)
    assert_close(played(actor, steps), actions)
    assert_close(actor.state, state)


def test_reset_clears_only_the_flagged_rows(model):
    steps = recording(VECTOR)
    actor = model.actor()
    for (observations, starts), expected in zip(steps, predicted(model, steps)[0], strict=True):
        actor.reset(starts)
        assert_close(actor(observations), expected)


@pytest.mark.parametrize("rows", [3, 5])
def test_after_a_full_reset_an_actor_is_as_new_for_any_batch_size(model, rows):
    actor = model.actor()
    steps = recording(VECTOR, rows)
    played(actor, recording(VECTOR, 3))
    actor.reset()
    assert_close(played(actor, steps), predicted(model, steps)[0])


@pytest.mark.parametrize("policy", ["MlpLstmPolicy", "MlpPolicy"])
@pytest.mark.parametrize("action_space", [spaces.Box(-0.1, 0.1, (2,)), spaces.Discrete(3, start=5)], ids=["box", "n"])
def test_one_observation_gives_one_action_of_the_space(policy, action_space):
    model = random_model(noise_env(NESTED, action_space), policy)
    steps = recording(NESTED, rows=1)
    actor = model.actor()
    for (observations, starts), expected in zip(steps, predicted(model, steps)[0], strict=True):
        action = actor(rows_of(observations, 0), bool(starts[0]))
        assert action_space.contains(action)
        assert_close(action, expected[0])


def test_two_actors_have_separate_memories(model):
    steps = recording(VECTOR)
    first = model.actor()
    second = model.actor()
    for (observations, starts), expected in zip(steps, predicted(model, steps)[0], strict=True):
        second(-observations)
        assert_close(first(observations, starts), expected)


def test_another_batch_size_without_a_reset_is_an_error(model):
    actor = model.actor()
    played(actor, recording(VECTOR, 3))
    with pytest.raises(ValueError, match="reset"):
        played(actor, recording(VECTOR, 2))


@pytest.mark.parametrize("dones", [[True], [0, 2, 1]], ids=["too few", "row numbers"])
def test_reset_takes_one_flag_for_each_row(model, dones):
    actor = model.actor()
    played(actor, recording(VECTOR, 3))
    with pytest.raises(ValueError, match="expected one boolean for each of 3"):
        actor.reset(dones)


@pytest.mark.parametrize("deterministic", [True, False])
def test_an_actor_chooses_only_legal_actions_and_samples_only_on_request(deterministic):
    actor = random_model().actor(deterministic=deterministic)
    rows = 2000
    actions = set(actor(np.zeros((rows, 5)), action_masks=np.tile([False, True, False, True], (rows, 1))))
    assert actions in ([{1}, {3}] if deterministic else [{1, 3}])


@pytest.mark.parametrize(
    "space", [VECTOR, NESTED, spaces.Box(0, 255, (3,), np.uint8)], ids=["vector", "nested", "bytes"]
)
def test_a_loaded_model_normalises_as_its_vec_normalize_did(space, tmp_path):
    env = normalized_env(space, clip_obs=1)
    steps = recording(space)
    model = random_model(env)
    model.save(tmp_path / "agent.zip")
    expected = predicted(model, steps, env.normalize_obs)[0]
    for each in (model, PPO1.load(tmp_path / "agent.zip")):
        assert_close(played(each.actor(), steps), expected)
        assert_close(played(each.actor(normalize=False), steps), predicted(model, steps)[0])


def test_large_float64_observations_are_normalised_before_they_are_rounded():
    env = VecNormalize(noise_env(spaces.Box(-np.inf, np.inf, (2,), np.float64), TORQUE))
    env.obs_rms.mean += 1e7
    model = random_model(env)
    observation = np.array([1e7 + 0.3, 1e7 - 0.4])
    assert_close(model.actor()(observation), model.predict(env.normalize_obs(observation), deterministic=True)[0])


def test_loading_and_playing_imports_no_tensorflow(tmp_path):
    model = random_model(normalized_env(VECTOR))
    model.save(tmp_path / "agent.zip")
    script = """
import sys
from stable_baselines_lstm import PPO1

actor = PPO1.load(sys.argv[1]).actor()
print([actor([step] * 5).tolist() for step in range(3)])
assert "tensorflow" not in sys.modules
"""
    actor = model.actor()
    actions = json.loads(run_script(script, tmp_path / "agent.zip").stdout)
    assert_close(np.float32(actions), np.array([actor([step] * 5) for step in range(3)]))
