import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine.rollout.advantages import value_targets
from stable_baselines_lstm._engine.rollout.streams import Streams
from stable_baselines_lstm.tasks import Cue
from tests.features.support import BLANK, Bandit, Reporting, arms, quick, score
from tests.learning import engine
from tests.learning.support import assert_close, log_of
from tests.rollout.support import segment_of


def test_a_masked_steps_reward_reaches_the_step_before_and_its_value_does_not():
    segment = segment_of([1, 2, 4], [0, 999, 8, 0], masked=[1])
    assert value_targets(segment, Streams(None, 0.5), lam=0.0)[0].item() == 1 + 2 / 2 + 8 / 4


class Turns(Bandit):
    """One step in four is ours, and pays what it shows. The others show and pay `junk`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, junk):
        self.junk = junk
        self.time = -1

    def reset(self, *, seed=None, options=None):
        self.time += 1
        self.shown = self.junk if self.time % 4 else 1 + self.time % 8 / 2
        return np.float32([self.shown]), {}

    def step(self, action):
        return BLANK, self.shown, True, False, {"loss_mask": self.time % 4 == 0}


def test_a_masked_step_is_in_no_loss_and_no_statistic():
    models = [quick(Turns(junk), normalize_observations=True, normalize_values=True) for junk in (0.0, 1e6)]
    logs = [log_of(model, 192) for model in models]
    for log in logs:
        del log["EpRewMean"], log["TimeElapsed"]
    assert_close(*logs, 0)
    assert_close(*(model.get_parameters() for model in models), 0)
    statistics = models[1].get_parameters()
    assert [statistics[f"model/obs_rms/{name}:0"] for name in ("mean", "var", "count")] == [2, 1, 192 / 4]


def test_the_explained_variance_equals_the_worked_example():
    """Returns of 1 and 3, valued at half of that: the errors' variance is a quarter of theirs."""
    model = quick(Turns(1e6))
    model.load_parameters({"model/vf/w:0": np.float32([[0.5]])}, exact_match=False)
    assert log_of(model, 64)["ev_tdlam_before"] == pytest.approx([0.75])


def test_a_rollout_in_which_no_step_counts_changes_nothing():
    model = quick(Reporting(loss_mask=False), normalize_observations=True, normalize_values=True)
    before = model.get_parameters()
    assert_close(model.learn(128).get_parameters(), before, 0)


class Impostors(Bandit):
    """Three steps in four are someone else's. They look the same, and their rewards are reversed."""

    def __init__(self, tell):
        self.tell = tell

    def step(self, action):
        ours = self.np_random.random() < 0.25
        reward = super().step(action)[1]
        return BLANK, reward if ours else -reward, True, False, {"loss_mask": ours or not self.tell}


def test_a_task_is_learned_with_step_masks_and_not_without():
    assert arms(quick(Impostors(tell=True)).learn(4000))[0] > 0.8
    assert arms(quick(Impostors(tell=False)).learn(4000))[0] < 0.1


class Briefing(Cue):
    """Only the last step counts, so the cue is shown on a step that does not."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"loss_mask": result[2]}


def test_memory_is_learned_through_masked_steps():
    assert score(quick(Briefing(length=4), "MlpLstmPolicy", {"n_lstm": 8, "net_arch": ["lstm"]}).learn(3000)) == 1


@pytest.mark.parametrize("mask", [[True, False], 0.5, None, "no"])
def test_a_mask_that_is_not_one_boolean_is_refused(mask):
    with pytest.raises(ValueError, match=r'at step 1 .*info\["loss_mask"\] is .*expected one boolean'):
        engine.rollouts(quick(Reporting(loss_mask=mask)))
