import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stable_baselines_lstm.common.callbacks import EvalCallback
from tests.learning.support import log_of

from .tiny import BATCH, Walk, tiny, walks


class Telling(gymnasium.Wrapper):
    def step(self, action):
        *step, _ = self.env.step(action)
        return *step, {"is_success": step[2], "age": np.array(self.env.age), "name": "walk", "other": 1}


@pytest.mark.parametrize(("algorithm", "length"), [("PPO1", "EpLenMean"), ("A2C", "ep_len_mean"), ("DQN", "eplenmean")])
def test_chosen_keys_and_success_reach_the_log_tensorboard_and_the_evaluations(algorithm, length, tmp_path):
    model = tiny(algorithm, walks(wrap=Telling), info_keys=["age"], tensorboard_log=tmp_path)
    evaluation = EvalCallback(Telling(Walk()), n_eval_episodes=3, eval_freq=BATCH, log_path=tmp_path, verbose=0)
    log = log_of(model, 4 * BATCH, callback=evaluation, log_interval=1)
    assert {key for key in log if key.startswith("info/")} == {"info/age", "info/is_success"}
    np.testing.assert_allclose(log["info/age"], log[length])
    assert 0 <= log["info/is_success"][-1] < 1
    events = EventAccumulator(str(tmp_path / f"{algorithm}_1")).Reload()
    assert events.Scalars("info/age")[-1].value == pytest.approx(log["info/age"][-1])
    saved = np.load(tmp_path / "evaluations.npz")
    np.testing.assert_array_equal(saved["info/age"], saved["ep_lengths"])
    assert saved["info/is_success"].shape == (2, 3) and saved["info/is_success"][saved["ep_lengths"] < 11].all()


def test_a_key_that_never_holds_a_number_is_named():
    with pytest.warns(UserWarning, match=r"info_keys has \['name', 'aeg'\]"):
        tiny(env=walks(wrap=Telling), info_keys=["name", "age", "aeg"]).learn(BATCH)
    with pytest.raises(TypeError, match="info_keys is 3"):
        tiny(info_keys=3)
