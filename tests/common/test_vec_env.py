"""What DummyVecEnv and SubprocVecEnv both promise, and the base classes."""

import copy
import io
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
from stable_baselines_lstm.common.vec_env import (
    DummyVecEnv,
    NotSteppingError,
    SubprocVecEnv,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)
from stable_baselines_lstm.common.vec_env.util import copy_obs_dict, dict_to_obs, obs_space_info
from tests.common.vec_toys import Counter, Nested, Script

pytestmark = pytest.mark.quick


@pytest.fixture(params=["dummy", "subproc"])
def vectorize(request):
    made = []

    def make(*factories):
        made.append(DummyVecEnv(factories) if request.param == "dummy" else SubprocVecEnv(factories))
        return made[-1]

    yield make
    for venv in made:
        venv.close()


class Passing(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def test_an_episodes_end_resets_and_says_how_it_ended(vectorize):
    venv = vectorize(partial(Counter, 2), partial(Counter, 2, True, False), partial(Counter, 2, True, True))
    opening = venv.reset()
    assert np.array(venv.action_masks()).tolist() == [[True, False]] * 3
    middle, _, dones, first_infos = venv.step([0] * 3)
    masks = venv.action_masks()
    assert not dones.any() and "terminal_observation" not in first_infos[0]
    last, rewards, dones, infos = venv.step([1] * 3)

    assert [batch[0].tolist() for batch in (opening, middle, last)] == [[0, 1], [1, 1], [0, 2]]
    assert (last.dtype, rewards.dtype, dones.dtype) == (np.float32, np.float32, bool)
    assert rewards.tolist() == [2] * 3 and dones.all()
    assert [info["TimeLimit.truncated"] for info in infos] == [False, True, False]
    # The environment has overwritten all of these since.
    assert infos[0]["terminal_observation"].tolist() == [2, 1]
    assert (first_infos[0]["rewards"], infos[0]["rewards"]) == ({"step": 1}, {"step": 2})
    assert masks[0].tolist() == [False, True]


def test_masks_are_those_of_the_new_episode_and_follow_other_calls(vectorize):
    class ByMethod(Counter):
        def action_masks(self):
            return self.mask

    venv = Passing(vectorize(partial(ByMethod, 1)))
    venv.reset()
    venv.step([0])
    assert venv.action_masks()[0].tolist() == [True, False]
    venv.set_attr("mask", np.array([True, True]))
    assert venv.action_masks()[0].tolist() == [True, True]


def test_attributes_and_methods_reach_through_gymnasiums_wrappers(vectorize):
    venv = Passing(vectorize(*[lambda: gymnasium.wrappers.TimeLimit(Counter(), 50)] * 2))
    venv.set_attr("length", 1, indices=np.int64(1))
    assert venv.get_attr("length") == [3, 1]
    assert venv.get_attr("length", [1, 0, -1]) == [1, 3, 1]
    assert venv.env_method("add", 2, right=3, indices=0) == [5]
    venv.set_attr("new", lambda: 7)
    assert [function() for function in venv.get_attr("new")] == [7, 7]
    with pytest.raises(AttributeError, match="absent"):
        venv.get_attr("absent")
    with pytest.raises(IndexError, match="numbered 0 to 1"):
        venv.get_attr("length", [0, 2])
    venv.reset()
    assert venv.step([0, 0])[2].tolist() == [False, True]


def test_nested_observations_are_seeded_one_by_one_and_batched_leaf_by_leaf(vectorize):
    venv = vectorize(Nested, Nested)
    assert venv.seed(5) == [5, 6]
    batch = venv.reset()
    for index in range(2):
        alone = Nested().reset(seed=5 + index)[0]
        np.testing.assert_equal((batch["arm"][0][index], batch["arm"][1][index]), alone["arm"])
        np.testing.assert_array_equal(batch["eye"][index], alone["eye"], strict=True)
    first, second = venv.seed()
    assert second == first + 1


def test_a_restored_stack_of_wrappers_goes_on_bit_for_bit(vectorize):
    def make(seed):
        venv = VecCheckNan(VecFrameStack(Passing(VecNormalize(VecFrameStack(vectorize(Nested, Nested), 2))), 2))
        venv.seed(seed)
        return venv

    unbroken = make(0)
    resumed = make(9)
    file = io.BytesIO()
    unbroken.reset()
    for _ in range(6):
        unbroken.step([0, 1])
    write_archive(file, "state", unbroken.state_dict())
    assert resumed.load_state_dict(read_archive(file, "state"))
    for _ in range(6):
        np.testing.assert_equal(resumed.step([1, 0]), unbroken.step([1, 0]))


@pytest.mark.parametrize("state", [None, {}, DummyVecEnv([Counter] * 3).state_dict()])
def test_a_missing_or_foreign_state_still_tells_every_log_to_continue(state):
    class Logged(Counter):
        continued = False

        def continue_log(self):
            self.continued = True

    venv = VecFrameStack(VecNormalize(DummyVecEnv([Logged] * 2)), 2)
    assert not venv.load_state_dict(state)
    assert venv.get_attr("continued") == [True, True]


def test_old_gyms_environment_gets_gymnasiums_spaces():
    import gym

    class Old(gym.Env):
        observation_space = gym.spaces.Discrete(100)
        action_space = gym.spaces.Box(-1, 1, (1,))

        def seed(self, seed):
            self.shown = seed

        def reset(self):
            return self.shown

        def step(self, action):
            return 0, action * 2, True, {"TimeLimit.truncated": True}

    venv = DummyVecEnv([Old, Old])
    venv.seed(40)
    observations, rewards, _, infos = venv.step(np.array([[0.5], [0.25]]))
    assert venv.observation_space == spaces.Discrete(100)
    assert (observations.tolist(), rewards.tolist()) == ([40, 41], [1, 0.5])
    assert infos[0] == {"TimeLimit.truncated": True, "terminal_observation": 0}


def test_an_environment_put_into_envs_is_the_one_that_steps():
    venv = DummyVecEnv([Counter])
    venv.envs[0] = gymnasium.wrappers.TransformReward(venv.envs[0], lambda reward: -reward)
    venv.reset()
    venv.step([0])
    assert venv.buf_rews.tolist() == [-1]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: DummyVecEnv([]), TypeError, "list of functions"),
        (lambda: DummyVecEnv([Counter()]), TypeError, r"\[lambda: env\]"),
        (lambda: SubprocVecEnv(Counter), TypeError, "list of functions"),
        (lambda: DummyVecEnv([lambda: DummyVecEnv([Counter])]), TypeError, "single environment"),
        (lambda: VecNormalize(Counter()), TypeError, "wraps a VecEnv"),
        (lambda: DummyVecEnv([Counter]).step(0), ValueError, r"\[action\]"),
        (lambda: DummyVecEnv([Counter]).step_wait(), NotSteppingError, "step_async"),
        (lambda: DummyVecEnv([lambda: Script([([1, 2], 0)])]).step([0]), ValueError, "does not fit its space"),
        (lambda: DummyVecEnv([lambda: Script([(0, None)])]).step([0]), ValueError, "reward None"),
        (lambda: DummyVecEnv([Nested, Counter]).reset(), ValueError, "no entry 'arm'"),
    ],
)
def test_a_mistake_is_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_what_upstream_let_pass_in_silence_is_named():
    shared = Counter()
    with pytest.raises(ValueError, match="same object"):
        DummyVecEnv([lambda: shared] * 2)
    venv = DummyVecEnv([type(shared)] * 2)
    venv.reset()
    with pytest.warns(UserWarning, match="3 actions for 2"):
        venv.step([0, 0, 0])


def test_a_wrapper_finds_inner_attributes_unless_they_are_ambiguous():
    inner = DummyVecEnv([Counter])
    venv = Passing(VecFrameStack(VecNormalize(inner), 2))
    assert (venv.n_stack, venv.gamma, venv.envs, venv.unwrapped) == (2, 0.99, inner.envs, inner)
    assert not hasattr(venv, "absent")
    assert copy.copy(venv).n_stack == 2
    with pytest.raises(AttributeError, match=r"ambiguous.*VecFrameStack"):
        Passing(VecFrameStack(venv, 3)).n_stack  # noqa: B018


def test_a_vec_env_written_for_upstream_needs_no_new_methods():
    class Own(VecEnv):
        reset = step_async = step_wait = close = get_attr = set_attr = env_method = seed = None

    venv = Passing(Own(2, spaces.Discrete(2), spaces.Discrete(2)))
    assert (venv.action_masks(), venv.state_dict(), venv.load_state_dict({})) == ([None, None], {}, False)
    with pytest.warns(UserWarning, match="get_images"):
        assert venv.render() is None


def test_util_takes_an_observation_apart_and_back():
    space = Nested().observation_space["arm"]
    assert obs_space_info(space) == ([0, 1], {0: (2,), 1: ()}, {0: np.float32, 1: np.int64})
    parts = {0: np.ones(2), 1: np.array(2)}
    copied = dict_to_obs(space, copy_obs_dict(parts))
    np.testing.assert_equal(copied, (parts[0], 2))
    assert copied[0] is not parts[0]
    assert dict_to_obs(space[0], {None: parts[0]}) is parts[0]
    with pytest.raises(ValueError, match="keys"):
        dict_to_obs(space[0], parts)
