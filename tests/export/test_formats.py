"""An export acts as `predict` does, in each format's own runtime."""

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from stable_baselines_lstm._engine.export import onnx_ops
from stable_baselines_lstm.common.tf_layers import conv, conv_to_fc, linear
from tests.export.models import CHOICE, TORQUE, VECTOR, noise_env, normalized_env, random_model, recording
from tests.export.runtimes import PATHS, exported

every_format = pytest.mark.parametrize("format", PATHS)


def image(height, width, channels):
    return spaces.Box(0, 255, (height, width, channels), np.uint8)


def as_input(array):
    """In the type that the manual gives, for the spaces that are used here."""
    return array if array.dtype == np.uint8 else array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def assert_acts_as_predict(step, model, steps, name=lambda batch: {"observation": batch}, env=None, masks=None):
    """Each side threads its own state. Gives all the actions."""
    actions = []
    state = None
    for index, (observations, starts) in enumerate(steps):
        legal = {} if masks is None else {"action_masks": masks[index]}
        seen = observations if env is None else env.normalize_obs(observations)
        expected, state = model.predict(seen, state, starts, deterministic=True, **legal)
        inputs = {key: as_input(array) for key, array in name(observations).items()} | legal
        if state is None:
            outputs = step(**inputs)
            assert set(outputs) == {"action"}
        else:
            memory = outputs["next_state"] if index else np.zeros_like(state)
            outputs = step(**inputs, state=memory, episode_start=starts)
            assert set(outputs) == {"action", "next_state"}
            np.testing.assert_allclose(outputs["next_state"], state, rtol=1e-4, atol=1e-4, strict=True)
        np.testing.assert_allclose(outputs["action"], expected, rtol=1e-4, atol=1e-4, strict=True)
        assert all(model.action_space.contains(action) for action in outputs["action"])
        actions.extend(outputs["action"])
    assert len(np.unique(actions, axis=0)) > 1, "an agent that always does the same would hide a fault"
    return np.array(actions)


CASES = {
    "lstm": (VECTOR, CHOICE, {}),
    "every option of the lstm": (
        spaces.Box(-30, 30, (2, 3)),
        spaces.Box(np.float32([[-0.5, -np.inf], [0, -1]]), np.float32([[0.5, np.inf], [np.inf, 0.1]])),
        {
            **{"layer_norm": True, "separate_critic": True, "previous_action": True, "normalize": True},
            "net_arch": [7, "lstm", 6, {"pi": [5], "vf": [4]}],
        },
    ),
    "offset categories": (
        spaces.MultiDiscrete([3, 5], start=[-1, 2]),
        spaces.MultiDiscrete([[2, 4], [3, 1]], start=[[5, -2], [0, 7]], dtype=np.int32),
        {"previous_action": True},
    ),
    "one category": (spaces.Discrete(6, start=2), spaces.Discrete(5, start=-2), {"previous_action": True}),
    "bits": (spaces.MultiBinary(4), spaces.MultiBinary((2, 2)), {"previous_action": True}),
    "doubles": (spaces.Box(-3, 3, (), np.float64), spaces.Box(-0.1, 0.1, (3,), np.float64), {"policy": "MlpPolicy"}),
    "whole numbers": (VECTOR, spaces.Box(-1, 2, (3,), np.int16), {"policy": "MlpPolicy", "normalize": True}),
    "nature": (image(36, 44, 2), TORQUE, {"policy": "CnnLstmPolicy"}),
    "padded": (image(9, 14, 1), TORQUE, {"policy": "CnnPolicy", "cnn_extractor": "small", "pad": "SAME"}),
    "impala": (image(7, 10, 3), TORQUE, {"policy": "CnnPolicy", "cnn_extractor": "impala"}),
}


@every_format
@pytest.mark.parametrize("case", CASES)
def test_an_export_acts_as_predict_across_the_ends_of_episodes(case, format, tmp_path):
    observation_space, action_space, options = CASES[case]
    model = random_model(noise_env(observation_space, action_space), **options)
    assert_acts_as_predict(exported(model, format, tmp_path), model, recording(observation_space))


@every_format
def test_one_export_serves_any_batch_size(format, tmp_path):
    model = random_model(noise_env(VECTOR, TORQUE))
    step = exported(model, format, tmp_path)
    for rows in (1, 17, 2):
        assert_acts_as_predict(step, model, recording(VECTOR, rows))


@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize("activation", numpy_ops.ACTIVATIONS)
def test_an_activation_is_right_near_zero_and_far_from_it(activation, format, tmp_path):
    model = random_model(noise_env(VECTOR, TORQUE), "MlpPolicy", layers=[4], act_fun=activation)
    steps = [(batch * scale, starts) for batch, starts in recording(VECTOR, steps=2) for scale in (1, 100)]
    assert_acts_as_predict(exported(model, format, tmp_path), model, steps)


@every_format
def test_each_part_of_a_nested_observation_is_a_named_input_with_its_own_normalisation(format, tmp_path):
    space = spaces.Dict({"Arm 1": spaces.Tuple([VECTOR, CHOICE]), "a-b": spaces.Box(5, 9, (2,)), "a.b": VECTOR})

    def name(batch):
        return {
            "observation_arm_1_0": batch["Arm 1"][0],
            "observation_arm_1_1": batch["Arm 1"][1],
            "observation_a_b": batch["a-b"],
            "observation_a_b_2": batch["a.b"],
        }

    env = normalized_env(space, clip_obs=1)
    model = random_model(env, normalize=True)
    assert_acts_as_predict(exported(model, format, tmp_path), model, recording(space), name, env)


def test_a_loaded_model_exports_the_normalisation_that_it_saved(tmp_path):
    env = normalized_env(VECTOR)
    model = random_model(env)
    model.save(tmp_path / "agent.zip")
    step = exported(type(model).load(tmp_path / "agent.zip"), "onnx", tmp_path)
    assert_acts_as_predict(step, model, recording(VECTOR), env=env)


@every_format
def test_normalisation_keeps_a_small_deviation_around_a_large_mean(format, tmp_path):
    space = spaces.Box(1e5, 1e5 + 1, (3,))
    env = normalized_env(space)
    env.obs_rms.mean = np.full(3, 1e5 + 0.503)
    env.obs_rms.var = np.full(3, 1 / 12)
    model = random_model(env)
    assert_acts_as_predict(exported(model, format, tmp_path), model, recording(space), env=env)


@every_format
@pytest.mark.parametrize("action_space", [CHOICE, spaces.MultiDiscrete([3, 2])], ids=str)
def test_action_masks_are_an_input_on_request(action_space, format, tmp_path):
    model = random_model(noise_env(VECTOR, action_space), previous_action=True)
    steps = recording(VECTOR)
    sizes = np.ravel(getattr(action_space, "nvec", CHOICE.n))
    forbidden = np.random.default_rng(0).integers(sizes, size=(len(steps), 3, len(sizes)))
    masks = np.concatenate([forbidden[..., [branch]] != np.arange(size) for branch, size in enumerate(sizes)], axis=-1)
    actions = assert_acts_as_predict(exported(model, format, tmp_path, action_masks=True), model, steps, masks=masks)
    assert (actions.ravel() != forbidden.ravel()).all()


def own_extractor(images):
    return linear(conv_to_fc(tf.nn.relu(conv(images, "c", n_filters=3, filter_size=2, stride=1))), "fc", 6)


@pytest.mark.parametrize(
    "options",
    [
        {"cnn_extractor": own_extractor, "act_fun": lambda x: tf.sin(x)},
        {"features_extractor": lambda: tf.keras.layers.Conv2D(3, 2, activation="relu")},
    ],
    ids=["functions", "keras"],
)
def test_a_users_tensorflow_code_exports_to_all_but_onnx(options, tmp_path):
    space = image(4, 5, 2)
    model = random_model(noise_env(space, TORQUE), "CnnLstmPolicy", **options)
    for format in ("saved_model", "tflite"):
        assert_acts_as_predict(exported(model, format, tmp_path), model, recording(space))
    with pytest.raises(ValueError, match=r"TensorFlow code of your own.*SavedModel or to \.tflite"):
        model.export(tmp_path / "agent.onnx")
    assert not (tmp_path / "agent.onnx").exists()


def test_an_operation_that_tflite_lacks_is_named(tmp_path):
    model = random_model(policy="MlpPolicy", act_fun=lambda x: tf.math.bessel_i0e(x))
    with pytest.raises(ValueError, match="no builtin form of what this policy uses: BesselI0e; export it as a Saved"):
        model.export(tmp_path / "agent.tflite")


def test_an_onnx_file_leaves_out_the_value_head(tmp_path):
    slim, wide = (random_model(policy="MlpPolicy", net_arch=[{"pi": [4], "vf": [width]}]) for width in (1, 500))
    assert slim.export(tmp_path / "slim.onnx").stat().st_size == wide.export(tmp_path / "wide.onnx").stat().st_size


def test_onnx_has_every_operation_of_the_network():
    operations = {name for name, value in vars(numpy_ops).items() if callable(value) and name[0].islower()}
    assert operations - set(vars(onnx_ops)) == {"sliding_window_view"}
