"""An illegal action is never taken unless the caller says that all are legal."""

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecEnvWrapper
from stable_baselines_lstm.gail import generate_expert_traj
from tests.export.runtimes import PATHS, exported
from tests.inputs.tasks import Gauge, ppo


class Barred(Gauge):
    """The right answer is never allowed."""

    def action_masks(self):
        return np.arange(2) != (self.readings[-1] > self.centre)


class Telling(Gauge):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(observation=self.observation_space, action_mask=spaces.MultiBinary(2))

    def _read(self):
        self.readings.append(self.centre + self.np_random.choice([-1, 1]))
        mask = np.int8(np.arange(2) != (self.readings[-1] > self.centre))
        return {"observation": np.float32(self.readings[-1:]), "action_mask": mask}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    ppo(Barred()).learn(64).save(path := tmp_path_factory.mktemp("masked") / "model")
    return PPO1.load(path)


def test_play_needs_masks_or_the_word_that_all_is_legal(masked):
    for play in (lambda **given: masked.predict([50.0], **given)[0], lambda **given: masked.actor()([50.0], **given)):
        with pytest.raises(ValueError, match="action_masks='all'"):
            play()
        assert [play(action_masks=mask) for mask in ([1, 0], [0, 1])] == [0, 1]
        assert play(action_masks="all") in (0, 1)
        with pytest.raises(ValueError, match="expected booleans, or 'all'"):
            play(action_masks="any")
    assert len(masked.step(np.float32([[50]]))[0]) == 1


def test_masks_that_never_ruled_anything_out_are_not_needed():
    env = Gauge()
    env.action_masks = lambda: [True, True]
    assert ppo(env).learn(64).predict([50.0])[0] in (0, 1)


def test_an_export_has_the_input_unless_it_is_told_otherwise(masked, tmp_path):
    seen = np.float32([[50], [50]])
    assert exported(masked, "onnx", tmp_path)(observation=seen, action_masks=np.eye(2) > 0)["action"].tolist() == [0, 1]
    assert len(exported(masked, "onnx", tmp_path, action_masks=False)(observation=seen)["action"]) == 2


def test_a_recorded_expert_keeps_to_the_masks(masked):
    assert generate_expert_traj(masked, env=Barred(), n_episodes=3)["episode_returns"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("format", PATHS)
def test_every_export_obeys_the_mask_in_the_observation(format, tmp_path):
    step = exported(ppo(Telling()), format, tmp_path)
    outputs = step(observation_observation=np.float32([[50], [50]]), observation_action_mask=np.eye(2, dtype=np.int32))
    assert outputs["action"].tolist() == [0, 1]


def test_a_mask_that_the_network_ignores_is_still_obeyed():
    model = ppo(Telling(), policy_kwargs={"layers": [8], "ignore_keys": ["action_mask"]}).learn(64)
    assert {episode["r"] for episode in model.ep_info_buf} == {0}
    assert [model.predict({"observation": [50.0], "action_mask": mask})[0] for mask in np.eye(2)] == [0, 1]


def test_a_mask_that_a_wrapper_adds_to_the_observation_is_obeyed():
    class Tells(VecEnvWrapper):
        def __init__(self, venv):
            super().__init__(venv, Telling().observation_space)

        def told(self, readings):
            return {"observation": readings, "action_mask": np.int8(np.arange(2) != (readings > 50))}

        def reset(self):
            return self.told(self.venv.reset())

        def step_wait(self):
            readings, rewards, dones, infos = self.venv.step_wait()
            return self.told(readings), rewards, dones, [{} for _ in infos]

    assert {episode["r"] for episode in ppo(Tells(DummyVecEnv([Gauge]))).learn(64).ep_info_buf} == {0}
