"""Agents in files of format 2 go on being shown what they were trained on.

Commit 1ca4e4f wrote the files, by running this module. Never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DDPG, DQN, PPO1
from stable_baselines_lstm.common.policies import LstmPolicy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tests.export.models import Noise
from tests.replay.support import everything
from tests.training.tiny import tiny, walks

DATA = Path(__file__).parent / "data" / "format-2"
SPEED = spaces.Box(2, 9, (2,))
SPACES = {
    "normalized": spaces.Dict(speed=SPEED, action_mask=spaces.Box(1, 1, (2,), np.int8), secret=SPEED),
    "grid": spaces.Dict(grid=spaces.Box(0, 40, (2, 2, 1), np.uint8), action_mask=spaces.Box(1, 1, (2,)), secret=SPEED),
}


class Secretive(LstmPolicy):
    """Format 2 took no notice of a class's `ignore_keys`."""

    def __init__(self, *arguments, **options):
        own = {"n_lstm": 4, "layers": [4], "previous_reward": True, "ignore_keys": ["secret"]}
        super().__init__(*arguments, cnn_extractor="categories", **own, **options)


def build(name):
    env = DummyVecEnv([lambda: Noise(SPACES[name], spaces.Discrete(2))])
    return PPO1(Secretive, VecNormalize(env) if name == "normalized" else env, timesteps_per_actorbatch=16, seed=0)


def memories(model, name):
    actor = model.actor()
    space = SPACES[name]
    space.seed(0)
    for reward in range(5):
        actor(space.sample(), previous_reward=3.0 * reward)
    return actor.state


@pytest.mark.parametrize("name", SPACES)
def test_a_model_plays_as_it_did_also_after_it_is_saved_again(name, tmp_path):
    checkpoint = DATA / name / "checkpoint-0000-000000002.zip"
    expected = np.load(DATA / name / "memories.npy")
    PPO1.load(checkpoint, policy=Secretive).save(tmp_path / "again")
    (taker := build(name)).load_parameters(checkpoint)
    for model in (PPO1.load(checkpoint, policy=Secretive), PPO1.load(tmp_path / "again", policy=Secretive), taker):
        np.testing.assert_allclose(memories(model, name), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("name", SPACES)
def test_a_checkpoint_resumes_with_the_network_that_it_has(name, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "kept")
    for steps in (48, 64):
        model = build(name).learn(steps, checkpoint_dir=folder)
        assert (model.num_timesteps, "secret" in model.observation_space.spaces) == (steps, True)


def test_ddpg_keeps_its_clip(tmp_path):
    folder = shutil.copytree(DATA / "DDPG", tmp_path / "kept")
    (taker := tiny("DDPG")).load_parameters(folder / "model.zip")
    for model in (DDPG.load(folder / "model.zip"), tiny("DDPG").learn(64, checkpoint_dir=folder), taker):
        assert tuple(model.observation_range) == (-5, 5)
        mean, variance = (model.get_parameters()[f"model/obs_rms/{part}:0"] for part in ("mean", "var"))
        assert model.predict(mean + 6 * variance**0.5)[0] == model.predict(mean + 7 * variance**0.5)[0]


def replaying():
    env = VecFrameStack(VecNormalize(walks()), 2)
    return DQN("MlpPolicy", env, policy_kwargs={"layers": [2]}, learning_starts=0, seed=0)


def test_a_buffer_of_steps_that_were_stored_as_shown_is_not_normalised_twice():
    model = replaying().learn(64)
    model.load_replay_buffer(DATA / "stacked-buffer.zip")
    observations, _, rewards, _, _ = map(np.array, zip(*model.replay_buffer.storage, strict=True))
    drawn = everything(model)
    np.testing.assert_array_equal(drawn.observations["observation"][0], observations)
    np.testing.assert_array_equal(drawn.returns.ravel(), rewards)


if __name__ == "__main__":
    replaying().learn(64).save_replay_buffer(DATA / "stacked-buffer.zip")
    for kind in SPACES:
        trained = build(kind).learn(32, checkpoint_dir=DATA / kind)
        (DATA / kind / "checkpoint-0000-000000000.zip").unlink()
        np.save(DATA / kind / "memories.npy", memories(trained, kind))
