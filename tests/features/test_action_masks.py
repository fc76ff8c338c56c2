import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm.common.vec_env import DummyVecEnv
from tests.features.support import BLANK, Bandit, Reporting, arms, quick, score, with_logits
from tests.learning import engine
from tests.learning.oracle import PLAIN_DESCENT, descend
from tests.learning.support import Noise, log_of


class Barred(Bandit):
    def __init__(self, mask=(True, False, True), action_space=Bandit.action_space):
        self.mask = mask
        self.action_space = action_space

    def action_masks(self):
        return self.mask


def test_the_legal_actions_share_the_probability():
    model = with_logits(quick(Barred()), [0, 50, math.log(3)])
    mask = [True, False, True]
    assert model.action_probability(BLANK, action_masks=mask) == pytest.approx([0.25, 0, 0.75])
    assert model.action_probability(BLANK, actions=2, action_masks=mask) == pytest.approx([0.75])
    assert model.predict(BLANK, deterministic=True, action_masks=mask)[0] == 2
    assert set(model.predict(np.zeros((500, 1)), action_masks=[mask] * 500)[0]) == {0, 2}
    assert arms(model)[1] == pytest.approx(1)


def test_an_illegal_action_has_no_part_in_the_entropy_the_kl_the_gradient_or_the_fisher_product():
    """The legal two go from (1/2, 1/2) to (1/4, 3/4), where their Fisher matrix is 3/16·[[1, -1], [-1, 1]]."""
    model = with_logits(quick(Barred(), optim_epochs=1, **PLAIN_DESCENT, entcoeff=1.0), [0, -7, 0])
    data = engine.rollouts(model)[0]
    with_logits(model, [0, 50, math.log(3)])
    tangent = {"model/pi/w:0": np.zeros((1, 3)), "model/pi/b:0": np.array([1, 1000, -1])}
    assert engine.fisher_product(model, data, tangent)["model/pi/b:0"] == pytest.approx([3 / 8, 0, -3 / 8])
    gradient, row = descend(model, data)
    assert row["loss_ent"] == pytest.approx(math.log(4) / 4 + 3 * math.log(4 / 3) / 4)
    assert row["loss_kl"] == pytest.approx(math.log(2) / 2 + math.log(2 / 3) / 2)
    assert (gradient["model/pi/b:0"] == 0).tolist() == [False, True, False]


@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 1], [[True, False], [False, True, True]]])
def test_each_branch_is_masked_alone(mask):
    model = with_logits(quick(Reporting(spaces.MultiDiscrete([2, 3]))), np.zeros(5))
    assert [branch.tolist() for branch in model.action_probability(BLANK, action_masks=mask)] == [[1, 0], [0, 0.5, 0.5]]


@pytest.mark.parametrize("by_method", [False, True])
@pytest.mark.parametrize(
    "batch",
    [
        list,
        DummyVecEnv,
        gymnasium.vector.SyncVectorEnv,
        lambda makers: gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"),
    ],
)
def test_no_kind_of_environment_is_given_an_illegal_action(batch, by_method):
    class ByMethod(Noise):
        def _info(self):
            self.mask = super()._info()["action_mask"]
            return {}

        def action_masks(self):
            return self.mask

    kind = ByMethod if by_method else Noise
    space = spaces.MultiDiscrete([2, 5], start=[-1, 3])
    data = engine.rollouts(quick(batch([lambda: kind(action_space=space, masks=True)] * 2)))[0]  # Noise checks too
    assert not data.legal.all()
    assert np.take_along_axis(data.legal, data.actions + np.array([0, 2]), axis=-1).all()


def test_thousands_of_actions_stay_finite():
    mask = np.arange(5000) % 2500 == 7
    model = with_logits(quick(Barred(mask, spaces.Discrete(5000)), entcoeff=0.1), np.where(mask, -80, 80))
    log = log_of(model, 192)
    assert 0 < log["loss_ent"].min() <= log["loss_ent"].max() <= math.log(2)
    assert np.isfinite([log["loss_kl"], log["loss_pol_surr"]]).all()
    assert all(np.isfinite(array).all() for array in model.get_parameters().values())


class Pairs(Bandit):
    """Two neighbouring actions of twelve are open, and only the mask says which. The sign says which of them pays."""

    action_space = spaces.Discrete(12)

    def __init__(self, tell):
        self.tell = tell

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = self.np_random.integers(12)
        mask = np.arange(12) // 2 == self.answer // 2
        return np.float32([self.answer % 2 * 2 - 1]), {"action_mask": mask | (not self.tell)}

    def step(self, action):
        return BLANK, float(action == self.answer), True, False, {}


def test_a_task_is_learned_with_masks_and_not_without():
    assert score(quick(Pairs(tell=True)).learn(2000)) == 1
    assert score(quick(Pairs(tell=False)).learn(2000)) < 0.35


def test_a_branch_with_no_legal_action_is_an_error_that_names_the_step():
    env = Reporting(spaces.MultiDiscrete([2, 3]), action_mask=[1, 1, 0, 0, 0])
    with pytest.raises(ValueError, match=r"at step 2 .*no legal action in branch 1"):
        quick(env).learn(64)


@pytest.mark.parametrize(
    ("mask", "space", "message"),
    [
        ([1, 1], spaces.Discrete(3), r"action mask has shape \(2,\); expected \(3,\)"),
        ([[1, 1, 1], [1, 1]], spaces.MultiDiscrete([2, 3]), r"one mask per branch with the sizes \[2, 3\]"),
        ([0, -np.inf, 0], spaces.Discrete(3), "holds -inf; expected booleans"),
        ([1], spaces.Box(-1, 1, (1,)), "masks need a discrete action space"),
    ],
)
def test_a_bad_mask_is_refused_in_learning_and_in_predicting(mask, space, message):
    model = quick(Barred(mask, space))
    with pytest.raises(ValueError, match=message):
        model.learn(64)
    with pytest.raises(ValueError, match=message):
        model.predict(BLANK, action_masks=mask)
