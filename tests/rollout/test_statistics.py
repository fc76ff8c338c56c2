"""The running statistics that rollouts feed."""

import numpy as np
import pytest

from tests.learning import engine
from tests.learning.support import make


@pytest.mark.parametrize("rollouts", [1, 3])
def test_observation_statistics_hold_each_step_that_the_memory_reads_once(rollouts):
    model = make("masks")
    seen = np.concatenate([data.observations["observation"][data.present] for data in engine.rollouts(model, rollouts)])
    statistics = model.get_parameters()
    assert statistics["model/obs_rms/count:0"] == len(seen)
    assert statistics["model/obs_rms/mean:0"] == pytest.approx(seen.mean(0), rel=1e-5)
    assert statistics["model/obs_rms/var:0"] == pytest.approx(seen.var(0), rel=1e-5)


def test_the_update_sees_the_same_numbers_whatever_the_rewards_unit():
    def rollouts(unit):
        stream = {"reward": lambda observation, *_: unit * observation[0]}
        model = make("lstm", reward_streams={"scaled": stream})
        return engine.rollouts(model, 2), model.value(np.ones((1, 3)))

    small, small_value = rollouts(1.0)
    large, large_value = rollouts(1000.0)
    for one, other in zip(small, large, strict=True):
        assert other.returns == pytest.approx(one.returns, abs=1e-4)
        assert other.values == pytest.approx(one.values, abs=1e-4)
    assert large_value == pytest.approx(1000 * small_value, rel=1e-4)
