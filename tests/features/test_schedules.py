import math

import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.schedules import PolynomialDecay
from tests.features.support import Bandit, arms, quick, with_logits
from tests.learning import engine
from tests.learning.support import log_of


def test_polynomial_decay_equals_the_worked_example():
    decay = PolynomialDecay(0.5, final=0.1, power=2)
    assert [decay(remaining) for remaining in (1, 0.5, 0, -1)] == pytest.approx([0.5, 0.2, 0.1, 0.1])


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("linear", [1, 0.8, 0.6, 0.4, 0.2]),
        ("double_linear_con", [1, 0.6, 0.2, 0.125, 0.125]),
        ("middle_drop", [1, 0.8, 0.075, 0.075, 0.075]),
        ("double_middle_drop", [1, 0.8, 0.075, 0.075, 0.125]),
    ],
)
def test_a_named_schedule_scales_the_step_size(schedule, factors):
    assert log_of(quick(Bandit(), schedule=schedule), 5 * 64)["stepsize"] / 0.02 == pytest.approx(factors)


def test_decays_set_the_step_size_and_the_entropy_coefficient_also_after_loading(tmp_path):
    model = quick(Bandit(), optim_stepsize=PolynomialDecay(0.05, 0.01), entcoeff=PolynomialDecay(1.7, 0.1, power=2))
    model.save(tmp_path / "model")
    log = log_of(PPO1.load(tmp_path / "model", Bandit()), 4 * 64)
    assert log["stepsize"] == pytest.approx([0.05, 0.04, 0.03, 0.02])
    assert -log["loss_pol_entpen"] / log["loss_ent"] == pytest.approx([1.7, 1.0, 0.5, 0.2])


def test_the_clip_range_follows_its_own_function():
    def clip(remaining):
        return 1e-4 if remaining == 0.5 else 10.0

    assert (log_of(quick(Bandit(), clip_param=clip), 4 * 64)["clipfrac"] > 0).tolist() == [False, False, True, False]


def test_the_log_ratio_is_bounded_before_exp():
    model = quick(Bandit(), optim_epochs=1)
    data = engine.rollouts(with_logits(model, [0, -500, -500]))[0]
    row = engine.update(with_logits(model, [0, 0, 0]), data._replace(actions=np.ones_like(data.actions)))
    assert row["approxkl"] == 20**2 / 2
    assert math.isfinite(row["loss_pol_surr"])
    assert all(np.isfinite(array).all() for array in model.get_parameters().values())


def test_a_policy_becomes_sure_if_its_entropy_bonus_decays_and_not_otherwise():
    def sureness(entcoeff):
        return arms(quick(Bandit(), entcoeff=entcoeff, schedule="constant").learn(5000))[0]

    assert sureness(PolynomialDecay(2.0, 1e-5, power=3)) > 0.9
    assert sureness(2.0) < 0.65


@pytest.mark.parametrize("name", ["optim_stepsize", "clip_param", "entcoeff"])
def test_a_schedule_that_gives_no_number_is_named(name):
    with pytest.raises(ValueError, match=name):
        quick(Bandit(), **{name: lambda _: math.nan})
