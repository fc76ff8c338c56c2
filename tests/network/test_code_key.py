"""Two functions with one key would run each other's code."""

import os
import shutil
from dataclasses import fields, replace

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine.backends import code_key
from stable_baselines_lstm._engine.backends.code_key import key_of
from stable_baselines_lstm._engine.learning import gradients
from tests.training.tiny import tiny

pytestmark = pytest.mark.quick

ARCHITECTURE = tiny()._trainer.bound.network.architecture


def box(last=1.0, dtype=np.float32):
    """Too long for NumPy to print whole."""
    high = np.ones(3000, dtype)
    high[1500] = last
    return spaces.Box(0, high, dtype=dtype)


def start_anew(monkeypatch):
    monkeypatch.setattr(code_key, "_AS_IMPORTED", code_key._stamps(code_key._source_files()))


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    """A copy of the source, which a test may edit."""
    copy = shutil.copytree(code_key._PACKAGE, tmp_path / code_key._PACKAGE.name, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(code_key, "_PACKAGE", copy)
    start_anew(monkeypatch)
    return copy


def assert_all_differ(values):
    keys = [key_of(value) for value in values]
    assert None not in keys and len(set(keys)) == len(keys)


def test_every_field_of_the_architecture_counts():
    assert_all_differ([ARCHITECTURE, *(replace(ARCHITECTURE, **{one.name: "other"}) for one in fields(ARCHITECTURE))])


def test_a_network_counts_by_its_architecture_and_not_by_its_weights():
    first, second, wider = (tiny(**how)._trainer.bound.network for how in ({"seed": 0}, {"seed": 1}, {"n_lstm": 5}))
    assert key_of(first) == key_of(second)
    assert_all_differ([first, wider])


def test_all_that_defines_a_space_counts():
    boxes = [box(), box(np.nextafter(np.float32(1), np.float32(2))), box(np.inf), box(dtype=np.uint8)]
    counts = [spaces.Discrete(2), spaces.Discrete(3), spaces.Discrete(2, start=1), spaces.MultiBinary(2)]
    many = [spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([[2, 3]]), spaces.MultiDiscrete([2, 3], start=[0, 1])]
    nested = [spaces.Dict(a=box()), spaces.Dict(b=box()), spaces.Dict(a=box(2)), spaces.Tuple([box()])]
    assert_all_differ([*boxes, *counts, *many, *nested])


def test_sampling_or_printing_a_space_does_not_count():
    space = spaces.Dict(a=box(), b=spaces.Discrete(2))
    before = key_of(space)
    print(space, space.sample())
    assert key_of(space) == before is not None


def test_the_function_and_the_shapes_count():
    shapes = [((2, 3), np.dtype("f4")), ((3, 2), np.dtype("f4")), ((2, 3), np.dtype("i4")), None]
    assert_all_differ([gradients.run, gradients.packed, *shapes])


def test_a_users_own_code_has_no_key():
    class Own(spaces.Discrete):
        pass

    for change in ({"activation": lambda x: x}, {"action_space": Own(2)}, {"encoder_options": {"any": object()}}):
        assert key_of(replace(ARCHITECTURE, **change)) is None


@pytest.mark.parametrize("file", ["ppo1/pposgd_simple.py", "_engine/backends/native/kernels.py", "memory/lstm.py"])
def test_an_edit_gives_new_processes_a_new_key_and_this_one_none(package, file, monkeypatch):
    before = key_of(ARCHITECTURE)
    with (package / file).open("a") as source:
        source.write("# edited\n")
    os.utime(package / file, (0, 0))  # as when an older file is copied in
    assert key_of(ARCHITECTURE) is None
    start_anew(monkeypatch)
    assert key_of(ARCHITECTURE) not in (before, None)


def test_neither_another_clock_nor_an_editors_lock_changes_the_key(package, monkeypatch):
    before = key_of(ARCHITECTURE)
    os.utime(package / "memory/lstm.py", (2**32, 2**32))
    (package / "memory/.#lstm.py").symlink_to("nothing")
    start_anew(monkeypatch)
    assert key_of(ARCHITECTURE) == before is not None


def test_an_installation_without_its_source_has_no_key(package, monkeypatch):
    shutil.rmtree(package)
    start_anew(monkeypatch)
    assert key_of(ARCHITECTURE) is None
