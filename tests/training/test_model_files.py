import io
import random
import subprocess
import sys
import threading
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1, PPO2, TRPO, RewardStream, UnreadableFileError
from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
from stable_baselines_lstm.common import policies
from stable_baselines_lstm.common.schedules import PolynomialDecay, constfn
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines_lstm.tasks import Cue
from tests.dropin.tiny import ALGORITHMS, NETWORK, STEPS, behaviour, jittered, same_parameters, tiny
from tests.support.mpi import ROOT

pytestmark = pytest.mark.quick

UNPICKLED = []


class Own(policies.MlpLstmPolicy):
    pass


class Tattling:
    """A schedule that tells when it is unpickled."""

    def __call__(self, remaining):
        return 1e-3 * remaining

    def __reduce__(self):
        return tattle, ()


def tattle():
    UNPICKLED.append(True)
    return Tattling()


def saved(model):
    model.save(file := io.BytesIO())
    return file


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_model_comes_back_with_its_parameters_and_settings(algorithm):
    model = jittered(tiny(algorithm, gamma=0.9, policy_kwargs={**NETWORK, "act_fun": "relu"}))
    loaded = algorithm.load(saved(model))
    assert same_parameters(loaded.get_parameters(), model.get_parameters())
    np.testing.assert_array_equal(behaviour(loaded), behaviour(model))
    assert (loaded._trainer.config.saved(), loaded.policy, loaded.env) == (
        model._trainer.config.saved(),
        model.policy,
        None,
    )
    assert saved(loaded).getvalue() == saved(model).getvalue()


def test_the_optimiser_and_the_step_count_go_on_after_load():
    model = tiny().learn(2 * STEPS)
    loaded = PPO1.load(saved(model), Cue())
    for one in (model, loaded):
        one.learn(STEPS, reset_num_timesteps=False, seed=5)
    assert loaded.num_timesteps == 3 * STEPS
    assert same_parameters(loaded.get_parameters(), model.get_parameters())


def test_the_docs_name_every_field():
    text = (ROOT / "docs" / "file-formats.md").read_text()
    tree = read_archive(saved(tiny()), "model")
    assert [name for name in (*tree, *tree["training"]) if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    ("name", "options", "written"),
    [
        ("model", {}, "model.zip"),
        ("model", {"cloudpickle": True}, "model.pkl"),
        ("model.pkl", {}, "model.pkl"),
        ("lr_0.5", {}, "lr_0.5"),
        ("new/folder/model", {}, "new/folder/model.zip"),
    ],
)
@pytest.mark.parametrize("kind", [str, lambda path: path], ids=["str", "Path"])
def test_a_path_loads_as_it_was_given_to_save(name, options, written, kind, tmp_path):
    model = tiny()
    model.save(kind(tmp_path / name), **options)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / written]
    assert same_parameters(PPO1.load(kind(tmp_path / name)).get_parameters(), model.get_parameters())


def test_open_files_serve_and_stay_open(tmp_path):
    model = tiny()
    with (tmp_path / "model").open("w+b") as file:
        model.save(file)
        assert same_parameters(PPO1.load(file).get_parameters(), model.get_parameters())
        assert not file.closed


@pytest.mark.parametrize("error", [ValueError, FileNotFoundError])
def test_a_missing_file_raises_what_either_kind_of_script_catches(error, tmp_path):
    with pytest.raises(error, match=r"no model file .*absent"):
        PPO1.load(tmp_path / "absent")


def test_load_takes_an_environment_and_new_hyperparameters(tmp_path):
    file = saved(tiny(PPO2, tensorboard_log=tmp_path))
    model = PPO2.load(file, DummyVecEnv([Cue] * 3), {"cliprange": 0.1, "of_another": 1}, gamma=0.5, verbose=1)
    assert (model.n_envs, model.cliprange, model.gamma, model.verbose, model.n_steps) == (3, 0.1, 0.5, 1, STEPS)
    assert len(model.initial_state) == len(model.act_model.initial_state) == 3
    assert model.tensorboard_log is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gama": 0.5}, "'gama'.*did you mean 'gamma'"),
        ({"gamma": 2}, "gamma is 2"),
        ({"custom_objects": [Own]}, "custom_objects is .* expected a dict"),
        ({"env": "CartPole-v1"}, "observation_space is Box.*expected the model's"),
        ({"policy_kwargs": {**NETWORK, "n_lstm": 4}}, "has shape .* Is the architecture the same"),
    ],
)
def test_load_refuses_what_does_not_fit(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PPO1.load(saved(tiny()), **options)


def test_load_touches_no_environment_and_no_global_generator():
    class Untouchable(Cue):
        reset = step = seed = pytest.fail

    files = [saved(tiny(seed=seed)) for seed in (0, None)]
    before = random.getstate(), repr(np.random.get_state()[1:3]), np.random.get_state()[1].tolist()
    for file in files:
        PPO1.load(file, Untouchable()).predict(np.zeros(3))
    assert (random.getstate(), repr(np.random.get_state()[1:3]), np.random.get_state()[1].tolist()) == before


def test_each_load_samples_anew_unless_it_is_given_a_seed():
    file = saved(tiny())

    def draws(**options):
        return PPO1.load(file, **options).predict(np.zeros((64, 3)))[0].tolist()

    assert draws() != draws()
    assert draws(seed=3) == draws(seed=3)


def test_playing_needs_no_tensorflow_and_global_seeds_make_it_repeatable(tmp_path):
    tiny(seed=None).save(tmp_path / "model")
    script = """
import sys, numpy
from stable_baselines_lstm import PPO1, common
common.set_global_seeds(0)
print(PPO1.load("model").predict(numpy.zeros((64, 3)))[0], "tensorflow" in sys.modules)
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) for _ in range(2))
    assert first == second
    assert first.endswith("False\n")


def test_load_on_an_instance_warns_and_leaves_it_alone():
    model = tiny()
    other = tiny(seed=1)
    with pytest.warns(UserWarning, match="load returns a new model"):
        loaded = model.load(saved(other))
    assert same_parameters(loaded.get_parameters(), other.get_parameters())
    assert not same_parameters(model.get_parameters(), other.get_parameters())


def test_a_subclass_with_its_own_constructor_loads():
    class Mine(PPO2):
        def __init__(self, policy, env, _init_setup_model=True):
            super().__init__(policy, env, gamma=0.5, _init_setup_model=_init_setup_model)

    model = Mine.load(saved(tiny(PPO2, gamma=0.7)))
    assert (type(model), model.gamma) == (Mine, 0.7)


@pytest.mark.usefixtures("policy_registry")
def test_a_policy_of_ones_own_is_asked_for_or_unpickled_or_registered():
    file = saved(tiny(policy=Own))
    with pytest.raises(ValueError, match=r"\(Own\).*policy=TheClass, or allow_pickle=True"):
        PPO1.load(file)
    for how in ({"policy": Own}, {"custom_objects": {"policy": Own}}, {"allow_pickle": True}):
        assert PPO1.load(file, **how).policy is Own
    policies.register_policy("Alias", Own)
    assert PPO1.load(file).policy is PPO1.load(saved(tiny(policy="Alias"))).policy is Own


def test_a_schedule_is_unpickled_only_when_allowed_and_survives_a_load_without_it():
    file = saved(tiny(PPO2, learning_rate=Tattling()))
    UNPICKLED.clear()
    model = PPO2.load(file, Cue()).learn(STEPS)
    assert PPO2.load(file, custom_objects={"learning_rate": 0.1}).learning_rate == 0.1
    assert not UNPICKLED
    assert isinstance(PPO2.load(saved(model), allow_pickle=True).learning_rate, Tattling)


@pytest.mark.filterwarnings("error")
def test_the_librarys_own_schedules_need_no_pickle():
    model = PPO2.load(saved(tiny(PPO2, learning_rate=PolynomialDecay(0.1, power=2), cliprange=constfn(0.3))))
    assert (model.learning_rate, model.cliprange) == (PolynomialDecay(0.1, power=2), 0.3)


def test_reward_functions_are_replaced_stream_by_stream():
    streams = {"extrinsic": {}, "a": RewardStream(reward=lambda *_: 1.0), "b": {"reward": lambda *_: 2.0}}
    file = saved(tiny(reward_streams=streams))
    with pytest.warns(UserWarning, match="custom_objects={'reward_streams'"):
        PPO1.load(file, custom_objects={"reward": lambda *_: 1.0})
    assert PPO1.load(file, custom_objects={"reward_streams": streams}).reward_streams is streams
    assert PPO1.load(file, allow_pickle=True).reward_streams["b"]["reward"]() == 2


def test_what_cannot_be_pickled_does_not_cost_the_weights():
    lock = threading.Lock()
    model = tiny(PPO2, learning_rate=lambda _: 0.1 * (not lock.locked()))
    with pytest.warns(UserWarning, match="cannot be pickled"):
        file = saved(model)
    assert same_parameters(PPO2.load(file, learning_rate=0.1).get_parameters(), model.get_parameters())


def test_peers_come_along_with_their_own_settings():
    peers = [jittered(tiny(policy=Own, gamma=0.5)), tiny(TRPO)]
    loaded = PPO1.load(saved(tiny(policy=Own, peers=peers, divcoeff=0.1)), policy=Own, gamma=0.7)
    assert [(peer.policy, peer.gamma) for peer in loaded.peers] == [(peer.policy, peer.gamma) for peer in peers]
    np.testing.assert_array_equal([*map(behaviour, loaded.peers)], [*map(behaviour, peers)])


def test_the_statistics_of_vec_normalize_reach_the_loaded_actor():
    env = VecNormalize(DummyVecEnv([Cue]))
    env.obs_rms.mean += 5
    model = jittered(tiny(PPO2, env))
    raw = np.ones((1, 3), np.float32)
    actor = PPO2.load(saved(model)).actor()
    actor(raw)
    np.testing.assert_allclose(actor.state, model.predict(env.normalize_obs(raw))[1], atol=1e-6)


def test_nested_spaces_come_back():
    env = Cue()
    env.observation_space = spaces.Dict(b=spaces.Discrete(3, start=1), a=spaces.Tuple([spaces.Box(-1, 1, (2,))]))
    env.action_space = spaces.MultiDiscrete([2, 3])
    model = jittered(tiny(env=env))
    observation = env.observation_space.sample()
    loaded = PPO1.load(saved(model))
    assert (loaded.observation_space, loaded.action_space) == (env.observation_space, env.action_space)
    np.testing.assert_array_equal(loaded.predict(observation)[1], model.predict(observation)[1])


def foreign_zip():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("notes.txt", "hello")
    return file.getvalue()


def flipped(content):
    middle = content.index(b"\x93NUMPY") + 130
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "damaged or cut short"),
        (flipped, "damaged or cut short"),
        (lambda _: b"", "it is empty"),
        (lambda _: b"r,l,t\n1,2,3\n", "not a saved model"),
        (lambda _: foreign_zip(), "notes.txt"),
        (lambda _: saved(VecNormalize(DummyVecEnv([Cue]))).getvalue(), "vec_normalize file; expected a model"),
    ],
)
def test_a_damaged_or_foreign_file_is_named_with_the_cause(damage, message, tmp_path):
    (path := tmp_path / "bad.zip").write_bytes(damage(saved(tiny()).getvalue()))
    for read in (PPO1.load, tiny().load_parameters):
        with pytest.raises(UnreadableFileError, match=f"bad.zip.*{message}"):
            read(path)


@pytest.mark.parametrize(
    "change",
    [
        {"parameters": {}},
        {"parameters": {"model/pi/b:0": "text"}},
        {"settings": {"policy": {"$object": "code"}}},
        {"training": {"num_timesteps": 0, "iterations": 0, "adam": {}}},
        {"inputs": {"normalization": {"observations": {"observation": {"mean": 0}}}, "format_2_inputs": False}},
        {"action_space": {"type": "Graph"}},
        {"defaulted": 3},
        {"peers": [3]},
        {"n_envs": None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_malformed_field_gets_the_same_error(change, tmp_path):
    write_archive(tmp_path / "bad.zip", "model", read_archive(saved(tiny()), "model") | change)
    with pytest.raises(UnreadableFileError, match=r"bad\.zip"):
        PPO1.load(tmp_path / "bad.zip")


def test_an_environment_may_have_bounds_that_the_saved_space_lacks():
    unbounded = gymnasium.wrappers.TransformObservation(Cue(), lambda x: x, spaces.Box(-np.inf, np.inf, (3,)))
    assert PPO1.load(saved(tiny(env=unbounded)), Cue()).observation_space == unbounded.observation_space
    with pytest.raises(ValueError, match="expected the model's"):
        PPO1.load(saved(tiny()), unbounded)
