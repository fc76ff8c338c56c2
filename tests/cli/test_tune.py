import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import gymnasium
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.cli import building, catalogue, settings
from stable_baselines_lstm.cli.search_space import SearchSpace, changed
from stable_baselines_lstm.cli.study import Study
from stable_baselines_lstm.tuning import tune
from tests.support.marks import with_thorough

from . import toys

# The shapes of toys.SMALL, whose code other tests have compiled.
FIXED = f"""
env = "{toys.NAME}:Fated"
steps = 512
eval_episodes = 2
n_lstm = 16
layers = [16]
sequence_length = 8
timesteps_per_actorbatch = 256
optim_batchsize = 64
optim_epochs = 4
gamma = 0.99
[search]
clip_param = false
"""


@pytest.fixture
def output(capfd):
    """Trials print from processes of their own."""
    return capfd


def write(search=""):
    Path("tune.toml").write_text(FIXED + search)


def trials_of(folder):
    return Study(Path(folder)).load().trials


@pytest.mark.thorough
def test_a_study_outlives_failures_and_writes_settings_that_train_takes(command):
    pays = ", ".join(f'[{{use = "{toys.NAME}:Bonus", amount = {x}}}]' for x in (0, 1))
    write(f'env_kwargs.fate = ["none", "bug"]\nwrappers = [{pays}]')
    status, out, _ = command("tune --settings tune.toml --trials 6 --out 'a study?'")
    failed = [one for one in trials_of("a study?") if one.state.name == "FAIL"]
    assert status == 0 and 0 < len(failed) < 6 and "ZeroDivisionError: a bug in step" in out
    assert all(one.params["env_kwargs.fate"] == "bug" and "a bug" in one.user_attrs["error"] for one in failed)
    assert set(failed[0].params) == {"optim_stepsize", "entcoeff", "lam", "wrappers", "env_kwargs.fate"}
    best = settings.read("a study?/best.toml")
    assert best.env_kwargs == {"fate": None} and best.wrappers[0]["use"].endswith("Bonus") and best.seed == 0
    assert command(shlex.join(shlex.split(out.splitlines()[-1])[1:-2])).status == 0
    assert command("tune --out 'a study?' --trials 7").out.count("  Trial") == 1


@pytest.mark.thorough
def test_the_best_trial_wins_and_those_below_the_median_are_pruned():
    write()
    space = {"wrappers": [[{"use": f"{toys.NAME}:shortened", "length": x}] for x in (2, 3, 4)]}
    found = tune(PPO1, settings_file="tune.toml", space=space, env_kwargs={"pay": 1}, trials=12, verbose=False)
    assert found.score == 4 and found.parameters["wrappers"][0]["length"] == 4
    assert settings.read(found.settings_file).arguments["lam"] == found.parameters["lam"]
    pruned = [one for one in found.study.trials if one.state.name == "PRUNED"]
    assert pruned and all(one.number >= 5 and one.value < 4 and len(one.intermediate_values) == 3 for one in pruned)


@pytest.mark.parametrize("storage", with_thorough(["sqlite", "journal"], in_ci=["journal"]))
def test_a_study_that_is_killed_loses_only_the_trials_under_way(command, storage):
    write('env_kwargs.fate = ["wait"]')
    command(f"tune --settings tune.toml --trials 2 --storage {storage} --out study")
    before = [(one.params, one.value) for one in trials_of("study")]
    Path("hold").touch()
    words = ["-m", "stable_baselines_lstm", "tune", "--out", "study", "--trials", "5", "--workers", "2"]
    with subprocess.Popen([sys.executable, *words], start_new_session=True) as job:
        while len(list(Path().glob("waiting-*"))) < 2 and job.poll() is None:
            time.sleep(0.05)
        assert Study(Path("study")).bury() == 0
        os.killpg(job.pid, signal.SIGKILL)
    time.sleep(0.5)  # for the workers to be gone too
    Path("hold").unlink()
    assert command("tune --out study --trials 5").status == 0
    after = trials_of("study")
    assert [(one.params, one.value) for one in after[:2]] == before
    assert [one.state.name for one in after] == ["COMPLETE"] * 2 + ["FAIL"] * 2 + ["COMPLETE"] * 3
    assert len({one.params["optim_stepsize"] for one in after}) == 7


@pytest.mark.parametrize("workers", with_thorough([1, 2], in_ci=[2]))
def test_a_trial_that_brings_its_worker_down_is_recorded_and_the_study_goes_on(command, workers):
    write('env_kwargs.fate = ["crash"]')
    status, _, err = command(f"tune --settings tune.toml --trials 3 --workers {workers} --out study")
    assert status == 1 and "status -9" in err
    assert Counter(one.state.name for one in trials_of("study")) == {"FAIL": 3}


@pytest.mark.parametrize("algorithm", sorted(catalogue.ALGORITHMS))
def test_each_default_space_holds_only_settings_that_the_algorithm_takes(algorithm):
    base = settings.read(algorithm=algorithm, env="Pendulum-v1" if algorithm in ("SAC", "TD3", "DDPG") else "Cue-v0")
    table = SearchSpace.of(base, {}, (), has_memory=True).table
    for end in (0, -1):
        values = {name: (x if isinstance(x, list) else [x["low"], x["high"]])[end] for name, x in table.items()}
        assert building.make_model(changed(base, values)).gamma == values["gamma"]


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ("optim_stepsiz = [1]", "no setting 'optim_stepsiz' (did you mean 'optim_stepsize'?)"),
        ("max_kl = false", "PPO1 has no setting 'max_kl'"),
        ("policy_kwargs.n_lstn = [4]", "n_lstn"),
        ("lam = 0.9", "search.lam: got 0.9"),
        ("lam = {low = 1, high = 0}", "search.lam"),
        ('optim_epochs = ["many"]', "optim_epochs is 'many'"),
        ("steps = [1, 2]", "steps cannot be tuned"),
    ],
)
def test_a_wrong_search_space_is_named_before_a_folder_is_made(refusal, search, cause):
    write(search)
    assert cause in refusal("tune --settings tune.toml --out study")
    assert not Path("study").exists()


def test_another_study_does_not_take_the_folder(command, refusal):
    write()
    command("tune --settings tune.toml --trials 1 --out study")
    write("lam = [0.5]")
    assert "another steps, search.lam" in refusal("tune --settings tune.toml --steps 256 --out study")


def test_without_optuna_it_names_the_install_command(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install ".[tune]"' in refusal("tune Cue-v0")
    with pytest.raises(ImportError, match=r"\[tune\]"):
        tune("PPO1", "Cue-v0")


def test_a_process_that_is_killed_while_it_writes_the_journal_holds_nobody_up():
    Path("study").mkdir()
    Path("study/study.log").touch()
    script = """
import os, pathlib, signal
from stable_baselines_lstm.cli.study import Study
os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)
Study(pathlib.Path("study")).load()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert Study(Path("study")).load().ask().number == 0
    assert not os.path.lexists("study/study.log.lock")


def test_a_task_that_only_this_process_knows_is_tuned_in_it():
    write()
    gymnasium.register("OnlyHere-v0", toys.Fated)
    with pytest.raises(ValueError, match="a new process cannot make OnlyHere-v0"):
        tune(env="OnlyHere-v0", settings_file="tune.toml", out="study", trials=1, workers=2, verbose=False)
    assert len(tune(out="study", trials=1, verbose=False).study.trials) == 1
