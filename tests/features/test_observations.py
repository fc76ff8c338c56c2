import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.backends import tensorflow_ops
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from tests.features.support import quick, score
from tests.learning import engine
from tests.learning.support import VECTOR, Noise, assert_close, jitter, log_of, weights_of


def image(side, channels=1):
    return spaces.Box(0, 255, (side, side, channels), np.uint8)


def with_value_weights(model, weights):
    model.load_parameters({"model/vf/w:0": np.float32(weights)[:, None]}, exact_match=False)
    return model


def test_the_parts_of_a_nested_observation_are_joined_in_the_order_of_their_names():
    inner = spaces.Tuple([spaces.Discrete(3), spaces.Dict({"flags": spaces.MultiBinary(2)})])
    model = quick(Noise(spaces.Dict([("z", spaces.Box(-9, 9, (1,))), ("a", inner)])))
    with_value_weights(model, [1, 2, 4, 10, 20, 100])
    assert model.value({"z": [[3.0]], "a": ([2], {"flags": [[0, 1]]})}) == [4 + 20 + 300]


def test_each_camera_has_its_own_encoder_and_all_are_joined_before_the_lstm():
    space = spaces.Dict({"front": image(36, 3), "rear": image(20), "map": image(4), "speed": VECTOR})
    policy_kwargs = {"n_lstm": 2, "layers": [7], "features_extractor": {"rear": "small", "map": "impala"}}
    shapes = {n: x.shape for n, x in weights_of(PPO1("LstmPolicy", Noise(space), policy_kwargs=policy_kwargs)).items()}
    assert shapes["model/observation/front/c1/w:0"] == (8, 8, 3, 32)
    assert shapes["model/observation/rear/c1/w:0"] == (8, 8, 1, 16)
    assert shapes["model/observation/map/stage3/res2/c2/w:0"] == (3, 3, 32, 32)
    assert shapes["model/pi_fc0/w:0"] == (3, 7)
    assert shapes["model/lstm1/wx:0"] == (512 + 256 + 256 + 7, 4 * 2)


def test_the_small_encoder_equals_the_worked_example():
    """With every weight 1/64 and every pixel a fifth of its range, each layer sums equal numbers."""
    model = quick(Noise(image(20)), "CnnPolicy", {"cnn_extractor": "small"})
    model.load_parameters({n: np.full_like(x, ("/w" in n) / 64) for n, x in model.get_parameters().items()})
    expected = 0.2 * (8 * 8 / 64) * (4 * 4 * 16 / 64) * (32 / 64) * (256 / 64)
    assert model.value(np.full((1, 20, 20, 1), 51, np.uint8)) == pytest.approx([expected])


@pytest.mark.parametrize(("encoder", "side"), [("nature", 37), ("small", 23), ("impala", 9), ("impala", 6)])
def test_an_encoder_is_the_same_in_numpy_and_tensorflow(encoder, side):
    model = jitter(quick(Noise(image(side, 2)), "CnnPolicy", {"cnn_extractor": encoder}))
    pixels = np.random.default_rng(0).integers(256, size=(1, 2, side, side, 2))
    data = engine.sequences(pixels, np.zeros((1, 2, 1), int))
    found, expected = (engine.stepwise(model, ops, model.get_parameters(), data) for ops in (numpy_ops, tensorflow_ops))
    assert_close(dict(zip("hv", found, strict=True)), dict(zip("hv", expected, strict=True)))


@pytest.mark.parametrize(("encoder", "side"), [("nature", 36), ("small", 20)])
def test_an_image_too_small_for_its_encoder_gets_the_minimum_size(encoder, side):
    def build(size):
        return quick(Noise(spaces.Dict({"eye": image(size)})), "CnnPolicy", {"cnn_extractor": encoder})

    assert build(side).predict({"eye": image(side).sample()})[0] in (0, 1, 2)
    with pytest.raises(ValueError, match=f"observation/eye is {side - 1}×{side - 1}.*at least {side}×{side}"):
        build(side - 1)


def test_swish_equals_the_worked_example():
    model = quick(Noise(spaces.Box(-9, 9, (1,))), policy_kwargs={"net_arch": [1], "act_fun": "swish"})
    with_value_weights(model, [1]).load_parameters({"model/shared_fc0/w:0": np.ones((1, 1))}, exact_match=False)
    assert model.value([[math.log(3)]]) == pytest.approx([0.75 * math.log(3)])


class Lamps(gymnasium.Env):
    """Two cameras and a vector each show one of the three bits that the action must name."""

    observation_space = spaces.Dict({"cameras": spaces.Tuple([image(20), image(20)]), "dial": spaces.Box(-1, 1, (64,))})
    action_space = spaces.MultiBinary(3)

    def __init__(self, working):
        self.working = working

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=3)
        pictures = np.zeros((2, 20, 20, 1), np.uint8)
        for picture, bit in zip(pictures[: self.working], self.bits, strict=False):
            picture[10 * bit : 10 * bit + 10] = 255
        self.shown = {"cameras": tuple(pictures), "dial": np.full(64, 2 * self.bits[2] - 1, np.float32)}
        return self.shown, {}

    def step(self, action):
        return self.shown, np.mean(action == self.bits), True, False, {}


def test_a_task_is_learned_from_two_cameras_and_a_vector_and_not_from_one_camera():
    def learned(working):
        settings = {"optim_stepsize": 5e-4, "schedule": "constant", "entcoeff": 0.1, "vf_coef": 0.0}
        return score(quick(Lamps(working), "CnnPolicy", {"cnn_extractor": "small"}, **settings).learn(1500))

    assert learned(working=2) == 1
    assert learned(working=1) < 0.9


def dense():
    return tf.keras.layers.Dense(2, activation="tanh")


def test_a_keras_layer_computes_is_trained_and_is_saved(tmp_path):
    env = Noise(spaces.Dict({"own": VECTOR, "plain": spaces.Box(-1, 1, (1,))}))
    policy_kwargs = {"features_extractor": {"own": dense}}
    model = with_value_weights(quick(env, policy_kwargs=policy_kwargs, clip_param=1e-5, optim_epochs=1), [1, 10, 100])
    name = "model/observation/own/extractor/0/kernel:0"
    observation = {"own": np.ones((1, 3)), "plain": [[0.5]]}
    kernel = model.get_parameters()[name]
    assert model.value(observation) == pytest.approx(np.tanh(kernel.sum(0)) @ [1, 10] + 50)
    assert log_of(model, 128)["clipfrac"].tolist() == [0, 0]
    assert (model.get_parameters()[name] != kernel).all()
    model.save(tmp_path / "model")
    for options in ({"allow_pickle": True}, {"policy_kwargs": model.policy_kwargs}):
        assert PPO1.load(tmp_path / "model", **options).value(observation) == model.value(observation)


def test_a_keras_layer_for_the_whole_observation_gets_its_nesting():
    layer = tf.keras.layers.Lambda(lambda x: x["pair"][0] * x["pair"][1][:, 1:])
    space = spaces.Dict({"pair": spaces.Tuple([spaces.Box(-9, 9, (1,)), spaces.Discrete(2)])})
    model = with_value_weights(quick(Noise(space), policy_kwargs={"features_extractor": layer}), [1])
    assert model.value({"pair": ([[3.0], [4.0]], [0, 1])}).tolist() == [0, 4]


@pytest.mark.parametrize(
    ("extractor", "error", "message"),
    [
        (lambda: tf.keras.layers.BatchNormalization(), ValueError, "non-trainable state.*moving_"),
        (lambda: tf.keras.layers.Dropout(0.5), ValueError, "non-trainable state"),
        (3, TypeError, "expected a Keras layer"),
        ({"sped": "flat"}, ValueError, "sped.*speed"),
        ({"speed": "small"}, ValueError, "observation/speed .* a CNN expects"),
    ],
)
def test_a_bad_extractor_is_refused(extractor, error, message):
    extractor = {"speed": extractor} if callable(extractor) else extractor
    with pytest.raises(error, match=message):
        quick(Noise(spaces.Dict({"speed": VECTOR})), policy_kwargs={"features_extractor": extractor})


def test_a_missing_part_of_an_observation_is_named():
    with pytest.raises(ValueError, match="observation/b is missing"):
        quick(Noise(spaces.Dict({"a": VECTOR, "b": VECTOR}))).predict({"a": np.zeros(3)})
