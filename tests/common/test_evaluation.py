from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from stable_baselines_lstm._engine.envs.borrowing import Claim
from stable_baselines_lstm.bench import Monitor
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tests.support.scripted import Clock, Counter, OldClock
from tests.training.tiny import Walk, tiny, walks

pytestmark = pytest.mark.quick

BATCHES = {
    "list": lambda makers: [make() for make in makers],
    "VecEnv": DummyVecEnv,
    "next-step autoreset": SyncVectorEnv,
    "same-step autoreset": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP),
}


def clocks(kind, *lengths):
    return BATCHES[kind]([partial(Clock, length) for length in lengths])


@pytest.mark.parametrize("kind", [Clock, OldClock])
def test_memory_is_carried_through_an_episode_and_cleared_after_it(kind):
    assert evaluate_policy(Counter(), kind(4), 3, return_episode_rewards=True) == ([4, 4, 4], [4, 4, 4])


@pytest.mark.parametrize("kind", BATCHES)
def test_each_environment_has_its_own_memory_and_an_even_share_of_episodes(kind):
    returns, lengths = evaluate_policy(Counter(), clocks(kind, 1, 3, 20), 8, return_episode_rewards=True)
    assert sorted(returns) == sorted(lengths) == [1, 1, 1, 3, 3, 3, 20, 20]


def test_there_can_be_fewer_episodes_than_environments():
    assert evaluate_policy(Counter(), clocks("VecEnv", 6, 2, 1), 2) == (4, 2)


def test_a_hand_written_policy_gets_single_observations():
    class Reader:
        def predict(self, observation, state=None, deterministic=False):
            return int(observation["time"][0]) if deterministic else 99, None

    space = gymnasium.spaces.Dict(time=Clock().observation_space)
    env = gymnasium.wrappers.TransformObservation(Clock(3), lambda time: {"time": time}, space)
    assert evaluate_policy(Reader(), env, 2) == (3, 0)
    assert evaluate_policy(Reader(), env, 2, deterministic=False) == (0, 0)


class MaskedClock(Clock):
    def action_masks(self):
        return np.arange(100) == self.time


@pytest.mark.parametrize("make", [MaskedClock, lambda: DummyVecEnv([MaskedClock] * 2)])
def test_the_current_action_masks_reach_predict(make):
    class Obedient:
        def predict(self, observation, state=None, deterministic=False, *, action_masks):
            return np.argmax(action_masks, axis=-1), None

    assert evaluate_policy(Obedient(), make(), 4) == (3, 0)


def test_a_single_environment_is_seen_and_left_as_its_episode_ended():
    class Drawn(Clock):
        def render(self):
            frames.append(self.time)

    frames = []
    seen = []
    env = Monitor(Drawn(2), None, allow_early_resets=False)
    for _ in range(2):
        evaluate_policy(Counter(), env, 2, render=True, callback=lambda found, _: seen.append(found["env"].time))
    assert frames == seen == [1, 2] * 4


def test_the_callback_sees_only_counted_steps_and_each_as_a_batch_of_one():
    def watch(found, _):
        seen.append((found["env_index"], found["done"].tolist(), len(found["_info"]), found["episode_reward"]))

    seen = []
    evaluate_policy(Counter(), clocks("next-step autoreset", 1, 2), 3, callback=watch)
    assert seen == [(0, [True], 1, 1), (1, [False], 1, 1), (1, [True], 1, 2), (0, [True], 1, 1)]


def test_normalisation_is_frozen_meanwhile_even_if_evaluation_fails():
    normalized = VecNormalize(clocks("VecEnv", 3), norm_reward=False)
    env = VecFrameStack(normalized, 2)
    count = normalized.obs_rms.count
    assert evaluate_policy(Counter(), env, 2) == (3, 0)
    with pytest.raises(ZeroDivisionError):
        evaluate_policy(Counter(), env, callback=lambda *_: 1 / 0)
    assert normalized.obs_rms.count == count
    assert normalized.training


def test_a_collector_learns_that_its_environment_was_used():
    env = Clock()
    claim = Claim(env)
    evaluate_policy(Counter(), Clock(), 1)
    assert not claim.disturbed
    evaluate_policy(Counter(), DummyVecEnv([lambda: env]), 1)
    assert claim.disturbed


def test_the_mean_must_exceed_the_threshold():
    assert evaluate_policy(Counter(), Clock(3), reward_threshold=2.9) == (3, 0)
    with pytest.raises(AssertionError, match=r"mean return is 3\.00; expected more than 3\.00"):
        evaluate_policy(Counter(), Clock(3), reward_threshold=3)


@pytest.mark.parametrize("count", [0, -1, 2.5, "3", None])
def test_a_bad_number_of_episodes_is_refused(count):
    with pytest.raises(ValueError, match="n_eval_episodes is"):
        evaluate_policy(Counter(), Clock(), count)


@pytest.mark.parametrize(
    "make", [Walk, walks, lambda: [Walk(), Walk()], lambda: gymnasium.vector.SyncVectorEnv([Walk] * 2)]
)
def test_a_seed_repeats_the_episodes_and_leaves_the_models_own_sampling_alone(make):
    model = tiny()
    twin = tiny()
    env = make()
    first, other, again = (
        evaluate_policy(model, env, 4, False, return_episode_rewards=True, seed=x) for x in (1, 2, 1)
    )
    assert first == again != other
    np.testing.assert_array_equal(*(one.predict(np.zeros((50, 2)))[0] for one in (model, twin)))
