"""A user's functions, layers and classes: in compiled code, in files, and in copies."""

import ctypes
import math
import multiprocessing
import pickle
import warnings
from collections import OrderedDict

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, PPO2, TRPO
from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from stable_baselines_lstm.bench import Monitor
from stable_baselines_lstm.common.policies import LstmPolicy, MlpPolicy, get_policy_from_name, register_policy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tests.support.mpi import ROOT
from tests.training.tiny import BATCH, Walk, fingerprint, tiny, walks


class Shows(gymnasium.Env):
    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


def small(algorithm=PPO1, env=None, **policy_kwargs):
    steps = {"timesteps_per_actorbatch" if algorithm is PPO1 else "timesteps_per_batch": BATCH}
    return algorithm("MlpPolicy", env or Walk(), policy_kwargs=policy_kwargs, seed=0, **steps)


def flat(model):
    return np.concatenate([value.ravel() for value in model.get_parameters().values()])


def test_a_sweep_over_a_value_that_a_function_reads_trains_with_each():
    def leaky(x):
        return tf.nn.leaky_relu(x, slope)

    trained = []
    for slope in (0.01, 0.9):  # noqa: B007
        trained.append(flat(small(layers=[4], act_fun=leaky).learn(BATCH)))
    assert not np.allclose(*trained, atol=1e-5)


def test_spaces_whose_bounds_nearly_agree_share_no_code():
    first, same, near = (
        small(env=Shows(spaces.Box(0, high, (2,))))._trainer.bound.network for high in (1e-9, 1e-9, 2e-9)
    )
    assert first == same and first != near


@pytest.mark.parametrize(("algorithm", "how"), [(PPO1, "kernel"), (PPO1, "activity"), (TRPO, "kernel")])
def test_a_keras_layers_losses_are_trained_on(algorithm, how):
    layer = tf.keras.layers.Dense(4, kernel_initializer="ones", **{f"{how}_regularizer": tf.keras.regularizers.L2(1e3)})
    kernel = small(algorithm, features_extractor=layer).learn(BATCH).get_parameters()["model/extractor/0/kernel:0"]
    assert (kernel < 1).all()


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_a_recurrent_keras_layer_is_refused_only_with_dropout(kind):
    env = Shows(spaces.Box(-1, 1, (5, 3)))
    layer = getattr(tf.keras.layers, kind)
    model = small(env=env, features_extractor=layer(4))
    before = flat(model)
    assert (flat(model.learn(BATCH))[:12] != before[:12]).all()
    with pytest.raises(ValueError, match="Dropout"):
        small(env=env, features_extractor=layer(4, dropout=0.5))


def test_a_frozen_keras_layer_stays_as_it_is():
    model = small(features_extractor=tf.keras.layers.Dense(4, kernel_initializer="ones", trainable=False))
    assert (model.learn(BATCH).get_parameters()["model/extractor/frozen0/kernel:0"] == 1).all()


def policy_with(activation, net_arch=(4, "lstm")):
    class Mine(LstmPolicy):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, n_lstm=4, net_arch=list(net_arch), act_fun=activation, **options)

    return Mine


def leaky_by(slope):
    return lambda x: tf.nn.leaky_relu(x, slope)


@pytest.mark.parametrize(
    ("saved", "given", "named"),
    [
        (policy_with("tanh"), policy_with("relu"), "activation tanh.* relu"),
        (policy_with(leaky_by(0.1)), policy_with(leaky_by(0.9)), "computed something else"),
    ],
)
def test_loading_with_a_policy_that_acts_differently_is_refused(saved, given, named, tmp_path):
    PPO1(saved, Walk(), seed=0).save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"{named}.*load_parameters"):
        PPO1.load(tmp_path / "model", policy=given)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        PPO1.load(tmp_path / "model", policy=saved)


def test_so_it_is_with_a_file_that_records_only_its_policys_name():
    with pytest.raises(ValueError, match=r"activation relu.* tanh"):
        options = PPO2.load(path := ROOT / "tests/data/reference/lstm_net_arch_relu.zip").policy_kwargs
        PPO2.load(path, policy_kwargs=options | {"act_fun": "tanh"})


@pytest.mark.usefixtures("policy_registry")
def test_a_cell_that_registers_a_policy_runs_twice_but_takes_no_others_name():

    for policy in (policy_with("tanh"), policy_with("relu")):
        register_policy("Mine", policy)
    assert get_policy_from_name(LstmPolicy, "Mine") is policy
    with pytest.raises(ValueError, match="already stands"):
        register_policy("Mine", MlpPolicy)


SCHEDULES = {
    "linear": lambda left: left * 3e-4,
    "steps": lambda left: 1e-3 if left > 1 / 3 else 1e-5,
    "cosine": lambda left: 1e-3 * (1 - math.cos(math.pi * left)),
    "undefined at 0": lambda left: 1e-4 / (1 - math.log(left)),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_is_saved_as_data(name, tmp_path, monkeypatch):
    tiny("PPO2", learning_rate=SCHEDULES[name], cliprange=lambda left: 0.2 * left).save(tmp_path / "model")
    monkeypatch.setattr(pickle, "loads", None)
    PPO2.load(tmp_path / "model").save(tmp_path / "again")
    model = PPO2.load(tmp_path / "again", walks())
    for left in [1, 0.3333, 0.3334, *np.random.default_rng(0).uniform(0.01, 1, 200)]:
        assert model.learning_rate(left) == pytest.approx(SCHEDULES[name](left), rel=1e-4)
    assert model.learn(BATCH).num_timesteps == BATCH


def test_a_schedule_that_counts_its_calls_is_left_undisturbed_and_is_not_taken_for_data(tmp_path):
    calls = []
    model = tiny("PPO2", learning_rate=lambda _: calls.append(0) or 1 / len(calls))
    before = len(calls)
    model.save(tmp_path / "model")
    assert len(calls) == before
    with pytest.warns(UserWarning, match="custom_objects"):
        PPO2.load(tmp_path / "model")


@pytest.mark.parametrize("algorithm", ["PPO1", "PPO2", "TRPO"])
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_trained_model_pickles_and_learns_on(algorithm, dumps):
    entropy = {"ent_coef" if algorithm == "PPO2" else "entcoeff": lambda left: 0.01 * left}
    model = tiny(algorithm, env=VecNormalize(walks()), **entropy).learn(BATCH)
    twin = pickle.loads(dumps(model))
    assert fingerprint(twin) == fingerprint(model)
    assert twin.learn(BATCH, reset_num_timesteps=False).num_timesteps == 2 * BATCH


def test_an_environment_that_cannot_be_pickled_is_left_out(tmp_path):
    model = tiny(env=Monitor(Walk(), tmp_path))
    with pytest.warns(UserWarning, match="no environment"):
        twin = pickle.loads(pickle.dumps(model))
    assert twin.env is None and model.env is not None and fingerprint(twin) == fingerprint(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pickle.dumps(model.actor())


def test_a_model_and_an_actor_in_mid_episode_reach_a_spawned_process():
    model = PPO1(policy_with("tanh"), Walk())
    observation = np.ones(2)
    (actor := model.actor())(observation)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        theirs = pool.apply(flat, [model]), pool.apply(state_after, [actor, observation])
    np.testing.assert_array_equal(theirs[0], flat(model))
    np.testing.assert_array_equal(theirs[1], state_after(actor, observation))


def state_after(actor, observation):
    actor(observation)
    return actor.state


def test_what_upstreams_tests_ask_of_a_model():
    model = tiny("PPO2", learning_rate=1e-3).learn(BATCH)
    assert {one.name: one.shape for one in model.params} == {k: v.shape for k, v in model.get_parameters().items()}
    assert model.learning_rate(1.0) == model.learning_rate == 1e-3 and model.cliprange(0.5) == 0.2
    venv = DummyVecEnv([lambda: Shows(spaces.Dict(a=spaces.Box(0, 1, (2,))))])
    for env in (venv, VecNormalize(venv), VecFrameStack(venv, 2)):
        assert type(env.reset()) is type(env.step([0])[0]) is OrderedDict


@pytest.mark.parametrize("policy", ["CnnPolicy", "FeedForwardPolicy"])
def test_channels_may_come_first(policy):
    first, last = (
        PPO1(policy, Shows(spaces.Box(0, 255, shape, np.uint8)), seed=0) for shape in [(3, 40, 44), (40, 44, 3)]
    )
    image = last.observation_space.sample()
    np.testing.assert_allclose(first.action_probability(image.transpose(2, 0, 1)), last.action_probability(image))


def test_parameters_that_took_such_an_image_flat_still_load():
    env = Shows(spaces.Box(0, 255, (3, 40, 44), np.uint8))
    flattening = PPO1("MlpPolicy", env)
    model = PPO1("FeedForwardPolicy", env)
    image = env.reset()[0]
    model.load_parameters(flattening.get_parameters())
    np.testing.assert_array_equal(model.action_probability(image), flattening.action_probability(image))


@pytest.mark.parametrize(("dtype", "start"), [(np.int8, 28), (np.int8, -100), (np.uint8, 156)])
def test_a_narrow_integer_space_takes_its_own_values_and_no_others(dtype, start):
    space = spaces.MultiDiscrete([100], start=[start], dtype=dtype)
    model = PPO1("MlpPolicy", Shows(space, space))
    last = np.array([start + 99], dtype)
    assert model.predict(last)[0] in space
    assert model.action_probability(last, actions=last) == pytest.approx(0.01, rel=0.2)
    with pytest.raises(ValueError, match="expected a value in"):
        model.predict(np.array([start - 1], dtype))


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: tiny(n_lstm=10**6), "n_lstm"),
        (lambda: small(layers=[10**12]), "layers"),
        (lambda: tiny(timesteps_per_actorbatch=10**13), "timesteps_per_actorbatch"),
        (lambda: tiny("PPO2", n_steps=10**13), "n_steps"),
        (lambda: small(env=Shows(spaces.Discrete(10**12))), "observation space"),
        (lambda: small(env=Shows(spaces.Discrete(2), spaces.Discrete(10**12))), "action space"),
    ],
)
def test_a_size_beyond_the_machine_is_refused_at_once(build, named):
    with pytest.raises(ValueError, match=r"needs at least [\d,]+ bytes") as refusal:
        build()
    assert named in str(refusal.value)


def test_stale_numbers_on_the_stack_raise_no_warning():
    """Some of OpenBLAS's kernels compute on them. A structure that is passed by value leaves signalling NaNs there."""

    class Litter(ctypes.Structure):
        _fields_ = [("words", ctypes.c_uint32 * 20_000)]

    model = small(layers=[5])
    litter = Litter((0x7FA00000,) * 20_000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            ctypes.CDLL(None).getpid(litter)
            assert np.isfinite(model.value(np.ones((3, 2)))).all()
