import os
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm._engine.backends import cache, compiled
from stable_baselines_lstm._engine.backends.native import program
from stable_baselines_lstm._engine.backends.native.graph import Graph
from stable_baselines_lstm._engine.backends.native.program import Program, code_for, machine
from stable_baselines_lstm._engine.rollout import compiled_rollout


def code_of(operation):
    graph = Graph()
    return code_for(graph, [graph.apply(operation, graph.argument((2, 3), np.float32))])


CODE = code_of("negate")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SB_LSTM_CACHE", str(tmp_path / "code"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "code"


@pytest.fixture
def file(folder):
    cache.store("key", CODE)
    (path,) = folder.iterdir()
    return path


def test_stored_code_is_found_by_its_key_and_runs(file):
    given = np.arange(6, dtype=np.float32).reshape(2, 3)
    result = np.empty((2, 3), np.float32)
    Program(cache.load("key")).bind([given], [result])()
    np.testing.assert_array_equal(result, -given)
    assert cache.load("key") == CODE and cache.load("another") is None


def test_no_cut_and_no_changed_byte_goes_unnoticed(file):
    whole = file.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            file.write_bytes(damaged)
            assert cache.load("key") is None
    cache.store("key", CODE)
    assert cache.load("key") == CODE


def test_a_file_under_anothers_name_is_not_run(file, folder):
    cache.store("another", code_of("tanh"))
    (other,) = set(folder.iterdir()) - {file}
    other.replace(file)
    assert cache.load("key") is None


@pytest.mark.parametrize("part", machine()._fields)
def test_machines_that_share_a_folder_each_get_their_own_code(part, monkeypatch):
    keys = []
    here = machine()
    monkeypatch.setattr(cache, "load", lambda key: keys.append(key) or CODE)
    monkeypatch.setattr(program, "Program", lambda code: code)
    request = compiled.Request(compiled_rollout.keep_memory, (), (), (), 1, "cpu")
    for host in (here, here._replace(**{part: "another"}), here):
        monkeypatch.setattr(program, "machine", lambda host=host: host)
        compiled.BACKENDS["native"](request)
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_a_file_that_others_can_write_is_not_run(file, mode):
    file.chmod(mode)
    assert cache.load("key") is None


def test_another_users_file_is_not_run(file, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    assert cache.load("key") is None


def test_the_least_recently_used_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_FILES", 3)
    for key in "abc":
        cache.store(key, CODE)
    (folder / "notes.code").write_text("mine")
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert cache.load("a") and cache.load("c")
    cache.store("d", CODE)
    assert [cache.load(key) is not None for key in "abcd"] == [True, False, True, True]
    assert (folder / "notes.code").read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    cache.store("key", CODE)
    assert cache.load("key") is None and folder.read_text() == "a file"


def test_a_write_that_fails_leaves_nothing(file, folder):
    file.unlink()
    file.mkdir()
    cache.store("key", CODE)
    assert cache.load("key") is None and list(folder.iterdir()) == [file]


def test_zero_turns_it_off(monkeypatch):
    monkeypatch.setenv("SB_LSTM_CACHE", "0")
    cache.store("key", CODE)
    assert cache.load("key") is None and not list(Path().iterdir())


def test_by_default_it_lies_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SB_LSTM_CACHE")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    cache.store("key", CODE)
    assert len(list((tmp_path / "home").glob("**/stable_baselines_lstm/code/*.code"))) == 1
