import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stable_baselines_lstm._engine.rollout.advantages import discounted_so_far, value_targets
from stable_baselines_lstm._engine.rollout.streams import Streams
from stable_baselines_lstm.trpo_mpi.utils import add_vtarg_and_adv, flatten_lists
from tests.rollout.support import segment_of

pytestmark = pytest.mark.quick

REWARDS = [1, 2, 3, 4]
VALUES = [4, 2, 6, 2, 8]


def advantages(segment, gamma=0.5, lam=0.5):
    return (value_targets(segment, Streams(None, gamma), lam) - segment.values[:-1]).ravel()


# With γ = 1/2 the errors r + γ·V' - V are -2, 3, -2 and 6, and each advantage adds a quarter of the next.
# An end after step 1 makes its error 2 - 2; a time limit whose last value is 10 makes it 2 + 5 - 2.
WORKED = [
    ({}, [-1.28125, 2.875, -0.5, 6]),
    ({"terminated": [1]}, [-2, 0, -0.5, 6]),
    ({"truncated": {1: 10}}, [-0.75, 5, -0.5, 6]),
    ({"terminated": [3]}, [-1.34375, 2.625, -1.5, 2]),
    ({"truncated": {3: 12}}, [-1.25, 3, 0, 8]),
]


@pytest.mark.parametrize(("ends", "expected"), WORKED)
def test_gae_equals_the_worked_example(ends, expected):
    assert advantages(segment_of(REWARDS, VALUES, **ends)) == pytest.approx(expected)


@pytest.mark.parametrize(("ends", "expected"), WORKED)
def test_add_vtarg_and_adv_equals_the_worked_example(ends, expected):
    segment = segment_of(REWARDS, VALUES, **ends)
    seg = {"rewards": REWARDS, "vpred": VALUES[:-1], "episode_starts": segment.starts[:-1, 0]}
    seg["nextvpred"] = 0 if segment.starts[-1, 0] else VALUES[-1]
    if "truncated" in ends:
        seg |= {"truncated": segment.truncated[:, 0], "final_vpred": segment.final_values.ravel()}
    add_vtarg_and_adv(seg, 0.5, 0.5)
    assert seg["adv"] == pytest.approx(expected)
    assert seg["tdlamret"] == pytest.approx(np.add(expected, VALUES[:-1]))
    assert seg["adv"].dtype == seg["tdlamret"].dtype == np.float32


def test_flatten_lists_joins_the_lists_of_all_ranks():
    assert flatten_lists([[1, 2], [], [3]]) == [1, 2, 3]


def test_the_dummy_step_of_next_step_autoreset_changes_no_advantage():
    with_dummy = segment_of([1, 2, 0, 3, 4], [4, 2, 99, 6, 2, 8], terminated=[1], idle=[2])
    assert np.delete(advantages(with_dummy), 2) == pytest.approx(advantages(segment_of(REWARDS, VALUES, [1])))


def test_the_return_so_far_goes_on_across_rollouts_and_restarts_with_an_episode():
    found = discounted_so_far(segment_of(REWARDS, VALUES, terminated=[1]), Streams(None, 0.5), np.array([[8.0]]))
    assert found.ravel() == pytest.approx([5, 4.5, 3, 5.5])


@st.composite
def rollouts(draw):
    kinds = np.array(draw(st.lists(st.sampled_from("...tl"), min_size=1, max_size=70)))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    limits = {int(step): rng.normal() for step in np.flatnonzero(kinds == "l")}
    rewards = rng.normal(size=len(kinds))
    values = rng.normal(size=len(kinds) + 1)
    return {"rewards": rewards, "values": values, "terminated": np.flatnonzero(kinds == "t"), "truncated": limits}


@settings(deadline=None, max_examples=50, database=None)
@given(rollouts(), st.floats(0, 1), st.floats(0, 1))
def test_gae_equals_its_recursion(rollout, gamma, lam):
    rewards, values, terminated, limits = rollout.values()
    expected = []
    running = 0.0
    for t in reversed(range(len(rewards))):
        following = 0 if t in terminated else limits.get(t, values[t + 1])
        running *= 0 if t in terminated or t in limits else gamma * lam
        running += rewards[t] + gamma * following - values[t]
        expected.insert(0, running)
    assert advantages(segment_of(**rollout), gamma, lam) == pytest.approx(expected, abs=1e-4)


@settings(deadline=None, max_examples=50, database=None)
@given(rollouts())
def test_no_advantage_depends_on_a_later_episode(rollout):
    segment = segment_of(**rollout)
    before = advantages(segment, 0.9, 0.9)
    for start in np.flatnonzero(segment.starts[:, 0])[::-1]:
        segment.rewards[start:] += 100
        segment.values[start:] -= 100
        assert advantages(segment, 0.9, 0.9)[:start].tolist() == before[:start].tolist()
