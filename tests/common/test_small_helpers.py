"""What the side-by-side run with upstream does not cover of the small modules."""

import argparse
import random
import subprocess
import sys

import numpy as np
import pytest

from stable_baselines_lstm.common import identity_env, math_util, misc_util, schedules
from stable_baselines_lstm.common.mpi_adam import MpiAdam
from stable_baselines_lstm.common.running_mean_std import RunningMeanStd
from stable_baselines_lstm.common.tile_images import tile_images


def test_seeding_does_not_import_tensorflow():
    code = (
        "import sys, stable_baselines_lstm.common.cmd_util as module\n"
        "module.set_global_seeds(0); assert 'tensorflow' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_seeding_repeats_all_three_generators():
    import tensorflow as tf

    def draw(seed):
        misc_util.set_global_seeds(seed)
        return np.array([random.random(), np.random.rand(), tf.random.uniform(())])

    assert (draw(np.int64(1)) == draw(1)).all()
    assert (draw(1) != draw(2)).all()


def test_adam_moves_tensorflows_variables_and_arrays_alike():
    import tensorflow as tf

    variables = [tf.Variable([[1.0, 2.0]]), tf.Variable(3.0, dtype=tf.float64), np.array([4.0])]
    MpiAdam(variables).update([5, -5, 1, -1], 0.5)
    assert math_util.flatten_arrays(variables) == pytest.approx([0.5, 2.5, 2.5, 4.5], rel=1e-5)


def test_adam_is_not_poisoned_by_a_bad_gradient():
    optimizer = MpiAdam([np.ones(2)])
    with pytest.raises(ValueError, match="not finite"):
        optimizer.update([np.nan, 0], 0.1)
    assert (optimizer.step, optimizer.getflat().tolist(), optimizer.exp_avg.tolist()) == (0, [1, 1], [0, 0])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: MpiAdam([[1.0]]), "tf.Variables"),
        (lambda: MpiAdam([np.ones(2)], sess=object()), "no sessions"),
        (lambda: MpiAdam([np.ones(2)]).update([1], 0.1), r"expected one vector, \(2,\)"),
        (lambda: misc_util.zipsame([1], [1, 2]), r"\[1, 2\]"),
        (lambda: math_util.explained_variance(np.ones((3, 1)), np.ones(3)), "one shape"),
        (lambda: tile_images(np.ones((2, 2, 3))), "height, width"),
        (lambda: schedules.get_schedule_fn("linear"), "number or a function"),
        (lambda: schedules.Scheduler(1, 1, "cosine"), "choose from"),
        (lambda: schedules.PiecewiseSchedule([(1, 0), (0, 0)]), "increasing"),
        (lambda: schedules.PiecewiseSchedule([(0, 0), (1, 0)]).value(1), "outside_value"),
        (lambda: identity_env.IdentityEnv(2, identity_env.IdentityEnv().action_space), "one of them"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()


def test_a_number_becomes_a_constant_schedule():
    assert schedules.get_schedule_fn(np.float32(0.5))(0.1) == schedules.ConstantSchedule(0.5).value(9) == 0.5
    assert schedules.get_schedule_fn(abs) is abs


@pytest.mark.parametrize(("words", "expected"), [([], True), (["--no-fast-run"], False), (["--fast-run"], True)])
def test_a_boolean_flag_has_both_spellings(words, expected):
    misc_util.boolean_flag(parser := argparse.ArgumentParser(), "fast-run", default=True)
    assert parser.parse_args(words).fast_run is expected


def test_lists_and_arrays_flatten():
    assert misc_util.flatten_lists(misc_util.zipsame([1, 2], [3, 4])) == [1, 3, 2, 4]
    arrays = [np.arange(6).reshape(2, 3), np.array(7), np.array([8])]
    np.testing.assert_equal(math_util.unflatten_vector(math_util.flatten_arrays(arrays), [(2, 3), (), (1,)]), arrays)


@pytest.mark.filterwarnings("error")
def test_edge_cases_of_the_maths():
    true = np.array([[0, 0, 1], [2, 2, 1]])
    assert math_util.explained_variance_2d([[0, 1, 0], [2, 1, 5]], true).tolist() == [1, 0, 0]
    assert np.isnan(math_util.explained_variance([0, 1], [1, 1])) and np.isnan(math_util.safe_mean([]))
    assert math_util.discount_with_boundaries([1, 1, 1], [1, 0, 1], 0.5).tolist() == [1.5, 1, 1]


def test_running_statistics_equal_those_of_all_rows():
    rows = np.random.default_rng(0).normal(3, 2, (30, 2))
    running = RunningMeanStd(0, (2,))
    running.update(rows[:7])
    running.update_from_moments(rows[7:].mean(axis=0), rows[7:].var(axis=0), 23)
    np.testing.assert_allclose([running.mean, running.var], [rows.mean(axis=0), rows.var(axis=0)])


@pytest.mark.parametrize(
    "kind", ["IdentityEnv", "IdentityEnvBox", "IdentityEnvMultiBinary", "IdentityEnvMultiDiscrete"]
)
def test_an_identity_task_pays_for_the_observation_alone(kind):
    env = getattr(identity_env, kind)(ep_length=2)
    observation, *first = env.step(env.reset())
    assert (first, env.step(observation + 1)[1:]) == ([1, False, {}], (0, True, {}))
