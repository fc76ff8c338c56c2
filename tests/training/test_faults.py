"""Bad numbers and bad steps, in one process. tests/parallel has them on several ranks."""

import numpy as np
import pytest

from stable_baselines_lstm import NonFiniteError, logger
from stable_baselines_lstm.common.callbacks import BaseCallback
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.support.marks import thorough
from tests.training.tiny import (
    ALGORITHMS,
    BATCH,
    HORIZON,
    REWARDED,
    At,
    fingerprint,
    nan_observation,
    spoil,
    tiny,
    walks,
)

pytestmark = pytest.mark.quick


class Openings(BaseCallback):
    def _on_rollout_start(self):
        self.latest = fingerprint(self.model)


def assert_fails_cleanly(model, message, folder):
    openings = Openings()
    with pytest.raises(NonFiniteError, match=f"^{message}; no weights were changed$"), np.errstate(all="ignore"):
        model.learn(3 * BATCH, openings, checkpoint_dir=folder)
    assert fingerprint(model) == openings.latest
    model.save(folder / "model.zip")
    for path in [folder / "model.zip", *folder.glob("checkpoint-*")]:
        assert all(np.isfinite(array).all() for array in type(model).load(path).get_parameters().values())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize], ids=["plain", "normalized"])
@pytest.mark.parametrize("value", [np.nan, thorough(np.inf), -np.inf])
@pytest.mark.parametrize(("source", "index"), [("observation", 0), ("reward", 1)])
def test_an_environments_bad_number_is_named(tmp_path, algorithm, wrap, value, source, index):
    model = tiny(algorithm, wrap(walks({HORIZON + 3: spoil(index, value)})))
    assert_fails_cleanly(model, rf"{source} is {value} at step 38 \(rank 0, environment 1\)", tmp_path)


def test_so_is_one_in_the_last_observation_of_an_episode_that_was_cut_short(tmp_path):
    def mishap(result):
        nan_observation(result)
        result[3] = True

    model = tiny(env=walks({HORIZON: mishap}))
    assert_fails_cleanly(model, r"observation is nan at step 32 \(rank 0, environment 1\)", tmp_path)


@pytest.mark.parametrize("algorithm", REWARDED)
def test_finite_rewards_that_overflow_in_the_update_are_named(tmp_path, algorithm):
    model = tiny(algorithm, walks(dict.fromkeys([HORIZON + 2, HORIZON + 3], spoil(1, 3e38))))
    where = r"in the update at step 64 \(rank 0, environment 1\), whose reward reached a size of 3e\+38"
    assert_fails_cleanly(model, rf"(loss|gradient) is \S+ {where}", tmp_path)


def test_an_updates_last_step_cannot_poison_the_weights_unseen(tmp_path):
    model = tiny(optim_stepsize=1e45, optim_epochs=1, timesteps_per_actorbatch=HORIZON // 2)
    assert_fails_cleanly(model, r"a weight is \S+ in the update at step 16 \(rank 0\)", tmp_path)


def test_a_script_can_catch_the_error_and_learn_on():
    model = tiny("PPO2", walks({HORIZON + 3: nan_observation}))
    with pytest.raises(NonFiniteError):
        model.learn(3 * BATCH)
    assert model.learn(BATCH, reset_num_timesteps=False).num_timesteps == 2 * BATCH


def test_once_the_environment_is_mended_the_run_goes_on_as_if_unbroken(tmp_path):
    with pytest.raises(NonFiniteError):
        tiny(env=walks({HORIZON + 3: nan_observation})).learn(3 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(tiny().learn(3 * BATCH, checkpoint_dir=tmp_path)) == fingerprint(tiny().learn(3 * BATCH))


def test_one_process_stops_on_the_very_step():
    assert tiny().learn(9 * BATCH, At(BATCH + 4, lambda _: False)).num_timesteps == BATCH + 4


def nothing_to_gain():
    """Rewards and values are all zero, and so are the advantages."""
    model = tiny("TRPO", walks(dict.fromkeys(range(99), spoil(1, 0.0))), verbose=1)
    model.env.envs[0].mishaps = model.env.envs[1].mishaps
    model.load_parameters({name: 0 * array for name, array in model.get_parameters().items() if "/vf/" in name}, False)
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (nothing_to_gain, "the gradient is zero"),
        (lambda: tiny("TRPO", cg_damping=1e60, verbose=1), "the curvature is"),
        (lambda: tiny("TRPO", max_kl=1e80, verbose=1), "the line search found no better policy"),
    ],
    ids=["gradient", "curvature", "line search"],
)
def test_a_bad_trpo_step_is_skipped_and_logged(tmp_path, make, reason):
    model = make()
    before = model.get_parameters()
    with logger.ScopedConfigure(tmp_path, ["log", "csv"]), np.errstate(all="ignore"):
        model.learn(BATCH)
    assert f"The policy step was skipped: {reason}" in (tmp_path / "log.txt").read_text()
    assert logger.read_csv(tmp_path / "progress.csv")["step_skipped"].tolist() == [1]
    for name in ("model/lstm1/wx:0", "model/pi/w:0"):
        np.testing.assert_array_equal(model.get_parameters()[name], before[name])
