import base64
import io
import json
import os
import pickle
import subprocess
from collections import OrderedDict
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._compat.files import (
    StandIn,
    read_upstream_model,
    read_upstream_moments,
    read_upstream_vec_normalize,
)
from stable_baselines_lstm._compat.values import Rebuilder
from stable_baselines_lstm._engine.storage import limits
from stable_baselines_lstm._engine.storage.errors import UnreadableFileError
from tests.storage.support import REFERENCE, assert_same, damaged, members_of, zip_of

ZOO = Path(__file__).parents[3] / "shared" / "zoo"
POLICIES = "stable_baselines.common.policies"
needs_zoo = pytest.mark.skipif(
    not ZOO.is_dir(), reason="the public agents of rl-baselines-zoo are not in ../shared/zoo"
)


class Reduces:
    """Pickles as the given call."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def model_pickle(value, protocol=4):
    return io.BytesIO(pickle.dumps(({"value": value}, [np.ones(1)]), protocol))


def model_zip(pickled):
    data = json.dumps({"value": {":serialized:": base64.b64encode(pickled).decode()}})
    return zip_of({**members_of(REFERENCE / "lstm_discrete.zip"), "data": data})


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("*.zip")), ids=lambda path: path.name)
def test_a_reference_zip_gives_its_parameters_in_order(path):
    members = members_of(path)
    model = read_upstream_model(path)
    arrays = np.load(io.BytesIO(members["parameters"]))
    assert_same(model.parameters, {name: arrays[name] for name in json.loads(members["parameter_list"])})
    assert model.data["gamma"] == 0.99
    assert isinstance(model.data["policy"], StandIn)
    assert all(isinstance(model.data[key], spaces.Space) for key in ("observation_space", "action_space"))


def test_policy_kwargs_keep_their_values_and_name_their_functions():
    assert read_upstream_model(REFERENCE / "lstm_net_arch_relu.zip").data["policy_kwargs"] == {
        "n_lstm": 8,
        "act_fun": StandIn("tensorflow.python.ops.gen_nn_ops", "relu"),
        "net_arch": [12, "lstm", 10, {"pi": [6], "vf": [7, 5]}],
    }


def test_files_that_real_upstream_saves_give_what_it_held(upstream_python, tmp_path):
    script = Path(__file__).parent / "upstream_scripts" / "save_files.py"
    result = subprocess.run([upstream_python, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    parent = StandIn("__main__", "Parent", (StandIn(POLICIES, "MlpPolicy"),), by_value=True)
    for name in ("model.zip", "model.pkl"):
        model = read_upstream_model(tmp_path / name)
        assert_same(model.parameters, dict(np.load(tmp_path / "parameters.npz")))
        assert model.data["policy"] == StandIn("__main__", "Child", (parent,), by_value=True)
        assert model.data["policy_kwargs"] == {"act_fun": StandIn("__main__", "relu", by_value=True), "net_arch": [4]}
        assert model.data["cliprange"] == StandIn("__main__", "<lambda>", by_value=True)
        assert model.data["learning_rate"].constant == 0.002

    odd = read_upstream_model(tmp_path / "odd.zip").data
    parts = [spaces.Box(0, 255, (2, 2), np.uint8), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]
    assert list(odd["space"].items()) == [("z", spaces.Tuple(parts)), ("a", spaces.Discrete(3))]
    assert [odd[key].name for key in ("method", "partial", "tanh")] == ["LinearSchedule.value", "partial", "tanh"]
    assert [odd[key].by_value for key in ("method", "partial", "tanh")] == [True, True, False]
    assert_same(odd["scalar"], np.float32(0.5))

    held = np.load(tmp_path / "moments.npz")
    moments = {"mean": held["mean"], "var": held["var"], "count": float(held["count"])}
    assert_same(read_upstream_moments(tmp_path / "obs_rms.pkl"), moments)
    assert_same(read_upstream_moments(tmp_path / "ret_rms.pkl")["var"], held["ret"])
    normalizer = read_upstream_vec_normalize(tmp_path / "vec_normalize.pkl")
    assert_same(normalizer.pop("obs_rms"), moments)
    assert_same(normalizer.pop("ret_rms")["var"], held["ret"])
    assert normalizer.pop("observation_space").shape == (4,)
    assert normalizer == {
        **{"clip_obs": 5.0, "clip_reward": 10.0, "gamma": 0.9, "epsilon": 1e-8},
        **{"training": True, "norm_obs": True, "norm_reward": False, "action_space": spaces.Discrete(2)},
    }


@needs_zoo
def test_the_zoos_old_files_load():
    ppo2 = read_upstream_model(ZOO / "ppo2" / "CartPole-v1.pkl")
    assert [array.shape for array in ppo2.parameters[:3]] == [(4, 64), (64,), (4, 64)]
    assert (ppo2.data["learning_rate"].constant, ppo2.data["cliprange"].constant) == (0.0003, 0.2)
    assert ppo2.data["policy"] == StandIn(POLICIES, "MlpPolicy")
    assert len(read_upstream_model(ZOO / "trpo" / "CartPole-v1.pkl").parameters) == 28
    assert read_upstream_model(ZOO / "trpo" / "Pendulum-v0.pkl").data["action_space"] == spaces.Box(-2, 2, (1,))
    assert read_upstream_moments(ZOO / "trpo" / "Pendulum-v0" / "obs_rms.pkl")["count"] == pytest.approx(1_000_449)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_data_comes_back_from_every_protocol(protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    value = [None, True, -(2**70), 0.5, "é", (1, (), [2]), {1: {"a"}}, frozenset([3]), np.int8(3), np.array(["ab"])]
    value += [matrix, matrix, matrix.T, np.zeros((0, 2))]
    assert_same(read_upstream_model(model_pickle(value, protocol)).data["value"], value)
    assert_same(read_upstream_model(model_pickle(matrix.astype(">f8"), protocol)).data["value"], matrix)
    assert_same(read_upstream_model(model_pickle(OrderedDict(z=1, a=2), protocol)).data["value"], {"z": 1, "a": 2})


def test_names_are_recovered_from_todays_cloudpickle():
    class Local(OrderedDict):
        def method(self):
            return Local

    found = read_upstream_model(model_zip(cloudpickle.dumps([Local, lambda: 0]))).data["value"]
    assert found == [
        StandIn(__name__, "Local", (StandIn("collections", "OrderedDict"),), by_value=True),
        StandIn(__name__, "<lambda>", by_value=True),
    ]


@pytest.mark.parametrize("in_array", [False, True])
def test_pickled_code_does_not_run(tmp_path, in_array):
    marker = tmp_path / "marker"
    payload = Reduces(os.mkdir, (str(marker),))
    payload = np.array([payload]) if in_array else payload
    for file in (model_pickle(payload), model_zip(pickle.dumps(payload))):
        assert isinstance(read_upstream_model(file).data["value"], StandIn)
    parameters = io.BytesIO()
    np.savez(parameters, w=np.array([payload], object))
    in_parameters = zip_of({"data": "{}", "parameters": parameters.getvalue(), "parameter_list": '["w"]'})
    for read in (read_upstream_model, read_upstream_moments, read_upstream_vec_normalize):
        for file in (io.BytesIO(pickle.dumps(payload)), in_parameters):
            with pytest.raises(UnreadableFileError):
                read(file)
    assert not marker.exists()
    pickle.loads(pickle.dumps(payload))
    assert marker.exists(), "the payload is a dud, so this test proves nothing"


def test_a_module_that_a_pickle_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    assert read_upstream_model(model_zip(b"\x80\x02ctrap\nthing\n.")).data["value"] == StandIn("trap", "thing")


def array_of(shape, dtype, data):
    rebuild, arguments, _ = np.ones(1).__reduce__()
    return Reduces(rebuild, arguments, (1, shape, dtype, False, data))


@pytest.mark.parametrize(
    "value",
    [Reduces(np.ndarray, ((2**40,),)), Reduces(bytearray, (2**40,)), array_of((1,), np.dtype(object), b"AAAAAAAA")],
)
def test_constructors_that_could_allocate_or_forge_pointers_are_not_called(value):
    assert isinstance(read_upstream_model(model_pickle(value)).data["value"], StandIn)


def cyclic():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (model_pickle(array_of((2**40,), np.dtype("f4"), b"1234")), "has 4 bytes of data"),
        (model_pickle(cyclic()), "nesting"),
        # A key nested so deeply that hashing it would overflow the interpreter's stack.
        (model_zip(b"\x80\x04})" + b"\x85" * 100_000 + b"Ns."), "nesting"),
        (model_zip(b"\x80\x04\x8e" + (2**50).to_bytes(8, "little") + b"."), "damaged"),
        (io.BytesIO(pickle.dumps(({}, [None]))), "not an array of numbers"),
        (io.BytesIO(pickle.dumps((1, 2))), "settings and parameters"),
        (zip_of({"data": "{}", "policy.pth": ""}), "Stable-Baselines3"),
        (REFERENCE / "vec_normalize.pkl", "vec_normalize.pkl.* pickled VecNormalize, which is not a saved model"),
        (REFERENCE / "expert_cartpole.npz", "not a saved model"),
        (REFERENCE / "progress.csv", "not a saved model"),
    ],
)
def test_a_bad_model_is_told_apart(file, message):
    with pytest.raises(UnreadableFileError, match=message):
        read_upstream_model(file)


def test_a_model_is_not_taken_for_a_normaliser():
    with pytest.raises(UnreadableFileError, match="not a saved VecNormalize"):
        read_upstream_vec_normalize(REFERENCE / "ppo1_cartpole.pkl")


def test_a_small_pickle_cannot_unfold_without_bound():
    value = []
    for _ in range(50):
        value = [value, value]
    rebuilder = Rebuilder(max_steps=1000)
    with pytest.raises(ValueError, match="number of values"):
        rebuilder.value(rebuilder.parse(pickle.dumps(value)))
    with pytest.raises(ValueError, match="number of pickle steps"):
        rebuilder.parse(pickle.dumps([0] * 1000))
    with pytest.raises(UnreadableFileError, match="repeated data"):
        read_upstream_model(model_pickle([np.zeros(2**20)] * 1000))


def test_an_oversized_pickle_is_refused_unread(tmp_path):
    path = tmp_path / "sparse.pkl"
    path.write_bytes(b"\x80\x04")
    os.truncate(path, limits.MAX_BYTES + 1)
    with pytest.raises(UnreadableFileError, match="size in bytes"):
        read_upstream_model(path)
    path.unlink()


def test_a_damaged_zip_loads_whole_or_is_refused():
    path = REFERENCE / "lstm_subclass.zip"
    whole = read_upstream_model(path)
    refused = 0
    for content in damaged(path.read_bytes(), 400, seed=0):
        try:
            model = read_upstream_model(io.BytesIO(content))
        except UnreadableFileError:
            refused += 1
        else:
            assert_same((model.data, model.parameters), (whole.data, whole.parameters))
    assert 300 < refused < 400


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "read", "count"),
    [
        ("ppo1_cartpole.pkl", read_upstream_model, lambda model: len(model.parameters)),
        ("vec_normalize.pkl", read_upstream_vec_normalize, lambda found: found["obs_rms"]["var"].size),
    ],
)
def test_a_damaged_pickle_loads_in_full_or_is_refused(name, read, count):
    """A pickle has no checksum, so a changed number cannot be noticed. A cut always is."""
    original = (REFERENCE / name).read_bytes()
    refused = 0
    expected = count(read(REFERENCE / name))
    for content in damaged(original, 400, seed=0):
        try:
            found = read(io.BytesIO(content))
        except UnreadableFileError:
            refused += 1
        else:
            assert not original.startswith(content)
            assert count(found) == expected
    assert 200 < refused < 400
