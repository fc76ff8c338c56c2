import subprocess
import sys
from pathlib import Path

import pytest

from stable_baselines_lstm.cli import catalogue
from stable_baselines_lstm.cli.errors import UsageError

from . import toys


def test_help_lists_every_setting_and_imports_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-m", "stable_baselines_lstm", "train", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"tensorflow", "matplotlib", "pandas", "mpi4py"}
    for algorithm in catalogue.ALGORITHMS:
        for name in catalogue.algorithm_settings(algorithm) | catalogue.policy_settings():
            assert f"--{name.replace('_', '-')}" in done.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("--bogus", "--bogus"),
        ("train", "no environment"),
        ("train TRPO", "no environment"),
        ("train PP01 Cue-v0", "did you mean 'PPO1'"),
        ("train Cue-v0 PPO1", "unknown algorithm 'Cue-v0'"),
        ("train PPO1 Cue-v0 more", "more"),
        ("train run.toml", "--settings run.toml"),
        ("train --setings run.toml", "did you mean '--settings'"),
        ("train --settings run.toml", "run.toml: No such file"),
        ("train --out nowhere", "no run to resume"),
        ("train CartPol-v1", "CartPole"),
        ("train nowhere:make", "no module 'nowhere'"),
        (f"train {toys.NAME}:Endles", "did you mean 'Endless'"),
        (f"train {toys.NAME}:bonus", "required positional"),
        ("train Cue-v0 --env-kwargs.lenght 3", "lenght"),
        ("train Cue-v0 --step 5", "did you mean 'steps'"),
        ("train Cue-v0 --n-lsmt 5", "did you mean 'n_lstm'"),
        ("train Cue-v0 --gamma", "--gamma has no value"),
        ("train Cue-v0 --gamma 2", "gamma is 2"),
        ("train Cue-v0 --checkpoint-interval -1", "checkpoint_interval is -1"),
        ("train Cue-v0 --entcoeff.final 0", "lacks `initial`"),
        ("train Cue-v0 --policy MlpLSTMPolicy", "did you mean 'MlpLstmPolicy'"),
        ("train Cue-v0 --policy MlpPolicy --n-lstm 8", "n_lstm"),
        ("train PPO2 Cue-v0 --steps 200 --envs 2", "256 or more"),
        ("evaluate", "RUN_OR_MODEL"),
        ("evaluate nowhere", "no run or model nowhere"),
        ("evaluate .", "holds no model"),
        ("evaluate . --episods 3", "did you mean '--episodes'"),
        ("evaluate . --episodes 0", "at least 1"),
        ("plot nowhere", "no folder nowhere"),
        ("plot .", "no run"),
        ("export nowhere.zip agent.onnx", "nowhere.zip"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(refusal, line, message):
    assert message in refusal(line)
    assert not list(Path().iterdir())


def test_a_mistake_shows_its_origin_on_request(command):
    with pytest.raises(UsageError) as caught:
        command("train Cue-v0 --gamma 2 --traceback")
    assert isinstance(caught.value.__cause__, ValueError)


def test_a_bug_in_a_factory_keeps_its_traceback(command):
    with pytest.raises(ValueError, match="a bug in the factory") as caught:
        command(f"train {toys.NAME}:broken")
    assert caught.traceback[-1].name == "broken"


def test_a_failing_import_in_the_users_module_keeps_its_traceback(command):
    Path("needy.py").write_text("import what_it_needs\n")
    with pytest.raises(ModuleNotFoundError, match="what_it_needs"):
        command("train needy:make")


def test_a_folder_that_is_not_a_run_is_left_alone(refusal):
    Path("settings.toml").write_text("mine")
    assert "not a run's folder" in refusal("train Cue-v0 --out .")
    assert "is a file" in refusal("train Cue-v0 --out settings.toml")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_two_commands_cannot_train_in_one_folder(refusal, untrained_run):
    with untrained_run().claimed(ranks=1):
        assert "another command is training" in refusal("train --out run")
