"""A2C, ACER, ACKTR and GAIL take the steps of the real Stable Baselines, from its files and on the same rollouts."""

import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import A2C, ACER, ACKTR, GAIL
from stable_baselines_lstm._engine.network.transform import InputTransform
from stable_baselines_lstm._engine.replay.buffer import ReplayStorage
from stable_baselines_lstm.acer.acer_simple import _ACER
from tests.learning.support import assert_close
from tests.learning.upstream_scripts.replayed import STEPS, expert, film


@pytest.fixture(scope="module")
def folder(upstream_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    script = Path(__file__).with_name("upstream_scripts") / "updates.py"
    result = subprocess.run([upstream_python, script, folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


def assert_learns_alike(algorithm, path, continuous, unused=(), **settings):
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
    assert min(np.abs(after[name] - x).max() for name, x in before.items() if not name.startswith(unused)) > 1e-4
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


@pytest.mark.parametrize("name", ["acer-mlp", "acer-lstm"])
def test_acers_update_and_three_replays_equal_upstreams(folder, name, monkeypatch):
    monkeypatch.setattr(_ACER, "count_replays", lambda *_: 3)
    monkeypatch.setattr(ReplayStorage, "draw", lambda replay, *_: np.flatnonzero(replay.columns["is_step"])[:2])
    unsaved = {"correction_term": 1.0, "delta": 0.1, "alpha": 1.0}
    assert_learns_alike(ACER, folder / f"{name}.zip", continuous=False, unused="model/vf/", **unsaved)


@pytest.fixture
def as_if_new(monkeypatch):
    """Upstream starts a loaded network as it does a new one."""
    monkeypatch.setattr(InputTransform, "has_learned", False)


def test_acktrs_first_updates_equal_upstreams(folder, as_if_new):
    assert_learns_alike(ACKTR, folder / "acktr-cold.zip", continuous=False)


@pytest.mark.parametrize("name", ["acktr-discrete", "acktr-box"])
def test_so_do_three_of_its_natural_gradient_steps(folder, name, as_if_new):
    def learning_rate(remaining):
        return 0.25 * (remaining < 3.5 / 14)

    assert_learns_alike(ACKTR, folder / f"{name}.zip", continuous=name == "acktr-box", learning_rate=learning_rate)


@pytest.mark.parametrize(("algorithm", "name"), [(ACER, "acer-lstm"), (ACKTR, "acktr-cold")])
def test_their_files_play_through_a2c_too_and_bring_no_learning_rate(folder, algorithm, name):
    own, other = (kind.load(folder / f"{name}.zip") for kind in (algorithm, A2C))
    np.testing.assert_equal(own.action_probability(np.eye(2, 3)), other.action_probability(np.eye(2, 3)))
    assert (other.learning_rate, other.n_steps) == (7e-4, 5)
