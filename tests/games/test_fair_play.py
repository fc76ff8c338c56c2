"""A game in SelfPlay is the one that the user gave, all of it counts, and every seat is shown the same."""

import numpy as np
import pytest
import supersuit
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import BaseWrapper

from stable_baselines_lstm import DQN, PPO1
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.games import SelfPlay, TeamPlay
from stable_baselines_lstm.common.vec_env import VecCheckNan, VecEnvWrapper, VecNormalize
from tests.games.toys import Relay

SMALL = {"policy_kwargs": {"layers": [2]}, "seed": 0}


class Resigning(BaseWrapper):
    """Tic-tac-toe, in which an opening in the top row gives the game away."""

    def step(self, action):
        game = self.unwrapped
        resigns = action is not None and action < 3 and not any(game.board.squares)
        super().step(action)
        if resigns:
            game.terminations = dict.fromkeys(game.agents, True)
            game._cumulative_rewards = {"player_1": -7, "player_2": 7}


def test_a_game_that_ends_before_the_learners_move_counts_in_its_score_and_in_no_loss():
    env = SelfPlay(lambda: Resigning(tictactoe_v3.env()), seat="player_2")
    steps = []
    model = PPO1("MlpPolicy", env, **SMALL)
    returns, _ = evaluate_policy(
        model, env, 300, callback=lambda x, _: steps.append(x), return_episode_rewards=True, seed=0
    )
    assert np.mean(np.equal(returns, 7)) == pytest.approx(1 / 3, abs=0.08)
    assert all(step["_info"][0].get("loss_mask", True) == (step["reward"][0] != 7) for step in steps)


def test_a_dqn_opponent_takes_its_best_legal_action():
    opponent = DQN("MlpPolicy", SelfPlay(Relay), **SMALL)
    game = Relay([(0, 4), (0, 4)])
    env = SelfPlay(game, seat="player_0", opponent=opponent)
    env.reset()
    for _ in range(20):
        best = opponent.predict(game.seen["player_1"])[0]
        env.step([np.flatnonzero(env.action_masks()[0])[0]])
        assert game.moves[-1]["player_1"] == best


class Rebuilt(Relay, EzPickle):
    def __init__(self):
        Relay.__init__(self)
        EzPickle.__init__(self)
        self.level = 0


@pytest.mark.parametrize("kind", [SelfPlay, TeamPlay])
def test_no_two_tables_share_a_game_and_each_has_it_as_it_was_changed(kind):
    game = Rebuilt()
    game.level = 5
    envs = [kind(game, 2), kind(game, 2)]
    assert {level for env in envs for level in env.get_attr("level")} == {5}
    assert len({id(moves) for env in envs for moves in env.get_attr("moves")}) == 4


class Shifted(VecEnvWrapper):
    def reset(self):
        return self.venv.reset() + 1

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return observations + 1, *rest


def test_a_wrapper_that_the_opponents_cannot_see_through_is_refused():
    def learn(env):
        return PPO1("MlpPolicy", env, timesteps_per_actorbatch=8, **SMALL).learn(8)

    assert learn(VecCheckNan(VecNormalize(SelfPlay(Relay)))).num_timesteps == 8
    with pytest.raises(ValueError, match=r"changes the learner's observations.*wrap the game"):
        learn(Shifted(SelfPlay(Relay)))


def test_a_bare_game_gets_the_name_of_its_wrapper():
    for game in (Relay(), tictactoe_v3.env):
        with pytest.raises(TypeError, match=r"SelfPlay\(game\)"):
            PPO1("MlpPolicy", game)


def test_so_does_a_vector_environment_of_supersuit():
    joined = supersuit.pettingzoo_env_to_vec_env_v1(Relay([(0, 4), (0, 4)]))
    assert isinstance(joined, VectorEnv)
    for env in (joined, supersuit.concat_vec_envs_v1(joined, 2)):
        with pytest.raises(TypeError, match="TeamPlay"):
            PPO1("MlpPolicy", env)
