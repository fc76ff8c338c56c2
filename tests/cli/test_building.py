from pathlib import Path

import pytest

from stable_baselines_lstm import TRPO
from stable_baselines_lstm.cli.building import make_model
from stable_baselines_lstm.cli.environments import make_env
from stable_baselines_lstm.cli.settings import read
from stable_baselines_lstm.common.policies import LstmPolicy
from stable_baselines_lstm.common.schedules import PolynomialDecay

from . import toys


def test_a_model_has_its_settings_and_writes_nothing():
    model = make_model(
        read(algorithm="TRPO", env="Cue-v0", envs=3, seed=4, gamma=0.5, normalize=True, max_kl={"initial": 0.1})
    )
    assert (type(model), model.policy, model.n_envs, model.seed) == (TRPO, LstmPolicy, 3, 4)
    assert model.get_vec_normalize_env().gamma == model.gamma == 0.5
    assert model.max_kl == PolynomialDecay(0.1)
    assert not list(Path().iterdir())


def test_a_policy_and_a_reward_may_be_the_users_own():
    streams = {"bonus": {"reward": f"{toys.NAME}:bonus"}}
    model = make_model(read(env="Cue-v0", policy=f"{toys.NAME}:NarrowPolicy", reward_streams=streams))
    assert (model.policy, model.reward_streams["bonus"]["reward"]) == (toys.NarrowPolicy, toys.bonus)


def test_a_module_may_register_the_id():
    assert make_env(read(env=f"{toys.NAME}:ToyCue-v0")).action_space.n == 5


@pytest.mark.parametrize(("name", "subprocesses"), [("here.tasks:make", True), ("here/tasks.py:make", False)])
def test_a_factory_is_found_in_the_working_directory(name, subprocesses):
    Path("here").mkdir()
    Path("here/tasks.py").write_text("from stable_baselines_lstm.tasks import Cue as make\n")
    env = make_env(read(env=name, env_kwargs={"cues": 7}, subprocesses=subprocesses))
    assert env.reset().shape == (1, 8)
    env.close()
