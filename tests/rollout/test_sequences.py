from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.rollout.sequences import cut
from tests.learning import engine
from tests.learning.support import Noise, make
from tests.rollout.support import segment_of


@settings(deadline=None, max_examples=100, database=None)
@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 45), st.integers(0, 2**16))
def test_cutting_loses_no_step_and_keeps_each_sequence_in_order(steps, environments, length, seed):
    rng = np.random.default_rng(seed)
    numbers = np.arange(steps * environments).reshape(steps, environments)
    starts, valid = rng.random((2, steps + 1, environments)) < 0.5
    segment = replace(
        segment_of([0], [0, 0]),
        observations={"x": numbers[..., None]},
        actions=numbers[..., None],
        heads=numbers[..., None] / 1,
        starts=starts,
        valid=valid[:-1],
        states=numbers[::length, :, None] / 1,
    )
    data = cut(segment, length, advantages=numbers / 1)
    found = data.observations["x"][..., 0]
    present = data.present
    assert sorted(found[present]) == list(range(steps * environments))
    for field in (data.actions[..., 0], data.heads[..., 0], data.advantages):
        assert (field[present] == found[present]).all()
    assert (data.starts[present] == starts.ravel()[found[present]]).all()
    assert (data.valid == present & valid.ravel()[found]).all()
    assert (np.diff(found, axis=0)[present[1:]] == environments).all()
    assert (data.state[:, 0] == found[0]).all()
    assert present[:, :-environments].all()


@settings(deadline=None, max_examples=25, database=None)
@given(st.integers(1, 20), st.integers(1, 3), st.integers(1, 9), st.sampled_from(["layer norm", "masks"]))
def test_each_sequence_replays_from_its_stored_state(steps, environments, length, case):
    model = make(case, timesteps_per_actorbatch=steps, sequence_length=length, normalize_observations=False)
    model.set_env([Noise(action_space=model.action_space, bonus=True) for _ in range(environments)])
    for data in engine.rollouts(model, 3):
        heads, values = engine.stepwise(model, numpy_ops, model.get_parameters(), data)
        assert data.present.sum() == steps * environments
        assert heads[data.present.ravel()] == pytest.approx(data.heads[data.present], abs=1e-4)
        assert values[data.present.ravel()] == pytest.approx(data.values[data.present], abs=1e-4)


@settings(deadline=None, max_examples=25, database=None)
@given(st.lists(st.booleans(), min_size=1, max_size=5), st.sampled_from(["layer norm", "masks"]))
def test_no_memory_crosses_the_start_of_an_episode(starts, case):
    model = make(case)
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(len(starts), 3))
    state = rng.normal(size=(len(starts), model.initial_state.shape[1]))
    found, fresh = (model.step(observations, one, starts, deterministic=True)[2] for one in (state, 0 * state))
    assert (found == fresh).all(axis=1).tolist() == starts
