"""Each form of the distribution installs outside the checkout, and trains and scores an agent there."""

import ast
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stable_baselines_lstm import __version__
from stable_baselines_lstm.cli.values import read_toml
from tests.support.marks import with_thorough
from tests.support.mpi import ROOT

PACKAGE = "stable_baselines_lstm"
PROJECT = read_toml(ROOT / "pyproject.toml")
SOURCES = sorted((ROOT / PACKAGE).rglob("*.py"))


def run(*words, cwd, path=None):
    """With no PYTHONPATH that leads back to the checkout."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    variables |= {} if path is None else {"PYTHONPATH": str(path)}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    """The declared build requirements, fetched once and not for each build."""
    folder = tmp_path_factory.mktemp("backend")
    requirements = PROJECT["build-system"]["requires"]
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, *requirements, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def distributions(tmp_path_factory, backend):
    """From a copy, so that the checkout gains no build folder and stale files in one do not count."""
    source = tmp_path_factory.mktemp("source") / "project"
    left_out = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "*.egg-info", "build", "dist", "runs")
    shutil.copytree(ROOT, source, ignore=left_out)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for words in (("init",), ("add", "."), (*author, "commit", "-m", "Everything")):
        run("git", *words, cwd=source)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source, path=backend)
    built = {kind: next(source.glob(f"dist/*.{suffix}")) for kind, suffix in (("wheel", "whl"), ("sdist", "tar.gz"))}
    return {**built, "git": f"git+{source.as_uri()}"}


@pytest.mark.parametrize("kind", with_thorough(["wheel", "sdist", "git"], in_ci=["wheel"]))
def test_it_installs_and_runs_outside_the_checkout(kind, distributions, backend, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    command = tmp_path / "venv/bin/sb-lstm"
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    # Lends TensorFlow and pip. The .pth files in that folder, which lead to the checkout, are not read this way.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run(python, "-m", "pip", "install", *options, distributions[kind], cwd=tmp_path, path=backend)

    installed = {path.relative_to(site) for path in (site / PACKAGE).rglob("*") if path.is_file()}
    assert installed == {*(path.relative_to(ROOT) for path in SOURCES), Path(PACKAGE, "py.typed")}
    origin = run(python, "-c", f"import importlib.util as u; print(u.find_spec('{PACKAGE}').origin)", cwd=tmp_path)
    assert Path(origin.strip()).resolve().is_relative_to(site.resolve())

    run(command, "train", "PPO1", "Cue-v0", "--steps", 256, "--n-lstm", 4, "--layers", 4, "--out", "run", cwd=tmp_path)
    assert json.loads((tmp_path / "run/versions.jsonl").read_text())[PACKAGE] == __version__
    result = json.loads(run(python, "-m", PACKAGE, "evaluate", "run", "--json", cwd=tmp_path))
    assert len(result["returns"]) == len(result["memory_wiped"]["returns"]) == 10


def names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


@pytest.fixture(scope="module")
def providers():
    found = importlib.metadata.packages_distributions()
    return lambda module: {canonicalize_name(name) for name in found.get(module, [module])}


def nodes_that_run(node):
    """An import for type hints alone may be of an extra."""
    yield node
    is_for_hints = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_hints else ast.iter_child_nodes(node):
        yield from nodes_that_run(child)


def test_every_import_is_a_declared_dependency(providers):
    modules = set()
    for node in (node for path in SOURCES for node in nodes_that_run(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            modules.add(node.module.partition(".")[0])
    declared = names(PROJECT["project"]["dependencies"])
    foreign = modules - sys.stdlib_module_names - {PACKAGE, "tomllib"}
    assert {module for module in foreign if not providers(module) & declared} == set()


def test_the_extra_that_an_error_names_brings_the_missing_module(providers):
    call = re.compile(r'require\(\s*"(\w+)[\w.]*",\s*extra="(\w+)"')
    wanted = {pair for path in SOURCES for pair in call.findall(path.read_text(encoding="utf-8"))}
    extras = PROJECT["project"]["optional-dependencies"]
    assert wanted
    assert {(module, extra) for module, extra in wanted if not providers(module) & names(extras[extra])} == set()


def test_a_missing_extra_gets_one_line_with_the_install_command(tmp_path):
    (tmp_path / "monitor.csv").write_text('#{"t_start": 5}\nr,l,t\n1,10,1\n')
    script = f"import sys; sys.modules['pandas'] = None; from {PACKAGE}.cli import main; sys.exit(main(['plot', '.']))"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith('pip install ".[plot]"\n') and done.stderr.count("\n") == 1
