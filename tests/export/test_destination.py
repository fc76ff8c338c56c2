"""Where an export goes, and what it leaves alone."""

import shutil
import sys

import numpy as np
import pytest

from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf
from tests.export.models import TORQUE, VECTOR, noise_env, random_model, run_script
from tests.export.runtimes import LOADERS, PATHS

OBSERVATION = np.linspace(-1, 1, 5, dtype=np.float32)[None]


@pytest.fixture(scope="module")
def model():
    return random_model(noise_env(VECTOR, TORQUE), "MlpPolicy", layers=[4])


def assert_holds(path, format, model):
    action = LOADERS[format](path)(observation=OBSERVATION)["action"]
    np.testing.assert_allclose(action, model.predict(OBSERVATION, deterministic=True)[0], atol=1e-5)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("name", "given", "format"),
    [("new/agent.ONNX", None, "onnx"), ("agent.bin", "tflite", "tflite"), ("é 1/v1.0", "saved_model", "saved_model")],
)
def test_the_format_is_the_one_given_or_else_the_suffix(name, given, format, model, tmp_path):
    assert model.export(str(tmp_path / name), given) == tmp_path / name
    assert_holds(tmp_path / name, format, model)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("agent.zip", {}, r"suffix '\.zip'.*expected \.onnx, \.tflite, or no suffix"),
        ("agent", {"format": "savedmodel"}, "did you mean 'saved_model'"),
        ("agent.tflite", {"format": "onnx"}, r"format is 'onnx', but .* ends in \.tflite"),
        ("agent.onnx", {"action_masks": True}, "masks need a discrete action space"),
        ("agent.onnx", {"action_masks": [True, False]}, "expected True or False"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(name, options, message, model, tmp_path):
    with pytest.raises(ValueError, match=message):
        model.export(tmp_path / "new" / name, **options)
    assert not list(tmp_path.iterdir())


def test_without_onnx_the_error_names_the_extra(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[onnx\]"'):
        model.export(tmp_path / "agent.onnx")


@pytest.mark.parametrize("format", PATHS)
def test_an_earlier_export_is_replaced(format, model, tmp_path):
    path = random_model().export(tmp_path / PATHS[format])
    assert_holds(model.export(path), format, model)
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_a_saved_model_changes_one_file_and_keeps_what_the_user_added(model, tmp_path):
    random_model().export(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    after = contents(model.export(tmp_path))
    assert [name for name in before | after if before.get(name) != after.get(name)] == ["saved_model.pb"]


def test_an_export_that_was_cut_short_can_be_repeated(model, tmp_path):
    model.export(tmp_path)
    shutil.rmtree(tmp_path / "variables")
    (tmp_path / "saved_model.pb").unlink()
    assert_holds(model.export(tmp_path), "saved_model", model)


def test_what_is_not_an_earlier_export_is_left_alone(model, tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path / "foreign"))
    (tmp_path / "notes").write_text("mine")
    before = contents(tmp_path)
    for folder in (tmp_path, tmp_path / "foreign"):
        with pytest.raises(FileExistsError, match="is not an earlier export"):
            model.export(folder)
    with pytest.raises(FileExistsError, match="is a file; a SavedModel is a folder"):
        model.export(tmp_path / "notes")
    with pytest.raises(IsADirectoryError, match="expected the name of a file"):
        model.export(tmp_path / "foreign", "onnx")
    assert contents(tmp_path) == before


def test_exporting_is_silent_and_imports_tensorflow_only_for_its_own_formats(tmp_path):
    script = """
import logging, sys
from tests.export.models import random_model

model = random_model()
model.export(sys.argv[1] + "/agent.onnx")
assert "tensorflow" not in sys.modules
model.export(sys.argv[1] + "/agent")
model.export(sys.argv[1] + "/agent.tflite")
assert not logging.root.handlers
"""
    done = run_script(script, tmp_path)
    assert done.stdout + done.stderr == ""
