"""The off-policy algorithms load the real Stable Baselines' files, act as it does, and take the step that it takes."""

import inspect
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import stable_baselines_lstm
from stable_baselines_lstm import DDPG, HER, SAC, TD3, UnreadableFileError
from stable_baselines_lstm.common.bit_flipping_env import BitFlippingEnv
from tests.learning import engine
from tests.learning.support import assert_close

UPDATED = ["dqn", "dqn-plain", "sac", "sac-mended", "sac-fixed", "td3", "ddpg", "ddpg-everything"]
PLAYED = ["dqn-cnn", "td3-cnn", "sac-subclass", "ddpg-noises", "her-dqn", "her-sac"]
SIGNATURES = """
import inspect, stable_baselines
for name in ("A2C", "ACER", "ACKTR", "GAIL", "DQN", "SAC", "TD3", "DDPG", "HER"):
    for function in (getattr(stable_baselines, name), getattr(stable_baselines, name).learn):
        found = [x for x in inspect.signature(function).parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD]
        print(name, [(x.name, str(x.default)) for x in found if x.name != "replay_wrapper"])
"""


@pytest.fixture(scope="module")
def folder(upstream_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    script = Path(__file__).with_name("upstream_scripts") / "updates.py"
    result = subprocess.run([upstream_python, script, folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return folder


def loaded(folder, name, **options):
    algorithm = getattr(stable_baselines_lstm, name.partition("-")[0].upper())
    return algorithm.load(folder / f"{name}.zip", **options), np.load(folder / f"{name}.npz")


def test_every_argument_has_upstreams_position_and_default(upstream_python):
    lines = subprocess.run([upstream_python, "-c", SIGNATURES], capture_output=True, text=True).stdout.splitlines()
    assert len(lines) == 18
    for number, line in enumerate(lines):
        kind = getattr(stable_baselines_lstm, line.split()[0])
        theirs = eval(line.partition(" ")[2])
        # Upstream's clip at ±5 throws information away, and our results do not depend on the number of threads.
        changed = {"observation_range": "(-inf, inf)", "n_cpu_tf_sess": "None"}
        theirs = [(name, changed.get(name, default)) for name, default in theirs]
        ours = inspect.signature(kind.learn if number % 2 else kind).parameters.values()
        assert [(x.name, str(x.default)) for x in ours if x.kind is x.POSITIONAL_OR_KEYWORD][: len(theirs)] == theirs


@pytest.mark.filterwarnings("ignore:the file's policy is a subclass")
@pytest.mark.parametrize("name", UPDATED + PLAYED)
def test_a_file_acts_as_it_did(folder, name):
    model, recorded = loaded(folder, name)
    np.testing.assert_allclose(model.predict(recorded["observations"])[0], recorded["predicted"], atol=1e-5)


@pytest.mark.parametrize("name", UPDATED)
def test_one_update_equals_upstreams(folder, name):
    model, recorded = loaded(folder, name, rollout_steps=1)
    model.replay_buffer.extend(*(recorded[f"arr_{index}"] for index in range(5)))
    before = model.get_parameters()
    learner = engine.learner_of(model)
    replay = model._trainer.replay
    learner.rng = mock.Mock(standard_normal=lambda shape, _: recorded["noise"][None])
    with mock.patch.object(replay, "draw", lambda _, count: 2 * np.arange(count)):
        algorithm = engine.algorithm_of(model)
        indices, data = algorithm.sample(learner, model.batch_size)
        algorithm.learn(learner, indices, learner.held(data), np.arange(model.batch_size)[None])
    after = model.get_parameters()
    names = [name for name in before if "_rms/" not in name]
    assert set(names) == {
        name for name in recorded if name.endswith(":0") and not name.startswith(("input/", "deepq/eps"))
    }
    if name == "sac":  # whose value network has a fault, which the other two cases mend
        names = [x for x in names if "/vf/" not in x]
    for key in names:  # a step is about 0.01, and is touchy where the gradient is as small as Adam's ε
        np.testing.assert_allclose(after[key], recorded[key], rtol=0, atol=2e-5, err_msg=key)
    if name == "sac":
        return
    # Adam's first step shows only the gradient's signs.
    (mean,) = [x for key, x in model._trainer.state.buffers.items() if key.endswith("adam/mean")]
    unused_temperature = [0] if name == "sac-fixed" else []
    assert_close({"means": np.sort(mean)}, {"means": np.sort(np.append(recorded["means"], unused_temperature))})


def test_noises_and_hindsight_come_along_and_a_file_trains_on(folder):
    model, _ = loaded(folder, "ddpg-noises")
    assert (model.param_noise.initial_stddev, model.action_noise.sigma, model.action_noise.theta) == (0.2, 0.3, 0.15)
    model, _ = loaded(folder, "her-dqn", env=BitFlippingEnv(4), learning_starts=0)
    assert isinstance(model, HER) and (model.n_sampled_goal, model.goal_selection_strategy) == (3, "final")
    before = model.get_parameters()
    assert all(
        (x != before[name]).any() for name, x in model.learn(64).get_parameters().items() if "target" not in name
    )


def test_a_file_of_another_algorithm_names_the_right_one(folder):
    for kind in (SAC, DDPG, stable_baselines_lstm.PPO1):
        with pytest.raises(UnreadableFileError, match=f"use {TD3.__name__}.load"):
            kind.load(folder / "td3.zip")


def test_statistics_that_a_model_would_ignore_are_refused(folder):
    model, _ = loaded(folder, "ddpg")
    with pytest.raises(ValueError, match="normalize_observations=True"):
        model.load_parameters(folder / "ddpg-everything.zip")
