"""A hyperparameter is one line of a config, and an algorithm of the user's gets all that ours get."""

import inspect
import runpy
import subprocess
import sys

import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.settings import Fraction, setting
from tests.support.mpi import ROOT

SOFT_Q = ROOT / "examples" / "soft_q_learning.py"


class Config(PPO1.config_class):
    smoothing: Fraction = setting(0.25, "How much it smooths.")


class Smoothed(PPO1):
    config_class = Config


def test_one_line_gives_an_argument_an_attribute_and_its_documentation():
    assert inspect.signature(Smoothed).parameters["smoothing"].default == 0.25
    assert "smoothing: How much it smooths." in Smoothed.__doc__
    assert Smoothed("MlpPolicy", "Cue-v0").smoothing == 0.25
    assert not hasattr(PPO1, "smoothing")


@pytest.mark.parametrize("value", [-0.1, 1.5, float("nan"), "much"])
def test_it_is_checked(value):
    with pytest.raises((ValueError, TypeError), match="smoothing is"):
        Smoothed("MlpPolicy", "Cue-v0", smoothing=value)


def test_a_misspelling_gets_the_right_name():
    with pytest.raises(TypeError, match=r"'smothing'.*smoothing"):
        Smoothed("MlpPolicy", "Cue-v0", smothing=0.5)


def test_it_is_saved(tmp_path):
    model = Smoothed("MlpPolicy", "Cue-v0", smoothing=0.5)
    model.smoothing = 0.75
    model.save(tmp_path / "model")
    assert Smoothed.load(tmp_path / "model").smoothing == 0.75


def test_a_users_off_policy_algorithm_resumes_bit_for_bit(tmp_path):
    soft_q = runpy.run_path(str(SOFT_Q))["SoftQ"]

    def train(folder, callback=None):
        model = soft_q("MlpPolicy", "Cue-v0", temperature=0.1, batch_size=8, policy_kwargs={"layers": [8]}, seed=0)
        return model.learn(320, callback, checkpoint_dir=tmp_path / folder)

    unbroken = train("unbroken").get_parameters()
    stopped = train("broken", lambda locals_, _: locals_["self"].num_timesteps < 200).get_parameters()
    resumed = train("broken").get_parameters()
    assert any(not np.array_equal(stopped[name], unbroken[name]) for name in unbroken)
    np.testing.assert_equal(dict(resumed), dict(unbroken))


MISTAKES = """
from stable_baselines_lstm import PPO1, SAC
from stable_baselines_lstm.losses import Array, Batch, Loss, Ops, Outputs

class Mine(Loss):
    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        batch.advantage  # wrong
        ops.tan(batch.advantages)  # wrong
        outputs.log_probability()  # wrong
        return -outputs.log_probability(batch.actions) * batch.advantages

PPO1("MlpPolicy", "Cue-v0", 0.9, losses=[Mine()], optim_stepsize=lambda remaining: remaining).learn(1).save("x")
SAC(policy="MlpPolicy", env="Pendulum-v1", ent_coef="auto").learn("long")  # wrong
"""


def test_mypy_finds_a_users_mistakes_and_passes_the_rest(tmp_path):
    (tmp_path / "mine.py").write_text(MISTAKES)
    command = [sys.executable, "-m", "mypy", "--no-error-summary", str(tmp_path / "mine.py"), str(SOFT_Q)]
    report = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False).stdout
    reported = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert reported == {number for number, line in enumerate(MISTAKES.split("\n"), 1) if "# wrong" in line}, report
