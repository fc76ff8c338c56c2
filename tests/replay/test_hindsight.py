from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DQN, HER, PPO1, SAC
from stable_baselines_lstm.common.bit_flipping_env import BitFlippingEnv
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import SubprocVecEnv
from stable_baselines_lstm.her import GoalSelectionStrategy, HERGoalEnvWrapper
from tests.learning.support import log_of
from tests.replay.support import Counting, collecting, everything, length_of


class Goals(gymnasium.ObservationWrapper):
    """Of gymnasium-robotics' kind. What is achieved is the observation itself, and what is desired never is."""

    def __init__(self, number):
        super().__init__(Counting(number))
        self.observation_space = spaces.Dict(
            dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Counting.observation_space)
        )

    def observation(self, observation):
        return {"observation": observation, "achieved_goal": observation, "desired_goal": np.float32([9, 0, 0])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -10.0 * (achieved_goal != desired_goal).any(-1)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


@pytest.mark.parametrize("strategy", GoalSelectionStrategy, ids=lambda strategy: strategy.name)
def test_each_strategy_takes_its_goals_where_it_should(strategy):
    data = everything(
        collecting(env=[Goals(0), Goals(1)], goal_selection_strategy=strategy, buffer_size=900).learn(1000)
    )
    seen, goal = (data.observations[f"observation/{key}"][0] for key in ("observation", "desired_goal"))
    np.testing.assert_array_equal(data.window.observations["observation/desired_goal"][0], goal)
    is_changed = goal[:, 0] != 9
    is_reached = (goal == np.add(seen, [0, 0, 1])).all(1)
    assert is_changed.mean() == pytest.approx(0.8, abs=0.05)
    np.testing.assert_array_equal(data.returns.ravel(), np.where(is_changed, -10 * ~is_reached, seen[:, 2] + 1))
    has_crashed = (seen[:, 1] % 2 == 0) & (seen[:, 2] + 1 == length_of(seen[:, 1]))
    np.testing.assert_array_equal(
        (data.columns["discounts"][0] == 0)[is_changed], (is_reached | has_crashed)[is_changed]
    )
    is_whole = is_changed & (seen[:, 1] < seen[:, 1].max()) & (length_of(seen[:, 1]) == 5) & (seen[:, 2] == 2)
    seen = seen[is_whole]
    goal = goal[is_whole]
    if strategy is GoalSelectionStrategy.RANDOM:
        assert (goal[:, 1] != seen[:, 1]).mean() > 0.9
    else:
        assert (goal[:, :2] == seen[:, :2]).all()
        assert set(goal[:, 2]) == {"FUTURE": {3, 4, 5}, "FINAL": {5}, "EPISODE": {1, 2, 3, 4, 5}}[strategy.name]


def test_each_episode_of_a_sequence_gets_a_goal_of_its_own():
    data = everything(
        collecting("MlpLstmPolicy", Goals(0), goal_selection_strategy="final", n_sampled_goal=10**6).learn(99)
    )
    seen, goal = (data.observations[f"observation/{key}"] for key in ("observation", "desired_goal"))
    np.testing.assert_array_equal(goal[..., 1], seen[..., 1])


@pytest.mark.thorough
def test_her_solves_what_dqn_alone_does_not_and_logs_its_success(tmp_path):
    settings = {
        "seed": 0,
        "learning_rate": 2e-3,
        "learning_starts": 200,
        "gamma": 0.9,
        "target_network_update_freq": 200,
    }
    model = HER("MlpPolicy", BitFlippingEnv(14), DQN, **settings)
    plain = DQN("MlpPolicy", BitFlippingEnv(14), **settings)
    assert log_of(model, 20_000)["success rate"][-1] > 0.8 > 0.3 > log_of(plain, 20_000)["success rate"][-1]
    model.save(tmp_path / "her")
    loaded = HER.load(tmp_path / "her")
    assert loaded.model_class is DQN and loaded.goal_selection_strategy == "future"
    assert evaluate_policy(loaded, HERGoalEnvWrapper(BitFlippingEnv(14)), 20)[0] > -9


def test_a_wrapped_environment_serves_and_either_form_of_observation_gives_the_same_action():
    env = HERGoalEnvWrapper(BitFlippingEnv(3, continuous=True, discrete_obs_space=True))
    model = HER("MlpPolicy", env, SAC, policy_kwargs={"layers": [4]})
    joined = env.reset()
    assert joined in env.observation_space
    assert model.predict(joined)[0].tolist() == model.predict(env.convert_obs_to_dict(joined))[0].tolist()
    model.gamma = 0.5
    assert model.model.gamma == 0.5


def test_what_hindsight_cannot_work_with_is_named():
    with pytest.raises(TypeError, match="expected DQN, SAC, TD3 or DDPG"):
        HER("MlpPolicy", BitFlippingEnv(), PPO1)
    with pytest.raises(ValueError, match="did you mean 'future'"):
        HER("MlpPolicy", BitFlippingEnv(), DQN, goal_selection_strategy="futur")
    with pytest.raises(ValueError, match="needs a Dict of"):
        HER("MlpPolicy", "CartPole-v1", DQN)
    env = Goals(0)
    env.compute_reward = None
    with pytest.raises(ValueError, match="needs compute_reward"):
        HER("MlpPolicy", env, DQN).learn(1)


@pytest.mark.parametrize("vectorize", [SubprocVecEnv, gymnasium.vector.SyncVectorEnv])
def test_the_reward_function_is_found_in_any_vector_environment(vectorize):
    with closing(vectorize([partial(Goals, 0)])) as env:
        data = everything(collecting(env=env, goal_selection_strategy="final", n_sampled_goal=10**6).learn(30))
    assert set(data.returns.ravel()) == {0, -10}
