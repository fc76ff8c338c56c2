"""tests/memory/resumed_stack.py has it on two ranks, and through a checkpoint."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import A2C, GAIL, PPO1, PPO2, TRPO
from stable_baselines_lstm.common.evaluation import evaluate_policy
from tests.learning.support import ROLLOUT, log_of, make

CELLS = 20


class Lock(gymnasium.Env):
    """In each cell one of three actions leads on, and the others lead back. Only the last cell pays."""

    observation_space = spaces.Discrete(CELLS + 1)
    action_space = spaces.Discrete(3)

    def __init__(self, cost=0.0):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        self.age = 0
        return 0, {}

    def step(self, action):
        self.cell = self.cell + 1 if action == self.cell**2 // 3 % 3 else max(self.cell - 2, 0)
        self.age += 1
        return self.cell, (self.cell == CELLS) - self.cost, self.cell == CELLS, self.age == 2 * CELLS, {}


def on_lock(env=Lock, **settings):
    sizes = {"timesteps_per_actorbatch": 128, "optim_batchsize": 128, "policy_kwargs": {"layers": [32]}}
    return PPO1("MlpPolicy", [env] * 4, optim_stepsize=3e-3, seed=0, **sizes, **settings)


def test_it_finds_a_reward_that_entropy_does_not_and_then_fades():
    assert evaluate_policy(on_lock().learn(40_000), Lock(), 1)[0] == 0
    log = log_of(model := on_lock(curiosity=1), 40_000)
    assert evaluate_policy(model, Lock(), 1)[0] == 1
    assert log["curiosity/strength"][0] == 1 and log["curiosity/strength"][-1] < 0.5


def test_a_constant_cost_does_not_fade_it_and_scores_are_the_environments_own():
    log = log_of(on_lock(lambda: Lock(cost=1.0), curiosity=1), 1024)
    assert set(log["curiosity/strength"]) == {1} and set(log["EpRewMean"]) == {-2 * CELLS}
    np.testing.assert_allclose(log["curiosity/reward"], 0.1, rtol=1e-4)


def test_the_models_value_leaves_curiositys_out():
    model = on_lock(curiosity=1).learn(512)
    before = model.value(3)
    parameters = model.get_parameters()
    parameters["model/vf/b:0"][1] += 5
    model.load_parameters(parameters)
    assert model.value(3) == before


def test_a_loaded_model_keeps_its_networks(tmp_path):
    model = on_lock(curiosity=1).learn(512)
    model.save(tmp_path / "model")
    saved = {name: x for name, x in model._trainer.state.buffers.items() if name.startswith("curiosity/")}
    loaded = PPO1.load(tmp_path / "model")._trainer.state.buffers
    assert {"curiosity/target", "curiosity/predictor", "curiosity/projection"} <= saved.keys()
    np.testing.assert_equal({name: loaded[name] for name in saved}, saved)


@pytest.mark.parametrize(("algorithm", "horizon"), [(PPO2, "n_steps"), (A2C, "n_steps"), (TRPO, "timesteps_per_batch")])
def test_the_other_algorithms_are_moved_by_it_where_the_task_pays_nothing(algorithm, horizon):
    def policy(curiosity):
        settings = {horizon: 16, "curiosity": curiosity, "policy_kwargs": {"layers": []}}
        return algorithm("MlpPolicy", Lock(), seed=0, **settings).learn(32).get_parameters()["model/pi/w:0"]

    assert not np.allclose(policy(0), policy(1), atol=1e-6)


def test_it_works_with_masks_a_stream_of_the_users_and_measured_credit():
    streams = {"extrinsic": {}, "own": {"reward": lambda *step: 2.0}}
    log = log_of(make("masks", reward_streams=streams, curiosity=1, lam="auto"), 2 * ROLLOUT)
    assert set(log["own/reward"]) == {2} and (log["curiosity/reward"] > 0).all() and (log["credit/lam"] > 0).all()


def test_what_cannot_have_it_says_so():
    with pytest.raises(ValueError, match="leave curiosity out"):
        GAIL("MlpPolicy", Lock(), curiosity=1)
    with pytest.raises(ValueError, match="rename yours"):
        on_lock(curiosity=1, reward_streams={"curiosity": {}})
