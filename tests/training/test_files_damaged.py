"""Seeded damage to real models' files. Each either loads whole, or gets our own error."""

import io
import shutil
import warnings

import numpy as np
import pytest

from stable_baselines_lstm import PPO1, UnreadableFileError
from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.training.tiny import BATCH, fingerprint, tiny, walks


def truncate(content, rng):
    return content[: rng.integers(len(content))]


def flip_a_bit(content, rng):
    at = rng.integers(len(content))
    return content[:at] + bytes([content[at] ^ 1 << rng.integers(8)]) + content[at + 1 :]


def zero_a_block(content, rng):
    at = rng.integers(len(content) - 512)
    return content[:at] + bytes(512) + content[at + 512 :]


def drop_a_span(content, rng):
    at = rng.integers(len(content))
    return content[:at] + content[at + rng.integers(1, 64) :]


DAMAGES = [truncate, flip_a_bit, zero_a_block, drop_a_span]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    model = tiny(env=VecNormalize(walks())).learn(BATCH, checkpoint_dir=folder)
    model.save(saved := io.BytesIO())
    return folder, saved.getvalue(), fingerprint(model)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_model_loads_whole_or_is_refused(run, damage):
    content = run[1]
    rng = np.random.default_rng(0)
    refusals = 0
    whole = fingerprint(PPO1.load(io.BytesIO(content)))
    for _ in range(150):
        try:
            assert fingerprint(PPO1.load(io.BytesIO(damage(content, rng)))) == whole
        except UnreadableFileError as error:
            assert str(error).startswith("cannot read the BytesIO object: ")
            refusals += 1
    assert refusals > 75


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_run_ends_the_same_whatever_befalls_its_newest_checkpoint(run, tmp_path, damage):
    rng = np.random.default_rng(0)
    for trial in range(5):
        folder = shutil.copytree(run[0], tmp_path / str(trial))
        newest = max(folder.iterdir())
        newest.write_bytes(damage(newest.read_bytes(), rng))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*renamed to .damaged")
            assert fingerprint(tiny(env=VecNormalize(walks())).learn(BATCH, checkpoint_dir=folder)) == run[2]


def places_in(tree, path=()):
    for key, value in tree.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from places_in(value, (*path, key))


@pytest.mark.parametrize("stand_in", [..., "text", np.zeros(3)], ids=["removed", "text", "array"])
def test_a_model_whose_tree_was_edited_loads_or_gets_an_error_of_ours(run, stand_in):
    """Its checksums hold, so only the reader's own checks stand between it and a KeyError."""
    strangers = {}
    for *parents, key in places_in(read_archive(io.BytesIO(run[1]), "model")):
        if isinstance(stand_in, np.ndarray) and parents[:1] == ["settings"]:
            continue  # these go to the constructor, as a script's own arguments would
        node = tree = read_archive(io.BytesIO(run[1]), "model")
        for parent in parents:
            node = node[parent]
        node.pop(key) if stand_in is ... else node.update({key: stand_in})
        write_archive(edited := io.BytesIO(), "model", tree)
        try:
            PPO1.load(edited)
        except Exception as error:
            if not isinstance(error, UnreadableFileError) and "expected" not in str(error):
                strangers[(*parents, key)] = repr(error)
    assert strangers == {}
