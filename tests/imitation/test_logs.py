"""From Minari's datasets and from recordings into a replay buffer."""

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from stable_baselines_lstm import DQN, PPO1, SAC
from stable_baselines_lstm._engine.replay import states
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from tests.learning.support import jitter
from tests.replay.support import everything

from .tasks import READING, Aim, Doors, any_open_door, logs, record

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::UserWarning:minari")]

NETWORK = {"layers": [4], "n_lstm": 3, "previous_reward": True}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def collected(steps):
    """Minari's own recording, and the same steps as we saw them."""
    env = minari.DataCollector(Doors(), record_infos=True)
    choose = any_open_door(np.random.default_rng(0))
    seen = []
    observation, info = env.reset(seed=0)
    for _ in range(steps):
        action = choose(observation)
        following, reward, terminated, truncated, next_info = env.step(action)
        seen.append((observation, info, action, reward, following, next_info, terminated))
        observation, info = env.reset() if terminated or truncated else (following, next_info)
    return env.create_dataset("doors/random-v0"), seen


@pytest.mark.parametrize("by_id", [False, True])
def test_minaris_steps_reach_the_buffer_with_masks_and_with_ends_apart_from_time_limits(by_id):
    dataset, seen = collected(16)  # the fifth episode is cut off after two steps
    data = ExpertDataset("minari:doors/random-v0" if by_id else dataset, verbose=0)
    model = DQN("MlpPolicy", data, gamma=0.5)
    model.add_to_replay_buffer(data)
    steps = everything(model)
    observations, infos, actions, rewards, following, next_infos, terminated = zip(*seen, strict=True)
    for found, expected, masks in ((steps, observations, infos), (steps.window, following, next_infos)):
        for key in ("locked", "clock"):
            np.testing.assert_array_equal(found.observations[f"observation/{key}"][0], [x[key] for x in expected])
        np.testing.assert_array_equal(found.legal[0], [info["action_mask"] for info in masks])
    assert (steps.actions.ravel().tolist(), steps.returns.ravel().tolist()) == (list(actions), list(rewards))
    assert steps.columns["discounts"][0].tolist() == [0 if ended else 0.5 for ended in terminated]
    assert (data.num_traj, sum(terminated), model.env) == (5, 2, None)
    with pytest.raises(ValueError, match="action masks limited"):
        model.predict(observations[0])


@pytest.mark.filterwarnings("ignore:no update ran")
@pytest.mark.parametrize("is_normalized", [False, True])
def test_a_recording_fills_the_buffer_as_playing_does(is_normalized, tmp_path):
    def make():
        env = VecNormalize(DummyVecEnv([Doors])) if is_normalized else Doors()
        options = {"learning_starts": 10**6, "normalize_observations": False, "sequence_length": 4}
        return jitter(DQN("MlpLstmPolicy", env, policy_kwargs=NETWORK, seed=0, **options))

    player = make().learn(21)
    played = player._trainer.replay.columns
    taken = iter(played["actions"][played["is_step"]].ravel())
    locked = iter(played["observation/locked"])

    class Again(Doors):
        def look(self):
            observation, _ = super().look()
            self.locked = int(next(locked))
            return observation | {"locked": self.locked}, {"action_mask": np.arange(3) != self.locked}

    env = VecNormalize(DummyVecEnv([Again])) if is_normalized else Again()
    generate_expert_traj(
        lambda _: [next(taken)] if is_normalized else next(taken), tmp_path / "logs", env, n_episodes=6
    )
    reader = make()
    reader.add_to_replay_buffer(ExpertDataset(tmp_path / "logs.npz", verbose=0))
    stored = reader._trainer.replay.columns
    steps = np.flatnonzero(played["is_step"])
    for name, column in played.items():
        if name == "states" and not is_normalized:  # the player's are from before each episode's start cleared them
            goes_on = steps[~played["starts"][steps]]
            np.testing.assert_allclose(stored[name][goes_on], column[goes_on], atol=2e-3)
        elif name == "previous_reward":
            np.testing.assert_array_equal(stored[name][steps + 1], column[steps + 1])
        elif name == "illegal":  # after a true end it plays no part
            is_used = ~np.roll(played["terminated"], 1)[:27]
            np.testing.assert_array_equal(stored[name][:27][is_used], column[:27][is_used])
        elif name != "states" and column.any():
            np.testing.assert_array_equal(stored[name][:26], column[:26], err_msg=name)


def test_the_memory_of_a_long_episode_becomes_exact_run_by_run(monkeypatch):
    monkeypatch.setattr(states, "_LONGEST_RUN", 4)
    readings = np.random.default_rng(0).uniform(-1, 1, (12, 1)).astype(np.float32)
    steps = {"obs": readings, "actions": readings, "rewards": np.zeros(12), "terminated": np.zeros(12)}
    model = SAC("MlpLstmPolicy", Aim(), policy_kwargs={"n_lstm": 3, "previous_action": False}, seed=0)
    for _ in range(3):
        model.add_to_replay_buffer(ExpertDataset(traj_data=steps | {"episode_starts": np.zeros(12)}, verbose=0))
    state = None
    for t in range(11):
        _, state = model.predict(readings[t], state)
        np.testing.assert_allclose(model._trainer.replay.columns["states"][t + 1], state[0], atol=2e-3)
    assert len(model.replay_buffer) == 12  # the same logs are not added again


def test_the_buffer_grows_to_hold_the_logs():
    model = SAC("MlpPolicy", Aim(), buffer_size=150)
    model.add_to_replay_buffer(logs(lambda x: x, Aim(), 100))
    model.add_to_replay_buffer(logs(lambda x: -x, Aim(), 10))
    assert (len(model.replay_buffer), model.buffer_size) == (550, 660)


def test_logs_that_do_not_say_how_episodes_ended_count_as_cut_off():
    recording = record(lambda x: x, Aim(), 2)
    model = SAC("MlpPolicy", Aim())
    with pytest.warns(UserWarning, match="no 'terminated'"):
        model.add_to_replay_buffer(ExpertDataset(traj_data={k: x for k, x in recording.items() if k != "terminated"}))
    assert np.allclose(everything(model).columns["discounts"], 0.99)


def spoiled(key, row, value):
    def spoil(recording):
        recording[key] = recording[key].astype(type(value))
        recording[key][row] = value

    return spoil


def with_illegal_action(recording):
    recording["actions"][5] = recording["obs/locked"][5]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (spoiled("obs/clock", 5, np.nan), r"'obs/clock' is \[nan nan\] in row 5 \(episode 1, step 2\)"),
        (spoiled("rewards", 8, np.inf), r"'rewards' is inf in row 8 \(episode 2, step 1\)"),
        (spoiled("final_obs/clock", 2, np.nan), r"'final_obs/clock' is .* in episode 2"),
        (spoiled("obs/locked", 4, 3), r"in row 4 \(episode 1, step 1\), observation/locked holds 3"),
        (spoiled("actions", 9, 7), r"in row 9 .*got the action \[7\]"),
        (with_illegal_action, r"the action in row 5 .* breaks its own mask"),
        (lambda recording: recording.pop("obs/locked"), "the model takes observation/locked"),
        (lambda recording: recording.pop("rewards"), "no 'rewards'"),
        (lambda recording: recording.update(action_masks=np.ones((10, 2))), "masks have 2 entries; expected 3"),
    ],
)
def test_bad_logs_are_refused_with_the_place_and_change_nothing(spoil, message):
    recording = record(any_open_door(np.random.default_rng(0)), Doors(), 3)
    spoil(recording)
    model = DQN("MlpPolicy", Doors(), normalize_observations=True, buffer_size=200)
    before = dict(model.get_parameters())
    with pytest.raises(ValueError, match=message):
        model.add_to_replay_buffer(ExpertDataset(traj_data=recording, verbose=0))
    np.testing.assert_equal(dict(model.get_parameters()), before)
    assert len(model.replay_buffer) == 0


def minari_dataset(readings, action_space):
    episode = EpisodeBuffer(
        observations=readings,
        actions=np.zeros((3, 1), np.float32),
        rewards=[0.0] * 3,
        terminations=[False] * 3,
        truncations=[False] * 3,
    )
    return minari.create_dataset_from_buffers(
        "aim/idle-v0", [episode] * 2, None, None, action_space=action_space, observation_space=READING
    )


def test_a_minari_dataset_of_other_spaces_is_refused():
    data = ExpertDataset(minari_dataset(np.zeros((4, 1), np.float32), READING), verbose=0)
    with pytest.raises(
        ValueError, match=r"aim/idle-v0: its action space is Box\(-1.0, .*expected the model's, Box\(-2"
    ):
        SAC("MlpPolicy", Aim()).add_to_replay_buffer(data)


def test_so_is_one_with_a_nan():
    with pytest.raises(ValueError, match=r"aim/idle-v0: .*'obs' is \[nan\] in row 1 \(episode 0, step 1\)"):
        ExpertDataset(minari_dataset(np.float32([[0], [np.nan], [0], [0]]), READING))


def test_observations_may_be_a_dict_of_arrays_or_a_list_of_dicts():
    rows = [{"locked": t % 3, "clock": [0.0, t]} for t in range(6)]
    steps = {"actions": np.zeros(6), "episode_starts": np.zeros(6), "rewards": np.ones(6)}
    for given in (rows, {key: [row[key] for row in rows] for key in rows[0]}):
        data = ExpertDataset(traj_data=steps | {"obs": given}, randomize=False, verbose=0)
        assert data.observations["locked"].tolist() == [0, 1, 2] * 2 and data.avg_ret == 6
        assert data.get_next_batch("train")[0]["clock"].shape == (4, 2)


def test_recommended_reads_its_sizes_from_the_logs():
    data = logs(lambda x: x, Aim(), 4)
    with pytest.raises(ValueError, match="with_spaces"):
        PPO1.recommended(data)
    model = PPO1.recommended(data.with_spaces(READING, spaces.Box(-2, 2, (1,))))
    assert (model.sequence_length, model.action_space, model.env) == (35, Aim.action_space, None)
