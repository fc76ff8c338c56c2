"""Nothing that an observation tells is thrown away on its way to the network."""

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DDPG, PPO1, SAC
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from stable_baselines_lstm.common.policies import LstmPolicy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecFrameStack
from tests.export import models
from tests.export.runtimes import exported
from tests.inputs.tasks import RIGHT, Gauge, choices, demonstrations, dqn, normalized, ppo

LARGE = [(1.7e9, np.float64), (1_700_000_000_000_000_000, np.int64)]


def noise(observation_space, action_space=None):
    return models.Noise(observation_space, action_space or spaces.Discrete(2))


@pytest.mark.parametrize(("centre", "dtype"), LARGE)
def test_large_readings_keep_their_differences_in_training_files_and_exports(centre, dtype, tmp_path):
    ppo(Gauge(centre, dtype), normalize_observations=True).learn(1024).save(tmp_path / "model")
    model = PPO1.load(tmp_path / "model")
    assert choices(model.actor(), centre, dtype) == RIGHT
    step = exported(model, "onnx", tmp_path)
    assert choices(lambda x: step(observation=x[None])["action"][0], centre, dtype) == RIGHT
    other = ppo(Gauge(centre, dtype), normalize_observations=True)
    other.load_parameters(dict(model.get_parameters()))
    assert choices(other.actor(), centre, dtype) == RIGHT


@pytest.mark.parametrize(("centre", "dtype"), LARGE)
def test_so_they_do_in_a_clone_and_in_the_buffer(centre, dtype):
    clone = ppo(Gauge(centre, dtype), normalize_observations=True)
    clone.pretrain(demonstrations(Gauge(centre, dtype), centre), n_epochs=30, learning_rate=1e-2)
    assert choices(clone.actor(), centre, dtype) == RIGHT
    model = dqn(env := Gauge(centre, dtype)).learn(64)
    assert [step[0].item() for step in model.replay_buffer.storage[:10]] == env.readings[:10]


@pytest.mark.parametrize(("centre", "dtype"), LARGE)
def test_so_they_do_in_every_frame_of_a_stack_whose_padding_stays_small(centre, dtype, tmp_path):
    def make():
        return ppo(VecFrameStack(DummyVecEnv([lambda: Gauge(centre, dtype)]), 2))

    trained = make().learn(64)
    trained.save(tmp_path / "model")
    other = make()
    other.load_parameters(dict(trained.get_parameters()))
    (first,) = set(trained.get_parameters()["model/offsets/observation:0"].tolist())
    stacks = np.array([[0, first], [first, first], [first + 1, first], [first - 2, first + 1]], dtype)
    plain = ppo(noise(spaces.Box(-9, 9, (2,))))
    plain.load_parameters({name: trained.get_parameters()[name] for name in plain.get_parameters()})
    expected = plain.action_probability(np.float32([[0, 0], [0, 0], [1, 0], [-2, 1]]))
    for model in (trained, PPO1.load(tmp_path / "model"), other):
        np.testing.assert_array_equal(model.action_probability(stacks), expected)
    step = exported(trained, "onnx", tmp_path, probabilities=True)
    np.testing.assert_allclose(step(observation=stacks)["probabilities"], expected, atol=1e-6)


def test_an_id_beyond_the_table_is_refused_and_a_space_with_real_bounds_gets_a_table_for_all():
    def model_for(high):
        space = spaces.Box(0, high, (2, 2, 1), np.uint8)
        return PPO1("CnnPolicy", noise(space), policy_kwargs={"cnn_extractor": "categories"}, seed=0)

    grids = np.uint8([17, 25])[:, None, None, None] * np.ones((2, 2, 1), np.uint8)
    first, second = model_for(30).action_probability(grids)
    assert not np.array_equal(first, second)
    for use in (lambda model: model.predict(grids), lambda model: model.learn(256)):
        with pytest.raises(ValueError, match=r"expected 0 to 15. Raise n_categories"):
            use(model_for(255))


def test_a_new_ddpg_clips_nothing():
    model = DDPG("MlpPolicy", noise(spaces.Box(0, 50, (1,)), spaces.Box(-1, 1, (1,))), seed=0)
    assert model.predict(np.float32([6]))[0] != model.predict(np.float32([7]))[0]


def test_a_users_layer_gets_the_environments_own_numbers():
    class IsFifty(tf.keras.layers.Layer):
        def call(self, x):
            return tf.cast(x == 50, tf.float32)

    model = ppo(Gauge(48.0), normalize_observations=True, policy_kwargs={"features_extractor": IsFifty}).learn(64)
    values = model.value(np.float32([[46], [50], [52]]))
    assert values[0] == values[2] != values[1]


class Discreet(LstmPolicy):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, n_lstm=4, layers=[4], ignore_keys=["note"], previous_reward=True, **options)


def noted(space=None):
    return noise(spaces.Dict(speed=spaces.Box(-1, 1, (2,)), note=space or spaces.Text(4)))


def test_a_policy_class_may_ignore_keys_and_take_the_reward_also_as_a_peer(tmp_path):
    peer = PPO1(Discreet, noted())
    assert list(peer.observation_space) == ["speed"]
    model = PPO1(Discreet, noted(), peers=[peer], sepcoeff=0.1, timesteps_per_actorbatch=16).learn(16)
    model.save(tmp_path / "model")
    assert PPO1.load(tmp_path / "model", noted(), policy=Discreet).observation_space == peer.observation_space
    with pytest.raises(ValueError, match="ignore_keys"):
        PPO1(Discreet, noise(spaces.Dict(speed=spaces.Box(-1, 1, (2,)))))


def test_a_feature_that_varies_only_on_masked_steps_keeps_its_scale_for_a_memory():
    class Briefed(Gauge):
        def step(self, action):
            observation, *rest, _ = super().step(action)
            return observation * (self.age % 2), *rest, {"loss_mask": self.age % 2 == 1}

        def reset(self, **options):
            return 0 * super().reset(**options)[0], {}

    model = PPO1("MlpLstmPolicy", Briefed(0.0), timesteps_per_actorbatch=64, policy_kwargs={"n_lstm": 4}).learn(64)
    assert model.get_parameters()["model/obs_rms/var:0"] > 4


def test_a_vec_normalize_keeps_the_differences_of_large_readings_too(tmp_path):
    model = ppo(normalized(lambda: Gauge(1.7e9, np.float64))).learn(1024)
    step = exported(model, "onnx", tmp_path)
    assert choices(lambda x: step(observation=x[None])["action"][0], 1.7e9, np.float64) == RIGHT


def test_what_a_model_cannot_take_is_refused_with_what_to_do():
    with pytest.raises(ValueError, match=r"no net_arch.*layers=\["):
        SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [8]})
