"""The buffer in checkpoints, and in a file of its own. tests/training has the resumed runs."""

import signal
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import UnreadableFileError
from stable_baselines_lstm._engine.replay import buffer
from tests.learning.support import Noise
from tests.replay.support import collecting
from tests.training.tiny import BATCH, At, fingerprint, send, tiny


def contents(model):
    return repr(model.replay_buffer.storage)


def pieces(folder):
    return {path.name: path.stat().st_size for path in folder.glob("replay-*")}


def test_a_checkpoint_writes_only_the_new_steps_also_in_a_later_call(tmp_path):
    model = collecting(env=Noise(spaces.Box(0, 1, (1000,)))).learn(700, checkpoint_dir=tmp_path)
    first = pieces(tmp_path)
    model.learn(70, checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert first.items() < pieces(tmp_path).items()
    assert sum(pieces(tmp_path).values()) < 1.2 * sum(first.values())


def test_both_checkpoints_stay_whole_while_old_pieces_are_deleted(tmp_path):
    unbroken = tiny("DQN").learn(20 * BATCH)
    with pytest.raises(SystemExit):
        tiny("DQN").learn(
            20 * BATCH, At(15 * BATCH + 1, send(signal.SIGTERM)), checkpoint_dir=tmp_path, checkpoint_interval=0
        )
    assert len(pieces(tmp_path)) < 9
    max(tmp_path.glob("checkpoint-*")).unlink()
    resumed = tiny("DQN").learn(20 * BATCH, checkpoint_dir=tmp_path)
    assert (fingerprint(resumed), contents(resumed)) == (fingerprint(unbroken), contents(unbroken))


@pytest.mark.parametrize("which", [0, 3, -1])
def test_a_damaged_piece_costs_its_own_steps_and_no_more(tmp_path, which):
    whole = collecting().learn(210, checkpoint_dir=tmp_path, checkpoint_interval=0).replay_buffer.storage
    path = sorted(tmp_path.glob("replay-*"))[which]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.warns(UserWarning, match=f"{path.name} is missing or damaged"):
        kept = collecting().learn(210, checkpoint_dir=tmp_path).replay_buffer.storage
    first = 21 * (which % 10)
    assert repr(kept) == repr(whole[:first] + whole[first + 21 :])


def test_writing_does_not_double_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "_BYTES_IN_A_PIECE", 2**18)
    model = collecting(env=Noise(spaces.Box(0, 1, (1000,))), buffer_size=3000).learn(3000)
    tracemalloc.start()
    model.learn(1, checkpoint_dir=tmp_path).save_replay_buffer(tmp_path / "buffer")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * (tmp_path / "buffer").stat().st_size


def test_save_leaves_the_buffer_out_and_its_own_file_brings_it_back(tmp_path):
    model = tiny("DQN").learn(6 * BATCH)
    model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "buffer.zip")
    loaded = type(model).load(tmp_path / "model")
    assert len(loaded.replay_buffer) == 0
    loaded.load_replay_buffer(tmp_path / "buffer.zip")
    assert contents(loaded) == contents(model)
    trees = [one._trainer.replay.summary()["priorities"] for one in (loaded, model)]
    np.testing.assert_equal(*trees)


def test_a_file_that_does_not_fit_is_named_and_the_buffer_stays(tmp_path):
    model = collecting().learn(30)
    before = contents(model)
    tiny("DQN").learn(BATCH).save_replay_buffer(tmp_path / "other.zip")
    model.save(tmp_path / "model.zip"), (tmp_path / "text.zip").write_text("steps")
    for name, cause in (
        ("other", r"observation is a Box of shape \(2,\)"),
        ("model", "save_replay_buffer"),
        ("text", ""),
    ):
        with pytest.raises(UnreadableFileError, match=f"{name}.zip.*{cause}"):
            model.load_replay_buffer(tmp_path / f"{name}.zip")
    assert contents(model) == before
