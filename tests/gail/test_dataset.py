import inspect
import io
import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm import gail
from stable_baselines_lstm._engine.storage.errors import UnreadableFileError
from stable_baselines_lstm.gail import DataLoader, ExpertDataset, generate_expert_traj
from tests.gail.environments import Colours, colours
from tests.storage.support import REFERENCE, assert_same, damaged

CARTPOLE = REFERENCE / "expert_cartpole.npz"
# Three episodes, of 4, 3 and 3 steps. A step's number shows in its observation and its action.
DATA = {
    "obs": np.arange(10.0)[:, None, None] * np.ones((2, 3)),
    "actions": np.arange(10)[:, None],
    "episode_starts": np.isin(np.arange(10), [0, 4, 7]),
    "episode_returns": np.array([1.0, 3.0, 8.0]),
}


def dataset(**options):
    return ExpertDataset(**{"traj_data": DATA, "verbose": 0, **options})


def test_side_by_side_with_real_upstream(upstream_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CARTPOLE, "cartpole.npz")
    for channels in (1, 3, 4):
        generate_expert_traj(lambda _: 1, f"ours{channels}/expert", Colours(channels), n_episodes=2)
    script = Path(__file__).parent / "upstream_scripts" / "record.py"
    result = subprocess.run([upstream_python, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    found = np.load("found.npz")
    for channels in (1, 3, 4):
        jpeg_error = 2 if channels < 4 else 0
        np.testing.assert_allclose(found[f"ours{channels}"].astype(int), colours(channels), atol=jpeg_error)
        for name in (f"ours{channels}", f"theirs{channels}"):
            steps = ExpertDataset(f"{name}/expert.npz", verbose=0)._arrays()
            np.testing.assert_allclose(steps["obs"].astype(int), found[name], atol=jpeg_error)
            assert steps["episode_starts"].tolist() == [True, False, False] * 2
    for key in np.load("theirs3/expert.npz").keys() - {"obs"}:
        assert_same(np.load("ours3/expert.npz")[key], np.load("theirs3/expert.npz")[key])
    with pytest.raises(ValueError, match="allow_pickle"):  # So the loop above has read a pickled array.
        np.load("theirs4/expert.npz")["episode_starts"]

    np.random.seed(0)
    ours = ExpertDataset("cartpole.npz", verbose=0)
    assert_same(ours.train_loader.indices, found["train"])
    assert [ours.avg_ret, ours.std_ret] == pytest.approx(found["moments"])
    interface = json.loads(Path("interface.json").read_text())
    assert set(interface["attributes"]) <= set(dir(ours))
    for name, parameters in interface["signatures"].items():
        assert [
            [p.name, repr(p.default)] for p in inspect.signature(getattr(gail, name)).parameters.values()
        ] == parameters


def test_single_steps_are_split_without_loss_or_overlap():
    train, validation = dataset()._split(by_episode=False)
    assert (len(train), sorted([*train, *validation])) == (7, list(range(10)))


@pytest.mark.parametrize(("fraction", "cut"), [(0.1, 4), (0.7, 7), (0.95, 10)])
def test_episodes_are_split_whole_and_in_order(fraction, cut):
    train, validation = dataset(train_fraction=fraction)._split(by_episode=True)
    assert (train.tolist(), validation.tolist()) == (list(range(cut)), list(range(cut, 10)))


@pytest.mark.parametrize(
    ("limit", "expected"), [(1, (1, 4, 1.0)), (2, (2, 7, 2.0)), (9, (3, 10, 4.0)), (-1, (3, 10, 4.0))]
)
def test_traj_limitation_keeps_that_many_whole_episodes(limit, expected):
    limited = dataset(traj_limitation=limit)
    assert (limited.num_traj, limited.num_transition, limited.avg_ret) == expected


@pytest.mark.parametrize("batch_size", [3, 7])
def test_each_epoch_serves_each_step_once(batch_size):
    data = pickle.loads(pickle.dumps(dataset(batch_size=batch_size)))
    for _ in range(3):
        batches = [data.get_next_batch("train") for _ in range(len(data.train_loader))]
        observations, actions = map(np.concatenate, zip(*batches, strict=True))
        assert observations.shape == (7, 6)
        assert sorted(actions[:, 0]) == sorted(data.train_loader.indices)


def test_all_steps_are_served_after_init_dataloader():
    data = dataset()
    with pytest.raises(ValueError, match="init_dataloader"):
        data.get_next_batch()
    data.init_dataloader(10)
    first, second = (data.get_next_batch()[1][:, 0].tolist() for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(10))


def test_a_loader_can_drop_its_last_partial_minibatch():
    loader = DataLoader([4, 2, 0, 1, 3], DATA["obs"], DATA["actions"], 2, partial_minibatch=False)
    assert [actions[:, 0].tolist() for _, actions in loader] == [[4, 2], [0, 1]]


def test_verbose_prints_a_summary(capsys):
    dataset()
    assert capsys.readouterr().out == ""
    dataset(verbose=1)
    assert "3 episodes, 10 steps, return 4 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"traj_data": None}, "neither"),
        ({"expert_path": CARTPOLE}, "both"),
        ({"train_fraction": 1.0}, "train_fraction=1.0"),
        ({"train_fraction": 0.01}, "train_fraction=0.01"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"traj_data": {"obs": DATA["obs"]}}, "lacks .'actions'"),
        ({"traj_data": DATA | {"actions": np.zeros(9)}}, "'actions': 9"),
        ({"traj_data": DATA | {"actions": [0.0] * 9 + [np.nan]}}, "nan in row 9"),
        ({"traj_data": DATA | {"obs": [[1]] * 9 + [[1, 2]]}}, "differ in shape"),
        ({"traj_data": None, "expert_path": REFERENCE / "lstm_discrete.zip"}, "lstm_discrete.zip.* lacks"),
    ],
)
def test_bad_data_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        dataset(**options)


def test_pickled_code_in_expert_data_does_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    np.savez(tmp_path / "expert.npz", **DATA | {"obs": np.array([Payload()] * 10)})
    with pytest.raises(UnreadableFileError, match="'obs' holds pickled Python objects"):
        ExpertDataset(tmp_path / "expert.npz")
    assert not (tmp_path / "marker").exists()


def test_damaged_expert_data_loads_whole_or_is_refused():
    whole = ExpertDataset(CARTPOLE, verbose=0)._arrays()
    refused = 0
    for content in damaged(CARTPOLE.read_bytes(), 200, seed=0):
        try:
            assert_same(ExpertDataset(io.BytesIO(content), verbose=0)._arrays(), whole)
        except UnreadableFileError:
            refused += 1
    assert 100 < refused < 200
