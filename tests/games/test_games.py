import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.games.pool import LATEST, Pool
from stable_baselines_lstm.common import SelfPlay, TeamPlay
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import VecFrameStack, VecNormalize
from tests.learning.support import jitter, log_of
from tests.support.mpi import mpirun
from tests.training.tiny import BATCH, HORIZON, At, fingerprint, throw, tiny

from .toys import Relay


def tic_tac_toe():
    return pettingzoo.make("aec", "classic/tictactoe-v3")


def pair():
    return Relay([(0, 5), (1, 3)])


@pytest.mark.parametrize(("seat", "marks"), [("player_1", 0), ("player_2", 1)])
def test_a_step_is_a_move_and_its_reply_seen_from_the_learners_seat(seat, marks):
    env = SelfPlay(tic_tac_toe(), 3, seat=seat)
    env.seed(0)
    assert env.observation_space == tic_tac_toe().observation_space(seat)["observation"]
    boards = env.reset()
    outcomes = set()
    assert (boards.sum((1, 2)) == [0, marks]).all()
    for _ in range(60):
        masks = np.array(env.action_masks())
        np.testing.assert_array_equal(masks, 1 - boards.sum(-1).reshape(3, 9))
        boards, rewards, dones, infos = env.step(masks.argmax(1))
        for index in np.flatnonzero(dones):
            own, other = infos[index]["terminal_observation"].sum((0, 1))
            assert rewards[index] in ((0, 1) if own + marks > other else (-1, 0))
            outcomes.add(rewards[index])
        assert not rewards[~dones].any()
    assert outcomes >= {-1, 1}


def test_playing_takes_pettingzoos_own_observations():
    game = tic_tac_toe()
    model = PPO1("MlpLstmPolicy", SelfPlay(tic_tac_toe), policy_kwargs={"n_lstm": 4}, seed=0)
    actors = {agent: model.actor() for agent in game.possible_agents}
    game.reset()
    while not game.last()[2]:
        observation = game.last()[0]
        action = actors[game.agent_selection](observation)
        sampled = model.predict(observation)[0]
        assert observation["action_mask"][[action, sampled]].all()
        assert not model.action_probability(observation)[observation["action_mask"] == 0].any()
        game.step(action)


@pytest.mark.parametrize("normalize", [False, True])
def test_each_opponent_acts_as_that_model_would_with_a_memory_of_its_own(normalize):
    trained_in = VecNormalize(SelfPlay(Relay), norm_obs=normalize)
    trained_in.obs_rms.mean += 3
    model = jitter(tiny(env=trained_in))
    model.load_parameters({"model/pi/w:0": model.get_parameters()["model/pi/w:0"] * 1e6}, exact_match=False)
    env = SelfPlay(game := Relay(), seat="player_0", opponent=model)
    env.seed(0)
    env.reset()
    actors = {agent: model.actor() for agent in ("player_1", "player_2")}
    for _ in range(20):
        expected = {x: actors[x](seen) for x, seen in game.seen.items() if x in actors and x in game.agents}
        _, reward, done, _ = env.step([action := np.argmax(env.action_masks())])
        assert game.moves[-1] == {"player_0": action, **expected} and reward == action
        for seat, actor in enumerate(actors.values(), start=1):
            actor.reset(done)
            assert done or np.allclose(actor.state[0], env._memories[0][seat], atol=1e-6)


def test_the_pool_holds_past_weights_spread_over_the_whole_run():
    env = SelfPlay(Relay, 2, pool_size=4, pool_interval=2)
    past = []
    model = tiny(env=env)
    for _ in range(13):
        past.append(model._trainer.bound.flat.copy())
        model.learn(BATCH)
    assert env.past_versions == [0, 4, 8, 12]
    for version, weights in env._pool._weights.items():
        np.testing.assert_array_equal(weights, past[version])
    pool = Pool(env.action_space, 10, 1)
    pool.follow(model._trainer.bound)
    for iterations in range(1000):
        pool.recruit(iterations)
    assert len(pool.versions) == 10 and np.diff(pool.versions).max() <= 256
    met = set()
    for _ in range(30):
        env.reset()
        met.update(env._versions.ravel())
    assert met == {LATEST, *env.past_versions}


@pytest.mark.parametrize("make", [lambda: SelfPlay(Relay, 2, pool_interval=1, pool_size=2), lambda: TeamPlay(pair)])
def test_a_run_that_is_resumed_in_the_middle_of_games_ends_where_an_unbroken_one_does(make, tmp_path):
    with pytest.raises(ZeroDivisionError):
        tiny(env=make()).learn(6 * BATCH, At(3 * BATCH + 6, throw(ZeroDivisionError)), checkpoint_dir=tmp_path)
    resumed = tiny(env=make()).learn(6 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(resumed) == fingerprint(tiny(env=make()).learn(6 * BATCH))


def test_all_ranks_hold_one_pool_which_a_larger_job_resumes(tmp_path):
    jobs = [mpirun(ranks, Path(__file__).with_name("ranks.py"), tmp_path, steps) for ranks, steps in ((2, 4), (3, 10))]
    first, second = (json.loads(job.stdout or job.stderr) for job in jobs)
    assert first == [first[0]] * 2 and second == [second[0]] * 3
    assert [version for version, _ in second[0][0]] == [0, 1, 2, 3] and second[0][0][:2] == first[0][0]


def test_a_teammate_who_is_away_counts_in_no_loss_and_no_episode():
    model = tiny(env=TeamPlay(pair))
    log = log_of(model, BATCH)
    segment = model._trainer.collector.segment
    rounds = np.arange(HORIZON) % 5
    np.testing.assert_array_equal(segment.valid, np.column_stack([rounds >= 0, (rounds == 1) | (rounds == 2)]))
    np.testing.assert_array_equal(segment.terminated, np.column_stack([rounds == 4, rounds == 2]))
    assert segment.starts[:-1][rounds == 1, 1].all() and not segment.starts[:-1][rounds == 2].any()
    np.testing.assert_array_equal(segment.rewards[segment.valid], segment.actions[segment.valid])
    assert log["EpLenMean"] == 3.5
    assert sorted(evaluate_policy(model, TeamPlay(pair), 4, return_episode_rewards=True)[1]) == [2, 2, 5, 5]


@pytest.mark.parametrize("make", [lambda: SelfPlay(Relay, 2), lambda: TeamPlay(pair)])
def test_an_off_policy_algorithm_plays_legally_too(make):
    model = tiny("DQN", env := make()).learn(3 * BATCH)
    assert len(env.get_attr("moves")[0]) >= 3 * HORIZON and model._trainer.state.iterations == 3


@pytest.mark.parametrize("kind", [SelfPlay, TeamPlay])
def test_players_with_different_spaces_are_named(kind):
    class Uneven(Relay):
        def action_space(self, agent):
            return spaces.Discrete(4 if agent == "player_2" else 3)

    with pytest.raises(ValueError, match=r"action_space of 'player_2' is Discrete\(4\), and that of 'player_0'"):
        kind(Uneven())


def test_other_mistakes_are_named(monkeypatch):
    with pytest.raises(TypeError, match="expected a PettingZoo game"):
        SelfPlay(gymnasium.make("CartPole-v1"))
    with pytest.raises(ValueError, match="did you mean 'player_2'"):
        SelfPlay(Relay, seat="player2")
    with pytest.raises(ValueError, match="take turns"):
        TeamPlay(tic_tac_toe)
    with pytest.raises(ValueError, match="a wrapper around SelfPlay"):
        tiny(env=VecFrameStack(SelfPlay(Relay, 2), 2)).learn(BATCH)
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[games\]"'):
        SelfPlay(Relay)


def test_a_teams_critic_sees_the_state_and_its_actor_does_not():
    env = TeamPlay(Relay, with_state=True)
    model = PPO1("MlpLstmPolicy", env, timesteps_per_actorbatch=8, policy_kwargs={"n_lstm": 4}, seed=0).learn(24)
    env.reset()
    seen = env.step(np.argmax(env.action_masks(), axis=1))[0]
    assert seen["state"].tolist() == [[1]] * 3
    other = seen | {"state": seen["state"] + 3}
    np.testing.assert_array_equal(model.action_probability(seen), model.action_probability(other))
    start = (model.initial_state, np.ones(3))
    assert (model.policy_pi.value(seen, *start) != model.policy_pi.value(other, *start)).all()
    assert model.predict({"observation": seen["observation"]}, action_masks="all")[0].shape == (3,)
