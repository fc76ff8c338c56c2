import math

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine import numpy_ops as ops
from stable_baselines_lstm._engine.network.actions import distribution_for

pytestmark = pytest.mark.quick

LOG2 = math.log(2)


def test_a_categorical_equals_the_worked_example():
    distribution = distribution_for(spaces.Discrete(3))
    head = np.log([[2.0, 1, 1]])
    other = np.log([[1.0, 1, 2]])
    assert distribution.log_probability(ops, head, np.array([[1]])) == pytest.approx([-2 * LOG2])
    assert distribution.entropy(ops, head) == pytest.approx([1.5 * LOG2])
    assert distribution.kl(ops, head, other) == pytest.approx([LOG2 / 2 - LOG2 / 4])


def test_a_gaussian_equals_the_worked_example():
    """N(1, 2²), and its KL to N(0, 1)."""
    distribution = distribution_for(spaces.Box(-1, 1, (1,)))
    head = np.array([[1.0, LOG2]])
    density = math.exp(-0.5) / (2 * math.sqrt(2 * math.pi))
    assert distribution.log_probability(ops, head, np.array([[3.0]])) == pytest.approx([math.log(density)])
    assert distribution.entropy(ops, head) == pytest.approx([0.5 * math.log(2 * math.pi * math.e * 4)])
    assert distribution.kl(ops, head, np.zeros((1, 2))) == pytest.approx([(4 + 1 - 1) / 2 - LOG2])


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.MultiDiscrete([3, 3]), spaces.Box(-1, 1, (2,))])
def test_samples_agree_with_the_entropy_and_the_kl(space):
    distribution = distribution_for(space)
    rng = np.random.default_rng(0)
    samples = 40_000
    head, other = np.repeat(0.5 * rng.normal(size=(2, 1, distribution.head_size)), samples, axis=1)
    actions = distribution.choose(ops, head, distribution.noise(rng, (samples,)))
    own, others = (distribution.log_probability(ops, one, actions) for one in (head, other))
    for draws, exact in ((-own, distribution.entropy(ops, head)), (own - others, distribution.kl(ops, head, other))):
        assert draws.mean() == pytest.approx(exact[0], abs=5 * draws.std() / samples**0.5)
