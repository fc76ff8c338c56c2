"""One unedited script on the real Stable Baselines and, through `install_as_stable_baselines`, on this library."""

import ast
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from stable_baselines_lstm._engine.unsupported import Placeholder
from tests.support.mpi import ROOT

SCENARIO = Path(__file__).parent / "upstream_scripts" / "scenario.py"
LAUNCHER = """
import runpy, sys, stable_baselines_lstm
stable_baselines_lstm.install_as_stable_baselines()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
EACH = pytest.mark.parametrize("algorithm", ["PPO1", "PPO2", "TRPO"])


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def theirs(upstream_python, tmp_path_factory):
    return run(upstream_python, SCENARIO, tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return run(sys.executable, "-c", LAUNCHER, SCENARIO, tmp_path_factory.mktemp("ours"), "--worker")


def test_every_argument_has_its_place_and_default_and_new_ones_are_keyword_only(theirs, ours):
    for name, expected in theirs["signatures"].items():
        if name in ("LstmPolicy.__init__", "FeedForwardPolicy.__init__"):
            expected = [*expected[:-1], [*expected[-1][:2], "auto"]]  # feature_extraction
        found = ours["signatures"][name]
        left_to_us = {"n_cpu_tf_sess"} | ({"n_epochs", "learning_rate"} if name.endswith("pretrain") else set())
        expected = [[*one[:2], "None"] if one[0] in left_to_us else one for one in expected]
        assert found[: len(expected)] == expected, name
        assert all(kind == "KEYWORD_ONLY" for _, kind, _ in found[len(expected) :]), name


@EACH
def test_callbacks_are_called_in_the_same_order_also_when_they_stop_the_run(theirs, ours, algorithm):
    assert ours[algorithm]["calls"] == theirs[algorithm]["calls"]
    assert ours[algorithm]["steps"] == theirs[algorithm]["steps"]


@EACH
def test_locals_have_upstreams_keys_shapes_and_values(theirs, ours, algorithm):
    theirs = theirs[algorithm]
    ours = ours[algorithm]
    for event, keys in theirs["locals"].items():
        assert set(keys) - set(ours["locals"][event]) <= {"_"}, event
    assert {name: ours["shapes"].get(name) for name in theirs["shapes"]} == theirs["shapes"]
    for expected, found in zip(theirs["values"], ours["values"], strict=True):
        if expected.get("done"):  # ours list the episode on the step that ends it, and theirs a step later
            found = found | {name: found[name][:-1] for name in ("ep_rets", "ep_lens")}
        assert {name: found[name] for name in expected} == expected


@EACH
def test_the_log_has_upstreams_keys_and_counts_and_all_are_documented(theirs, ours, algorithm):
    text = (ROOT / "docs" / "logs.md").read_text()
    for expected, found in zip(theirs[algorithm]["log"], ours[algorithm]["log"], strict=True):
        assert found.keys() >= expected.keys()
        counts = [key for key in expected if key.lower().startswith(("ep", "timesteps", "total_", "serial_", "n_"))]
        assert {key: found[key] for key in counts} == {key: expected[key] for key in counts}
        assert [key for key in found if f"`{key}`" not in text] == []


@EACH
def test_parameters_have_upstreams_names_shapes_and_order(theirs, ours, algorithm):
    used = [entry for entry in theirs[algorithm]["parameters"] if not entry[0].startswith(("model/q/", "oldpi/"))]
    assert ours[algorithm]["parameters"] == used


def test_ppo2_keeps_the_same_episodes_in_its_buffer(theirs, ours):
    assert ours["PPO2"]["buffer"] == theirs["PPO2"]["buffer"]


def test_the_alias_reaches_worker_processes(ours):
    assert ours["worker"] == [[0, 0]]


def test_each_of_upstreams_public_names_is_here_or_says_what_to_use(upstream_python):
    (source,) = Path(upstream_python).parents[1].glob("lib/python3.7/site-packages/stable_baselines")
    text = (ROOT / "docs" / "moving.md").read_text()
    unexplained = []
    for path in sorted(source.rglob("*.py")):
        parts = [part for part in path.relative_to(source).with_suffix("").parts if part != "__init__"]
        try:
            module = importlib.import_module(".".join(["stable_baselines_lstm", *parts]))
        except ModuleNotFoundError as error:
            if "is not part of" not in str(error) or not any(f"{part}`" in text for part in parts):
                unexplained.append(".".join(parts))
            continue
        for node in ast.parse(path.read_text()).body:
            names = [node.name] if isinstance(node, ast.FunctionDef | ast.ClassDef) else []
            if isinstance(node, ast.ImportFrom) and path.stem == "__init__" and "stable_baselines" in node.module:
                names = [alias.name for alias in node.names]
            for name in (name for name in names if not name.startswith(("_", "test_"))):
                found = getattr(module, name, None)
                if found is None or (Placeholder in getattr(found, "__mro__", ()) and f"`{name}`" not in text):
                    unexplained.append(".".join([*parts, name]))
    assert unexplained == []
