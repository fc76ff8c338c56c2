import os

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from stable_baselines_lstm._engine.storage.errors import UnreadableFileError
from stable_baselines_lstm.common.vec_env import DummyVecEnv
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from tests.gail.environments import Clock, Colours, colours
from tests.storage.support import assert_same
from tests.support.mpi import mpirun

UNEQUAL = [lambda: Clock(3), lambda: Clock(2)]

EVERY_RANK_RECORDS = """
import sys
from stable_baselines_lstm.gail import generate_expert_traj
from stable_baselines_lstm._engine.parallel.launcher import launcher_rank
from tests.gail.environments import Colours
recording = generate_expert_traj(lambda _: 1, f"{sys.argv[1]}/{launcher_rank()}/expert", Colours(3), n_episodes=1)
assert len(recording["obs"]) == 3
"""


class Counter:
    """A recurrent expert whose action is the number of steps that it remembers."""

    def __init__(self, env):
        self.env = env
        self.trained = 0

    def get_env(self):
        return self.env

    def learn(self, steps):
        self.trained += steps

    def predict(self, observation, state=None, mask=None):
        count = np.where(mask, 0, 0 if state is None else state)
        if not isinstance(self.env, SyncVectorEnv):  # Its dummy steps show a finished episode.
            assert np.array_equal(count, np.ravel(observation)), "some environment's memory is out of step"
        return count if np.ndim(observation) == 2 else count[0], count + 1


@pytest.mark.filterwarnings("ignore:got 2 environments")
@pytest.mark.parametrize(
    "make",
    [
        Clock,
        lambda: UNEQUAL,
        lambda: DummyVecEnv(UNEQUAL[:1]),
        lambda: DummyVecEnv(UNEQUAL),
        lambda: SyncVectorEnv(UNEQUAL),
        lambda: SyncVectorEnv(UNEQUAL, autoreset_mode=AutoresetMode.SAME_STEP),
    ],
)
def test_a_recurrent_experts_memory_lasts_one_episode(make):
    recording = generate_expert_traj(Counter(make()), n_episodes=2)
    del recording["final_obs"]
    np.testing.assert_equal(
        recording,
        {
            "actions": np.array([[0], [1], [2]] * 2),
            "obs": np.array([[0], [1], [2]] * 2, np.float32),
            "rewards": np.array([0.0, 1.0, 2.0] * 2),
            "episode_returns": np.array([3.0, 3.0]),
            "episode_starts": np.array([True, False, False] * 2),
            "terminated": np.zeros(6, bool),
        },
    )


def test_the_expert_is_trained_first_and_its_environment_closed_last():
    expert = Counter(Clock())
    generate_expert_traj(expert, n_timesteps=50, n_episodes=1)
    assert expert.trained == 50 and expert.env.closed


def test_several_environments_get_a_warning():
    with pytest.warns(UserWarning, match="only the first"):
        generate_expert_traj(Counter(DummyVecEnv(UNEQUAL)), n_episodes=1)


@pytest.mark.parametrize("name", ["expert.v1", "expert.v1.npz"])
def test_a_function_plays_an_id_and_the_file_holds_the_recording(tmp_path, name):
    recording = generate_expert_traj(lambda _: np.ones(1, np.float32), tmp_path / name, "Pendulum-v1", n_episodes=1)
    assert (recording["obs"].shape, recording["actions"].shape) == ((200, 3), (200, 1))
    assert_same(dict(np.load(tmp_path / "expert.v1.npz")), recording)
    assert ExpertDataset(tmp_path / name, verbose=0).num_transition == 200


def recorded_images(path):
    return ExpertDataset(path, verbose=0)._arrays()["obs"]


def test_images_are_found_after_their_folder_has_moved(tmp_path):
    generate_expert_traj(lambda _: 1, tmp_path / "here" / "expert", Colours(4), n_episodes=2)
    (tmp_path / "here").rename(tmp_path / "there")
    assert_same(recorded_images(tmp_path / "there" / "expert.npz"), colours(4))


def test_a_second_recording_keeps_the_images_of_the_first(tmp_path):
    first = generate_expert_traj(lambda _: 1, tmp_path / "first", Colours(3), n_episodes=1)
    second = generate_expert_traj(lambda _: 1, tmp_path / "second", Colours(3), n_episodes=1)
    assert [*first["obs"], *second["obs"]] == [str(tmp_path / "recorded_images" / f"{n}.jpg") for n in range(6)]


def test_a_lost_or_damaged_image_is_named(tmp_path):
    generate_expert_traj(lambda _: 1, tmp_path / "expert", Colours(3), n_episodes=1)
    image = tmp_path / "recorded_images" / "1.jpg"
    image.write_bytes(image.read_bytes()[:100])
    with pytest.raises(UnreadableFileError, match=r"1\.jpg"):
        recorded_images(tmp_path / "expert.npz")
    image.unlink()
    with pytest.raises(FileNotFoundError, match=r"1\.jpg"):
        recorded_images(tmp_path / "expert.npz")


def test_images_that_no_file_format_holds_stay_in_the_archive(tmp_path):
    generate_expert_traj(lambda _: 1, tmp_path / "expert", Colours(2), n_episodes=2)
    assert os.listdir(tmp_path) == ["expert.npz"]
    assert_same(recorded_images(tmp_path / "expert.npz"), colours(2))


def test_only_rank_0_writes(tmp_path):
    script = tmp_path / "record.py"
    script.write_text(EVERY_RANK_RECORDS)
    result = mpirun(2, script, tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert os.listdir(tmp_path / "out") == ["0"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"env": None}, ValueError, "pass env="),
        ({"n_episodes": 0}, ValueError, "n_episodes=0"),
        ({"model": "model.zip"}, TypeError, "expected a model"),
    ],
)
def test_bad_arguments_are_explained(options, error, message):
    with pytest.raises(error, match=message):
        generate_expert_traj(**{"model": lambda _: 0, "env": Clock(), **options})
