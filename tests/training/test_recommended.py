"""What the survey measures, and what `recommended` makes of it. benchmarks/recommended.py has the scores."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import A2C, DDPG, DQN, GAIL, HER, PPO1, PPO2, SAC, TD3, TRPO
from stable_baselines_lstm._engine.rollout.survey import survey
from stable_baselines_lstm.common.bit_flipping_env import BitFlippingEnv
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.tasks import Cue
from tests.learning.support import Noise

MINIGRID = "minigrid:MiniGrid-MemoryS7-v0"


def test_the_survey_measures_lengths_rewards_smoothness_and_whether_actions_last():
    cue = survey(Cue(5))
    pendulum = survey(gymnasium.make("PendulumNoVelocity-v1"))
    assert (
        (set(cue.lengths), cue.actions_last) == ({5}, False) and 0 < cue.rewarded_share <= 0.2 and cue.smoothness < 0.5
    )
    assert (set(pendulum.lengths), pendulum.actions_last, pendulum.rewarded_share) == ({200}, True, 1)
    assert pendulum.smoothness > 0.9


class Late(gymnasium.RewardWrapper):
    """Pays one step late, and shows nothing of the action."""

    gradient_steps = 0.0

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        paid = self.gradient_steps
        self.gradient_steps = float(action)
        return observation, paid, *rest


@pytest.mark.parametrize("env", [Late(Cue(5)), Noise(), gymnasium.wrappers.TransformReward(Cue(5), lambda _: 0.0)])
def test_the_future_is_ignored_only_on_evidence(env):
    assert PPO1.recommended(env).gamma > 0.9


@pytest.mark.parametrize(
    ("env", "memory", "gamma", "length"),
    [
        ("PendulumNoVelocity-v1", ["change", "lstm"], 0.96, 16),
        ("CartPoleNoVelocity-v1", ["change", "lstm"], 0.99, 16),
        ("popgym:popgym-RepeatFirstHard-v0", ["lru", "gated"], 0, 831),
        ("popgym:popgym-MultiarmedBanditEasy-v0", ["lru", "gated"], 0.99, 200),
        (MINIGRID, ["lru", "gated"], 0.99, 32),
    ],
)
def test_the_settings_follow_the_task(env, memory, gamma, length):
    model = PPO1.recommended(env, n_envs=2)
    assert (model.policy_kwargs["memory"], model.gamma, model.sequence_length, model.n_envs) == (
        memory,
        gamma,
        length,
        2,
    )
    assert model.timesteps_per_actorbatch % length == 0
    if env == MINIGRID:
        assert model.policy_kwargs["ignore_keys"] == ["mission"]
        assert model.policy_kwargs["features_extractor"] == {"image": "categories"}


def test_it_learns_a_cue_forty_steps_long():
    model = PPO1.recommended(lambda: Cue(40), seed=0).learn(100_000)
    assert evaluate_policy(model, Cue(40), 50)[0] == 1


@pytest.mark.parametrize("algorithm", [PPO2, TRPO, A2C, GAIL, DQN, SAC, TD3, DDPG])
def test_every_algorithm_has_it_and_overrides_win(algorithm):
    env = "CartPoleNoVelocity-v1" if algorithm is DQN else "PendulumNoVelocity-v1"
    model = algorithm.recommended(make_vec_env(env, 3), gamma=0.5, policy_kwargs={"n_lstm": 5})
    assert (type(model), model.n_envs, model.gamma) == (algorithm, 3, 0.5)
    assert [(one.name, one.size) for one in model._trainer.bound.network.architecture.memory] == [
        ("change", 5),
        ("lstm", 5),
    ]


def test_so_has_her():
    assert HER.recommended(BitFlippingEnv, DQN).goal_selection_strategy == "future"


def test_ready_environments_are_not_left_on_the_surveys_seeds():
    first, second = (PPO1.recommended(Noise(spaces.Box(0, 1, (4,)))).env for _ in range(2))
    assert not np.array_equal(first.reset()[0], second.reset()[0])
    with pytest.raises(ValueError, match="leave n_envs out"):
        PPO1.recommended(Noise(), n_envs=4)
