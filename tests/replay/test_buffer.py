"""What goes into the buffer, and what comes out."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DQN, NonFiniteError
from stable_baselines_lstm._engine.replay.priorities import Priorities
from stable_baselines_lstm.common.buffers import PrioritizedReplayBuffer, ReplayBuffer
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecNormalize
from tests.learning.support import Noise
from tests.replay.support import Counting, collecting, everything, length_of
from tests.training.tiny import BATCH, HORIZON, nan_observation, tiny, walks

ENVIRONMENTS = {
    "list": lambda: [Counting(0), Counting(1), Counting(2)],
    "next-step autoreset": lambda: gymnasium.vector.SyncVectorEnv([lambda: Counting(0), lambda: Counting(1)]),
}


@pytest.mark.parametrize("kind", ENVIRONMENTS)
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("buffer_size", [100, 10_000], ids=["wrapped", "roomy"])
def test_a_return_ends_with_its_episode_and_a_time_limit_bootstraps_from_the_last_observation(
    kind, n_step, buffer_size
):
    model = collecting(env=ENVIRONMENTS[kind](), n_step=n_step, gamma=0.5, buffer_size=buffer_size)
    data = everything(model.learn(200).learn(100))  # the second call abandons the episodes under way
    seen = data.observations["observation"][0]
    later = data.window.observations["observation"][0]
    bootstrap_offset = data.columns["bootstrap_offset"][0]
    episode = seen[:, 1]
    time = seen[:, 2]
    np.testing.assert_array_equal(later, seen + np.outer(bootstrap_offset, [0, 0, 1]))
    is_short = bootstrap_offset < np.minimum(n_step, length_of(episode) - time)
    assert bootstrap_offset.min() == 1 and is_short.sum() <= 2 * 3 * (n_step - 1)  # only where a call of learn ended
    returns = [sum(0.5**k * (t + k + 1) for k in range(steps)) for t, steps in zip(time, bootstrap_offset, strict=True)]
    np.testing.assert_allclose(data.returns.ravel(), returns)
    has_ended = (later[:, 2] == length_of(episode)) & (episode % 2 == 0)
    np.testing.assert_allclose(data.columns["discounts"][0], 0.5**bootstrap_offset * ~has_ended)


def test_each_observation_is_stored_once():
    model = collecting().learn(300)
    stored = model._trainer.replay.columns["observation"][model._trainer.replay.indices()]
    assert len(np.unique(stored, axis=0)) == len(stored)
    assert len(model.replay_buffer) == 300


def test_a_sequence_is_one_environments_steps_and_opens_with_the_memory_that_acted():
    model = collecting("MlpLstmPolicy", sequence_length=6, burn_in=2, normalize_observations=False).learn(300)
    data = everything(model)
    bound = model._trainer.bound
    seen = data.observations["observation"]
    assert (seen[..., 0] == seen[0, :, 0]).all()
    np.testing.assert_array_equal(data.starts, seen[..., 2] == 0)
    is_stale = (seen[0, :, 2] > 0) & (seen[:2, :, 1] == seen[0, :, 1])
    assert not data.valid[:2][is_stale].any() and not data.valid[seen[..., 2] == length_of(seen[..., 1])].any()
    stored = {tuple(x): state for x, state in zip(seen[0].tolist(), data.state, strict=True)}
    decision = next(bound.retrace(data.observations, data.starts, data.actions, None, data.state.astype(np.float32)))
    pairs = [
        (stored[key], x) for key, x in zip(map(tuple, seen[1].tolist()), decision.state, strict=True) if key in stored
    ]
    assert len(pairs) > 150
    np.testing.assert_allclose(*zip(*pairs, strict=True), atol=2e-3)


def test_under_vec_normalize_the_buffer_is_raw_and_what_is_drawn_has_todays_statistics():
    env = VecNormalize(DummyVecEnv([Counting]), clip_obs=1e6)
    model = collecting(env=env).learn(200)
    seen, _, rewards, later, _ = model.replay_buffer.sample(500)
    np.testing.assert_allclose(later - seen, np.broadcast_to([0, 0, 1], seen.shape), atol=1e-3)
    np.testing.assert_allclose(rewards, later[:, 2], atol=1e-3)
    data = everything(model)
    raw, _, paid, _, _ = zip(*model.replay_buffer.storage, strict=True)
    np.testing.assert_allclose(data.observations["observation"][0], env.normalize_obs(np.array(raw)), atol=1e-4)
    np.testing.assert_allclose(data.returns.ravel(), env.normalize_reward(np.array(paid)), rtol=1e-5)


def test_a_step_that_is_not_finite_never_enters():
    def at_a_true_end(result):
        nan_observation(result)
        result[2] = True

    model = tiny("SAC", walks({3: at_a_true_end, HORIZON + 3: nan_observation}))
    with pytest.raises(NonFiniteError):
        model.learn(3 * BATCH)
    with pytest.raises(ValueError, match="rewards holds inf"):
        model.replay_buffer.add([0, 0], [0], np.inf, [0, 0], False)
    assert len(model.replay_buffer) == BATCH
    assert all(np.isfinite(column).all() for column in model._trainer.replay.columns.values())


def test_a_million_atari_frames_take_under_8_gb_and_a_buffer_beyond_the_machine_is_refused():
    env = Noise(spaces.Box(0, 255, (84, 84, 1), np.uint8))
    model = collecting("CnnLstmPolicy", env, buffer_size=100, policy_kwargs={"cnn_extractor": "small"})
    model.replay_buffer.add(env.reset()[0], 0, 0.0, env.reset()[0], False)
    assert 7056 < sum(column[0].nbytes for column in model._trainer.replay.columns.values()) < 7400
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"1,000,000,000 steps of 7,07\d bytes needs .* lower buffer_size"):
        DQN("CnnPolicy", env, buffer_size=10**9)
    assert tracemalloc.get_traced_memory()[1] < 2**27
    tracemalloc.stop()


def test_another_size_or_number_of_environments_keeps_the_newest_steps():
    model = collecting().learn(300)
    before = [x[0].tolist() for x in model.replay_buffer.storage]
    model.buffer_size = 150
    kept = [x[0].tolist() for x in model.replay_buffer.storage]
    assert 100 < len(kept) < 150 and kept == before[-len(kept) :]
    model.set_env(Counting(7))
    seen, _, _, later, _ = model.learn(20).replay_buffer.sample(1000)
    assert set(seen[:, 0]) == {0, 1, 2, 7} and (later - seen == [0, 0, 1]).all()


@pytest.mark.parametrize("capacity", [5, 16, 17, 5000])
def test_priorities_are_drawn_in_proportion_and_weights_undo_that(capacity):
    tree = Priorities(capacity)
    indices = np.array([0, 2, capacity - 2, capacity - 1])
    tree.set(indices, np.array([1.0, 0.0, 3.0, 4.0]))
    drawn, weights = tree.draw(np.append((np.arange(800) + 0.5) / 800, [0.0, 1.0]), beta=1.0)
    assert [np.sum(drawn == index) for index in indices] == [101, 0, 300, 401]
    np.testing.assert_allclose([weights[drawn == index][0] for index in indices[[0, 2, 3]]], [1, 1 / 3, 1 / 4])


def test_upstreams_buffers_work_on_their_own():
    plain = ReplayBuffer(4)
    prioritized = PrioritizedReplayBuffer(4, alpha=0.5)
    with pytest.raises(ValueError, match="empty"):
        plain.sample(1)
    for buffer in (plain, prioritized):
        buffer.extend(np.arange(6)[:, None], np.arange(6), np.ones(6), np.arange(6)[:, None] + 10, np.arange(6) == 5)
        assert len(buffer) == 4 and buffer.is_full() and buffer.can_sample(4) and not buffer.can_sample(5)
    np.random.seed(0)
    seen, actions, _, later, dones = plain.sample(100)
    assert set(actions) == {2, 3, 4, 5} and (later == seen + 10).all() and (dones == (actions == 5)).all()
    _, actions, *_, indices = prioritized.sample(100, beta=1)
    prioritized.update_priorities(indices, np.where(actions == 3, 81, 1))
    _, actions, *_, weights, _ = prioritized.sample(4000, beta=1)
    assert np.mean(actions == 3) == pytest.approx(0.75, abs=0.03) and weights[actions == 3][0] == pytest.approx(1 / 9)
