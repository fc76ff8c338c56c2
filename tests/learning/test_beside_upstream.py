"""A2C and GAIL take the steps that the real Stable Baselines takes, from its files and on the same rollouts."""

import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import A2C, GAIL
from tests.learning.support import assert_close
from tests.learning.upstream_scripts.replayed import STEPS, expert, film


@pytest.fixture(scope="module")
def folder(upstream_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    script = Path(__file__).with_name("upstream_scripts") / "updates.py"
    result = subprocess.run([upstream_python, script, folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


def assert_learns_alike(algorithm, path, continuous, **settings):
    """Our model is made to take upstream's actions. Returns it, and upstream's recording."""
    recorded = np.load(path.with_suffix(".npz"))
    actions = recorded["actions"]
    model = algorithm.load(
        path, env=[film(gymnasium, continuous, seed) for seed in range(actions.shape[1])], **settings
    )
    before = model.get_parameters()
    step = model.policy_pi.step
    taken = iter(actions)
    model.policy_pi.step = lambda *given, **options: (next(taken), *step(*given, **options)[1:])
    after = model.learn(actions.shape[0] * actions.shape[1]).get_parameters()
    assert min(np.abs(after[name] - x).max() for name, x in before.items()) > 1e-4
    assert_close({name: after[name] - x for name, x in before.items()}, {n: recorded[n] - x for n, x in before.items()})
    return model, recorded


@pytest.mark.parametrize("name", ["a2c-mlp", "a2c-lstm"])
def test_three_updates_of_a2c_equal_upstreams(folder, name):
    assert_learns_alike(
        A2C, folder / f"{name}.zip", continuous=name == "a2c-mlp", momentum=0.3
    )  # which upstream does not save


@pytest.mark.parametrize("name", ["gail-discrete", "gail-box"])
def test_an_update_of_gails_policy_critic_and_discriminator_equals_upstreams(folder, name):
    model, recorded = assert_learns_alike(GAIL, folder / f"{name}.zip", continuous=name == "gail-box")
    assert model.expert_dataset.num_transition == STEPS
    found = {"moment": model._trainer.state.buffers["adversary/value/adam/mean"]}
    if name == "gail-box":  # upstream's get_reward takes only one discrete action at a time
        found["rewards"] = model.reward_giver.get_reward(*map(expert(True).get, ("obs", "actions")))
    assert_close(found, {key: recorded[key] for key in found})


@pytest.mark.parametrize("name", ["acer", "acktr"])
def test_files_of_acer_and_acktr_play_through_a2c_and_bring_no_step_size(folder, name):
    model = A2C.load(folder / f"{name}.zip")
    recorded = np.load(folder / f"{name}.npz")
    np.testing.assert_allclose(model.action_probability(recorded["probe"]), recorded["probabilities"], atol=1e-5)
    assert (model.learning_rate, model.lr_schedule, model.n_steps) == (7e-4, "constant", 5)
