"""What the buffer, hindsight and the action noise hand to a learner is what happened."""

import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DQN, TD3
from stable_baselines_lstm._engine.replay.buffer import ReplayStorage
from stable_baselines_lstm._engine.storage.errors import UnreadableFileError
from stable_baselines_lstm.common.buffers import ReplayBuffer
from stable_baselines_lstm.common.noise import ActionNoise
from stable_baselines_lstm.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tests.replay.support import Counting, collecting, everything
from tests.replay.test_hindsight import Goals

pytestmark = pytest.mark.filterwarnings("ignore:no update ran")
ALWAYS = {"goal_selection_strategy": "final", "n_sampled_goal": 10**6}


class Tolls(Goals):
    """Its reward needs the step's `info`, and its own number. It cannot be pickled."""

    def __init__(self, number):
        super().__init__(number)
        self.lock = threading.Lock()

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"toll": {"size": np.float32([self.env.time])}, "lock": None if self.env.number else range(1)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 100 * self.env.number + info["toll"]["size"][0]


def assert_tolls_are_paid(model):
    data = everything(model)
    number, _, time = data.observations["observation/observation"][0].T
    np.testing.assert_array_equal(data.returns.ravel(), 100 * number + time + 1)


@pytest.mark.parametrize("kind", [DummyVecEnv, partial(SubprocVecEnv, start_method="forkserver")])
def test_hindsight_asks_the_environment_that_took_the_step_and_gives_it_the_info(kind):
    env = kind([partial(Tolls, number) for number in range(2)])
    assert_tolls_are_paid(collecting(env=env, **ALWAYS).learn(70))
    env.close()


def test_the_infos_are_saved_with_the_buffer(tmp_path):
    collecting(env=[Tolls(0), Tolls(1)], **ALWAYS).learn(70).save_replay_buffer(tmp_path / "buffer.zip")
    model = collecting(env=[Tolls(0), Tolls(1)], **ALWAYS).learn(0)
    model.load_replay_buffer(tmp_path / "buffer.zip")
    assert_tolls_are_paid(model)


def test_with_memory_four_steps_in_five_get_another_goal():
    data = everything(collecting("MlpLstmPolicy", Goals(0), goal_selection_strategy="future").learn(500))
    assert (data.observations["observation/desired_goal"][data.valid][:, 0] != 9).mean() == pytest.approx(0.8, abs=0.04)


class Crashing(Goals):
    compute_terminated = None


class Succeeding(Crashing):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": result[2]}


@pytest.mark.parametrize(("kind", "ends_stay"), [(Goals, True), (Crashing, True), (Succeeding, False)])
def test_an_end_that_did_not_come_from_the_goal_stays_an_end(kind, ends_stay):
    model = collecting(env=kind(0), **ALWAYS | {"goal_selection_strategy": "random"}).learn(200)
    ended = np.array([step[4] for step in model.replay_buffer.storage])
    assert ended.any() and ((everything(model).columns["discounts"][0] == 0)[ended] == ends_stay).all()


def test_goals_are_exact_under_a_vec_normalize():
    env = VecNormalize(DummyVecEnv([partial(Goals, 0)]), norm_reward=False, clip_obs=0.5)
    data = everything(collecting(env=env, **ALWAYS).learn(100))
    plain = everything(collecting(env=Goals(0), **ALWAYS).learn(100))
    np.testing.assert_array_equal(data.returns, plain.returns)


def test_stacked_goals_are_refused():
    with pytest.raises(ValueError, match="use a policy with memory"):
        collecting(env=VecFrameStack(DummyVecEnv([partial(Goals, 0)]), 2), **ALWAYS).learn(10)


def test_finding_a_future_goal_reads_no_more_slots_in_a_longer_episode(monkeypatch):
    class Endless(Goals):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    model = collecting(env=[Endless(0), Endless(1)], **ALWAYS | {"goal_selection_strategy": "future"}).learn(4000)
    reads = []
    after = ReplayStorage.after
    monkeypatch.setattr(
        ReplayStorage, "after", lambda replay, indices: reads.append(len(indices)) or after(replay, indices)
    )
    data = everything(model)
    seen, goal = (data.observations[f"observation/{key}"][0] for key in ("observation", "desired_goal"))
    assert len(reads) < 10 and (goal[:, 0] == seen[:, 0]).all() and (goal[:, 2] > seen[:, 2]).all()
    assert ((goal[:, 2] - seen[:, 2]) / (2001 - seen[:, 2])).mean() == pytest.approx(0.5, abs=0.03)


def test_only_steps_whose_memory_is_stale_are_burnt_in():
    data = everything(collecting("MlpLstmPolicy", Counting(), sequence_length=8, burn_in=3).learn(60))
    episode, time = data.observations["observation"][:3, :, 1:].transpose(2, 0, 1)
    is_exact = (time[0] == 0) | (episode > episode[0])
    is_step = everything(collecting("MlpLstmPolicy", Counting(), sequence_length=8, burn_in=0).learn(60)).valid[:3]
    np.testing.assert_array_equal(data.valid[:3], is_step & is_exact)


def test_a_step_that_was_added_is_learned_from():
    model = collecting("MlpLstmPolicy", Counting())
    model.replay_buffer.add([0, 0, 0], 1, 5.0, [0, 0, 1], True)
    assert everything(model).valid.sum() == 1


def steered(number=0, high=1.0):
    space = spaces.Box(-high, high, (1,))
    return gymnasium.wrappers.TransformAction(Counting(number), lambda _: 0, space)


def td3(env, **options):
    return TD3(
        "MlpPolicy", env, **{"policy_kwargs": {"layers": [2]}, "learning_starts": 0, "batch_size": 999, **options}
    )


def test_an_action_outside_the_buffers_range_is_refused():
    buffer = td3(steered(high=5)).replay_buffer
    with pytest.raises(ValueError, match=r"\[-1, 1\]"):
        buffer.add([0, 0, 0], [3.0], 0.0, [0, 0, 1], False)
    assert len(buffer) == 0


class Ramp(ActionNoise):
    """Its state is not in `noise_prev`, and is changed in place."""

    def __init__(self):
        self.slope = 0.1
        self.level = np.zeros(1)

    def reset(self):
        self.level[:] = 0

    def __call__(self):
        self.level += self.slope
        return self.level.copy()


@pytest.mark.parametrize("environments", [1, 3])
def test_each_environment_draws_its_own_noise_once_a_step_and_follows_changes(environments):
    envs = [steered(number) for number in range(environments)]
    for number, env in enumerate(envs):
        env.unwrapped.episode = number
    model = td3(envs, action_noise=(noise := Ramp()), train_freq=8, rollout_steps=8)
    model.load_parameters({name: 0 * x for name, x in model.get_parameters().items()})
    for noise.slope in (0.1, -0.05):
        steps = model.learn(24 * environments).replay_buffer.storage[-24 * environments :]
        np.testing.assert_allclose([step[1][0] for step in steps], [noise.slope * step[3][2] for step in steps], 1e-5)


def test_a_buffer_can_be_set_and_is_then_the_models_own():
    source = collecting().learn(30)
    alone = ReplayBuffer(100)
    for step in source.replay_buffer.storage:
        alone.add(*step)
    for buffer in (source.replay_buffer, alone):
        model = collecting()
        model.replay_buffer = buffer
        assert repr(model.replay_buffer.storage) == repr(buffer.storage)
        assert len(model.learn(21).replay_buffer) == len(buffer) == 51
    with pytest.raises(ValueError, match="its action is"):
        td3(steered()).replay_buffer = alone


def test_a_buffer_whose_actions_mean_something_else_is_refused(tmp_path):
    td3(steered(high=5)).learn(8).save_replay_buffer(tmp_path / "buffer.zip")
    with pytest.raises(UnreadableFileError, match=r"from \[-5.0\] to \[5.0\]"):
        td3(steered()).load_replay_buffer(tmp_path / "buffer.zip")


def test_the_length_is_that_of_the_steps_while_the_buffer_wraps():
    model = collecting(buffer_size=1)
    for _ in range(8):
        assert len(model.learn(20).replay_buffer) == len(model.replay_buffer.storage)


def test_a_loaded_model_refills_its_buffer_before_it_learns_and_says_if_it_never_does(tmp_path):
    collecting(learning_starts=84).learn(105).save(tmp_path / "model")
    model = DQN.load(tmp_path / "model", [Counting(number) for number in range(3)])
    before = model.get_parameters()
    with pytest.warns(UserWarning, match=r"no update ran.*learning_starts \(84\)"):
        model.learn(84, reset_num_timesteps=False)
    np.testing.assert_equal(model.get_parameters(), before)
    model.learn(21, reset_num_timesteps=False)
    assert model._trainer.state.buffers["updates"] == 2 * 7
