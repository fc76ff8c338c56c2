import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine.storage.archive import write_archive
from stable_baselines_lstm._engine.storage.errors import UnreadableFileError
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.identity_env import IdentityEnv
from stable_baselines_lstm.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecNormalize,
    sync_envs_normalization,
    unwrap_vec_normalize,
)
from tests.common.vec_toys import Counter, Nested, Script

REFERENCE = Path(__file__).parents[1] / "data" / "reference"


def played(env=Nested, steps=8, **options):
    venv = VecNormalize(DummyVecEnv([env] * 2), **options)
    venv.seed(0)
    venv.reset()
    for _ in range(steps):
        venv.step([0, 0])
    return venv


def test_the_last_observation_is_standardised_like_the_others():
    venv = played(Counter, steps=2)
    final = venv.step([0, 0])[3][0]["terminal_observation"]
    seen = np.array([[1, 1], [2, 1], [0, 2]])
    np.testing.assert_allclose(final, ([3, 1] - seen.mean(axis=0)) / seen.std(axis=0), rtol=1e-3)


def test_the_boxes_of_a_nested_observation_are_standardised_as_the_transform_says():
    venv = played(steps=200, clip_obs=1.5)
    observations = venv.step([0, 0])[0]
    raw = venv.get_original_obs()
    transform = venv.normalization().observations
    assert set(transform) == {"observation/arm/0", "observation/eye"}
    np.testing.assert_array_equal(observations["arm"][1], raw["arm"][1], strict=True)
    np.testing.assert_allclose(transform["observation/arm/0"].mean, 15, atol=0.7)
    eye = transform["observation/eye"]
    np.testing.assert_allclose(eye.std, 256 / 12**0.5, rtol=0.15)
    np.testing.assert_array_equal(observations["eye"], np.clip((raw["eye"] - eye.mean) / eye.std, -1.5, 1.5))
    assert venv.observation_space["eye"] == spaces.Box(-1.5, 1.5, (2, 2, 1))
    assert venv.observation_space["arm"] == Nested().observation_space["arm"]


def test_images_stay_bytes_when_only_rewards_are_scaled():
    venv = played(norm_obs=False)
    assert venv.reset()["eye"].dtype == venv.observation_space["eye"].dtype == np.uint8
    assert not venv.normalization().observations


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_number_passes_through_and_leaves_no_trace(bad):
    venv = VecNormalize(DummyVecEnv([lambda: Script([(bad, bad), (5, 1)]), lambda: Script([(1, 1), (3, 1)])]))
    venv.reset()
    observations, rewards, _, _ = venv.step([0, 0])
    np.testing.assert_equal([observations[0, 0], rewards[0]], [bad, bad])
    observations, rewards, _, _ = venv.step([0, 0])
    assert np.isfinite(observations).all() and np.isfinite(rewards).all()
    assert (venv.obs_rms.mean[0], venv.obs_rms.count) == pytest.approx((3, 3), rel=1e-3)
    assert venv.ret_rms.count == pytest.approx(5, rel=1e-3)


def test_a_number_whose_square_overflows_does_not_reach_the_statistics():
    venv = VecNormalize(DummyVecEnv([lambda: Script([(1e200, 0)])]))
    assert venv.step([0])[0].tolist() == [[10]]
    assert venv.obs_rms.var.tolist() == [1]


def test_statistics_roll_back():
    venv = played()
    opening = venv.statistics_state()
    kept = copy.deepcopy(opening)
    venv.step([0, 0])
    assert venv.ret_rms.count > kept["ret_rms"]["count"]
    venv.load_statistics_state(opening)
    np.testing.assert_equal(venv.statistics_state(), kept)


def through_file(venv, other, folder):
    venv.save(folder / "saved")
    return VecNormalize.load(folder / "saved", other)


def through_file_object(venv, other, folder):
    venv.save(file := io.BytesIO())
    return VecNormalize.load(file, other)


def through_pickle(venv, other, folder):
    loaded = pickle.loads(pickle.dumps(venv))
    loaded.set_venv(other)
    return loaded


def through_averages(venv, other, folder):
    venv.save_running_average(folder)
    loaded = VecNormalize(other, clip_obs=venv.clip_obs, gamma=venv.gamma)
    loaded.load_running_average(folder)
    return loaded


@pytest.mark.parametrize("carry", [through_file, through_file_object, through_pickle, through_averages])
@pytest.mark.parametrize("env", [Nested, Counter, IdentityEnv])
def test_statistics_and_settings_carry_over_to_another_number_of_environments(carry, env, tmp_path):
    venv = played(env, clip_obs=np.inf, gamma=0.5)
    loaded = carry(venv, DummyVecEnv([env]), tmp_path)
    np.testing.assert_equal(loaded.statistics_state(), venv.statistics_state())
    assert (loaded.clip_obs, loaded.gamma) == (np.inf, 0.5)
    loaded.reset()
    assert loaded.step([0])[1].shape == (1,)


@pytest.mark.parametrize("carry", [through_file, through_pickle, through_averages])
def test_statistics_of_another_shape_are_refused(carry, tmp_path):
    with pytest.raises(ValueError, match=r"\(2,\).*needs.*\(4,\)"):
        carry(played(Counter), VecFrameStack(DummyVecEnv([Counter]), 2), tmp_path)


def test_load_reads_a_pickle_as_scripts_for_upstream_write_it():
    venv = played(Counter)
    loaded = VecNormalize.load(io.BytesIO(pickle.dumps(venv)), DummyVecEnv([Counter]))
    np.testing.assert_equal(loaded.statistics_state(), venv.statistics_state())


def test_upstreams_reference_file_loads():
    venv = VecNormalize.load(REFERENCE / "vec_normalize.pkl", make_vec_env("CartPole-v1"))
    assert venv.obs_rms.count > 1 and venv.reset().shape == (1, 4)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("r,l,t"),
        lambda path: path.write_bytes((REFERENCE / "ppo1_cartpole.pkl").read_bytes()),
        lambda path: write_archive(path, "model", {}),
        lambda path: write_archive(path, "vec_normalize", {"statistics": {}}),
        lambda path: write_archive(path, "vec_normalize", {"statistics": {"ret_rms": {"mean": "0"}}}),
    ],
)
def test_a_foreign_file_is_named(write, tmp_path):
    write(tmp_path / "other")
    with pytest.raises(UnreadableFileError, match="other"):
        VecNormalize.load(tmp_path / "other", DummyVecEnv([Counter]))


def test_syncing_copies_statistics_whatever_the_other_wrappers():
    training = played(Counter)
    evaluation = VecNormalize(DummyVecEnv([Counter]), training=False)
    assert unwrap_vec_normalize(VecFrameStack(training, 2)) is training
    assert unwrap_vec_normalize(Counter()) is None
    sync_envs_normalization(VecFrameStack(training, 2), evaluation)
    before = training.statistics_state()
    training.step([0, 0])
    np.testing.assert_equal(evaluation.statistics_state(), before)
    with pytest.raises(ValueError, match="eval_env lacks"):
        sync_envs_normalization(training, DummyVecEnv([Counter]))
