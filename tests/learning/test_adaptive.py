import numpy as np
import pytest

from stable_baselines_lstm import PPO1, TRPO
from tests.learning import engine
from tests.learning.support import make

# The log's key, its full value, and the power of the earned share in it.
STEP_SIZES = {PPO1: ("stepsize", 1e-3, 0.5), TRPO: ("kl_bound", 0.01, 1)}
both = pytest.mark.parametrize("algorithm", STEP_SIZES)


def shares(model, scales):
    """Of updates on one rollout, whose advantages are multiplied by each of `scales` in turn."""
    key, full, power = STEP_SIZES[type(model)]
    data = engine.rollouts(model)[0]
    rows = [engine.update(model, data._replace(advantages=data.advantages * np.float32(scale))) for scale in scales]
    return [(row[key] / full) ** (1 / power) for row in rows]


@both
def test_a_step_follows_the_advantages_variance_relative_to_its_mean_so_far(algorithm):
    # Variances of 4, 1, 1 and 16 have the running means 4, 2.5, 2 and 5.5.
    assert shares(make("lstm", algorithm), [2, 1, 1, 4]) == pytest.approx([1, 0.4, 0.5, 1], rel=1e-5)


@both
def test_it_can_be_turned_off_and_is_off_without_memory(algorithm):
    option = {PPO1: "adaptive_stepsize", TRPO: "adaptive_kl"}[algorithm]
    for model in (make("lstm", algorithm, **{option: False}), make("feed-forward", algorithm)):
        assert shares(model, [2, 1]) == pytest.approx([1, 1])


@both
def test_the_mean_so_far_is_saved(algorithm, tmp_path):
    model = make("lstm", algorithm)
    shares(model, [1000])
    model.save(tmp_path / "model")
    assert shares(algorithm.load(tmp_path / "model", model.env), [1])[0] < 1e-3
