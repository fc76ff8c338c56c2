"""Probabilities, the value, and metadata."""

import json
import zipfile

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DQN, SAC, TD3
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from tests.export.models import CHOICE, TORQUE, VECTOR, noise_env, random_model
from tests.export.runtimes import PATHS, exported
from tests.learning.support import jitter

SEEN = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
STARTS = np.zeros(3, bool)
PRIVILEGED = spaces.Dict({"Noisy": VECTOR, "truth": spaces.Box(np.float32([0, -np.inf]), 1)})


def metadata_of(path):
    if path.suffix == ".onnx":
        entries = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
        return {key: json.loads(text) for key, text in entries.items()}
    if path.suffix == ".tflite":
        return json.loads(zipfile.ZipFile(path).read("metadata.json"))
    return json.loads(tf.saved_model.load(str(path)).signatures["metadata"]()["json"].numpy())


@pytest.mark.parametrize("format", PATHS)
def test_an_export_gives_probabilities_the_privileged_value_and_its_spaces(format, tmp_path):
    model = random_model(noise_env(PRIVILEGED, spaces.MultiDiscrete([2, 3])), critic_only=["truth"])
    seen = {"Noisy": SEEN, "truth": SEEN[:, :2].copy()}
    legal = np.array([[1, 1, 1, 0, 1]] * 3, bool)
    state = model.predict(seen)[1]
    step = exported(model, format, tmp_path, probabilities=True, value=True, action_masks=True)
    found = step(
        observation_noisy=SEEN, observation_truth=seen["truth"], state=state, episode_start=STARTS, action_masks=legal
    )
    expected = np.hstack(model.action_probability(seen, state, action_masks=legal))
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-5, strict=True)
    np.testing.assert_allclose(found["value"], model.value(seen, state), atol=1e-5, strict=True)
    metadata = metadata_of(tmp_path / PATHS[format])
    parts = {"type": "Box", "dtype": "float32"}
    assert metadata["state_size"] == state.shape[1] and metadata["action_space"]["nvec"] == [2, 3]
    assert metadata["observation_inputs"] == {"observation_noisy": ["Noisy"], "observation_truth": ["truth"]}
    assert metadata["observation_space"]["spaces"] == {
        "Noisy": {**parts, "shape": [5], "low": -3, "high": 3},
        "truth": {**parts, "shape": [2], "low": [0, None], "high": 1},
    }


@pytest.mark.parametrize("format", PATHS)
def test_only_the_critic_needs_what_only_it_sees(format, tmp_path):
    model = random_model(noise_env(PRIVILEGED, TORQUE), "MlpPolicy", critic_only=["truth"])
    found = exported(model, format, tmp_path, probabilities=True)(observation_noisy=SEEN)
    whole = {"Noisy": SEEN, "truth": SEEN[:, :2]}
    np.testing.assert_allclose([found["mean"], found["std"]], model.action_probability(whole), atol=1e-5)
    for actions in (
        found["action"],
        model.actor()({"Noisy": SEEN}),
        model.predict({"Noisy": SEEN}, None, None, True)[0],
    ):
        np.testing.assert_allclose(actions, model.predict(whole, deterministic=True)[0], atol=1e-5)
    assert not np.allclose(model.value(whole), model.value(whole | {"truth": -SEEN[:, :2]}))


def test_a_key_for_the_critic_that_does_not_exist_is_named():
    with pytest.raises(ValueError, match=r"critic_only: 'thruth' \(did you mean 'truth'"):
        random_model(noise_env(PRIVILEGED), critic_only=["thruth"])


def test_off_policy_models_give_what_they_have(tmp_path):
    model = jitter(DQN("MlpPolicy", noise_env(VECTOR, CHOICE)))
    found = exported(model, "onnx", tmp_path, probabilities=True, value=True)(observation=SEEN)
    np.testing.assert_allclose(
        found["value"],
        model._trainer.bound.decide({"observation": SEEN}, STARTS, model._trainer.bound.initial_state(3)).head.max(1),
        atol=1e-5,
    )
    np.testing.assert_allclose(found["probabilities"], model.action_probability(SEEN), atol=1e-5)
    model = jitter(SAC("MlpPolicy", noise_env(VECTOR, TORQUE)))
    found = exported(model, "onnx", tmp_path, probabilities=True)(observation=SEEN)
    np.testing.assert_allclose([found["mean"], found["std"]], model.policy_pi.proba_step(SEEN), rtol=1e-4, atol=1e-5)
    for wish, cause in (("value", "rate actions"), ("probabilities", "deterministic")):
        with pytest.raises(ValueError, match=cause):
            TD3("MlpPolicy", noise_env(VECTOR, TORQUE)).export(tmp_path / "td3.onnx", **{wish: True})
