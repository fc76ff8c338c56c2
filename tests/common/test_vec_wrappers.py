"""VecFrameStack, VecCheckNan, rendering and VecVideoRecorder."""

import warnings
from functools import partial

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest

from stable_baselines_lstm.bench import Monitor
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.identity_env import IdentityEnv
from stable_baselines_lstm.common.vec_env import DummyVecEnv, VecCheckNan, VecFrameStack, VecVideoRecorder
from tests.common.vec_toys import Counter, Nested, Script


def test_frames_are_stacked_oldest_first_and_cleared_at_an_episodes_end():
    venv = VecFrameStack(DummyVecEnv([partial(Counter, 2)]), 2)
    opening = venv.reset()
    middle = venv.step([0])[0]
    (last, _, _, [info]) = venv.step([0])
    assert [batch.tolist() for batch in (opening, middle, last)] == [[[0, 0, 0, 1]], [[0, 1, 1, 1]], [[0, 0, 0, 2]]]
    assert info["terminal_observation"].tolist() == [1, 1, 2, 1]
    assert venv.observation_space.high.tolist() == [100, 200, 100, 200]


def test_only_the_boxes_of_a_nested_observation_are_stacked():
    venv = VecFrameStack(DummyVecEnv([Nested]), 3)
    first = venv.reset()
    second = venv.step([0])[0]
    assert (second["arm"][0].shape, second["arm"][1].shape, second["eye"].shape) == ((1, 6), (1,), (1, 2, 2, 3))
    np.testing.assert_array_equal(second["eye"][..., 1], first["eye"][..., 2], strict=True)
    venv.step([0]), venv.step([0])
    assert venv.step([0])[3][0]["terminal_observation"] in venv.observation_space


@pytest.mark.parametrize(("env", "count", "words"), [(IdentityEnv, 2, "only Box"), (Counter, 0, "n_stack is 0")])
def test_an_impossible_stack_is_refused(env, count, words):
    with pytest.raises(ValueError, match=words):
        VecFrameStack(DummyVecEnv([env]), count)


@pytest.mark.parametrize(
    ("first", "step", "action", "words"),
    [
        (np.nan, (0, 0), 0, r"observations\[0, 0\] is nan; from reset"),
        (0, (np.inf, 0), 0.5, r"observations\[0, 0\] is inf; from step.*0\.5"),
        (0, (0, np.nan), 0, r"rewards\[0\] is nan"),
        (7, (0, 0), np.nan, r"actions\[0, 0\] is nan; from the agent.*7"),
    ],
)
def test_a_bad_number_is_traced_to_its_source(first, step, action, words):
    venv = VecCheckNan(DummyVecEnv([lambda: Script([step], first)]), raise_exception=True)
    with pytest.raises(ValueError, match=words):
        venv.reset()
        venv.step(np.array([[action]]))


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"warn_once": False}, 2), ({"check_inf": False}, 0)])
def test_how_often_an_infinity_is_warned_of(options, count):
    venv = VecCheckNan(DummyVecEnv([lambda: Script([(np.inf, 0)] * 2)]), **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        venv.step([0]), venv.step([0])
    assert len(caught) == count


class Lamp(Counter):
    """Draws in old gym's way: a picture with odd sides that brightens with each step."""

    def render(self, mode="human"):
        return np.full((15, 21, 3), 20 * self.shown[0], np.uint8) if mode == "rgb_array" else mode


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: Monitor(env, None), gymnasium.Wrapper])
def test_an_old_render_method_gets_its_mode_through_any_wrapper(wrap):
    assert DummyVecEnv([lambda: wrap(Lamp())]).render("ansi") == "ansi"
    assert DummyVecEnv([lambda: wrap(Lamp())] * 3).render("rgb_array").shape == (30, 42, 3)


@pytest.mark.parametrize(("count", "size"), [(1, (600, 400)), (2, (600, 800))])
def test_an_environment_made_without_a_render_mode_is_shown_in_a_window(count, size):
    import pygame

    venv = make_vec_env("CartPole-v1", count)
    venv.reset()
    venv.render()
    window = pygame.display.get_surface()
    assert window.get_size() == size
    np.testing.assert_array_equal(pygame.surfarray.array3d(window).swapaxes(0, 1), venv.render("rgb_array"))
    assert venv.get_attr("render_mode") == [None] * count
    venv.close()


def brightness(path):
    _, *frames = imageio_ffmpeg.read_frames(str(path))
    return [round(np.frombuffer(frame, np.uint8).mean() / 20) for frame in frames]


def test_videos_hold_the_steps_that_their_names_give(tmp_path):
    venv = VecVideoRecorder(DummyVecEnv([partial(Lamp, 99)]), tmp_path / "new", lambda step: step == 6, 3, "lamp")
    venv.reset()
    for step in range(7):
        venv.step([step % 2])
    state = venv.state_dict()
    del venv  # an unfinished video is kept
    assert {path.name: brightness(path) for path in (tmp_path / "new").iterdir()} == {
        "lamp-step-0-to-step-3.mp4": [0, 1, 2, 3],
        "lamp-step-6-to-step-9.mp4": [6, 7],
    }
    resumed = VecVideoRecorder(DummyVecEnv([partial(Lamp, 99)]), tmp_path, lambda step: False)
    assert resumed.load_state_dict(state) and resumed.step_id == 7


def test_filming_an_environment_that_cannot_draw_says_so(tmp_path):
    venv = VecVideoRecorder(DummyVecEnv([IdentityEnv]), tmp_path, lambda step: True)
    with pytest.raises(NotImplementedError, match="render_mode='rgb_array'"):
        venv.reset()
