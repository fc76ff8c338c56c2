import shlex
import sys
from typing import NamedTuple

import pytest

from stable_baselines_lstm.cli import building, main, settings
from stable_baselines_lstm.cli.runs import Run


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def output(capsys):
    return capsys


@pytest.fixture
def command(output):
    def run(line):
        output.readouterr()
        return Result(main(shlex.split(line)), *output.readouterr())

    return run


@pytest.fixture
def refusal(command):
    """The one line that a mistaken command prints."""

    def run(line):
        status, out, err = command(line)
        assert (status, out) == (2, "")
        (message,) = err.splitlines()
        assert message.startswith("sb-lstm: error: ")
        return message

    return run


@pytest.fixture
def untrained_run(tmp_path):
    """Makes a run's folder without TensorFlow."""

    def make(name="run", **overrides):
        chosen = settings.read(**{"env": "Cue-v0", **overrides})
        run = Run(tmp_path / name)
        with run.claimed(ranks=1):
            run.write_settings(chosen)
            building.make_model(chosen).save(run.best_model)
        return run

    return make


@pytest.fixture
def logged_run(untrained_run):
    def make(name, points, **settings):
        """One episode in each iteration."""
        run = untrained_run(name, **{"n_lstm": 4, **settings})
        run.logs.mkdir()
        rows = "".join(f"{steps},{steps / 10}\n" for steps, _ in points)
        (run.logs / "progress.csv").write_text("TimestepsSoFar,TimeElapsed\n" + rows)
        episodes = "".join(f"{value},10,{1000 * index}\n" for index, (_, value) in enumerate(points))
        (run.logs / "0.monitor.csv").write_text('#{"t_start": 5}\nr,l,t\n' + episodes)

    return make
