import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm.common import identity_env
from stable_baselines_lstm.common.env_checker import check_env
from stable_baselines_lstm.common.vec_env import DummyVecEnv
from tests.common.vec_toys import Counter, Nested

VECTOR = np.zeros(2, np.float32)


class Fixed:
    """A sound environment, but for what it is given."""

    def __init__(self, first=VECTOR, result=None, **attributes):
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Discrete(2)
        self.first = first
        self.result = result or (first, 0.0, False, {})
        vars(self).update(attributes)

    def reset(self):
        return self.first

    def step(self, action):
        return self.result


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "env",
    [
        Fixed(),
        Fixed(np.zeros(2), (np.zeros(2), np.float32(1), np.True_, {})),
        Counter(),
        gymnasium.make("CartPole-v1"),
        gymnasium.make("FrozenLake-v1"),
        identity_env.IdentityEnv(3),
        identity_env.IdentityEnvBox(),
        identity_env.IdentityEnvMultiBinary(3),
        identity_env.IdentityEnvMultiDiscrete(3),
    ],
)
def test_a_sound_environment_passes_in_silence(env):
    assert check_env(env) is None


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (object(), "no observation_space"),
        (DummyVecEnv([Counter]), "vectorised"),
        (Fixed(observation_space=3), "expected a Box"),
        (Fixed(observation_space=spaces.Text(3)), "Text"),
        (Fixed(action_space=spaces.Text(3)), "action space"),
        (Fixed([0, 0]), "list; expected a NumPy array"),
        (Fixed(np.zeros(3)), r"shape \(3,\); expected \(2,\)"),
        (Fixed(VECTOR + 2), "outside its space"),
        (Fixed(VECTOR + 0.5, observation_space=spaces.MultiBinary(2)), "outside its space"),
        (Fixed(0.0, observation_space=spaces.Discrete(2)), "expected an int"),
        (Fixed({"eye": 0}, observation_space=Nested().observation_space), "keys"),
        (Fixed((VECTOR, 0), observation_space=Nested().observation_space["arm"]), r"observation\[0\] is"),
        (Fixed(result=(VECTOR, 0.0, False)), r"step\(\) returned"),
        (Fixed(result=(VECTOR * np.nan, 0.0, False, {})), r"step\(\)'s observation holds a NaN"),
        (Fixed(result=(VECTOR, VECTOR, False, {})), "expected a float"),
        (Fixed(result=(VECTOR, np.inf, False, {})), "finite"),
        (Fixed(result=(VECTOR, 0.0, False, 0, {})), "expected a bool"),
        (Fixed(result=(VECTOR, 0.0, False, None)), "expected a dict"),
        (Fixed(action_masks=lambda: [True] * 3), r"shape \(3,\); expected \(2,\)"),
        (Fixed(action_masks=lambda: np.zeros(2)), "leaves no legal action"),
    ],
)
def test_a_fault_is_named(env, words):
    with pytest.raises(AssertionError, match=words):
        check_env(env, warn=False)


def image(low, high, shape, dtype):
    return Fixed(np.zeros(shape, dtype), observation_space=spaces.Box(low, high, shape, dtype))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("env", "words"),
    [
        (image(0, 255, (40, 40, 1), np.float32), "use uint8"),
        (image(0, 1, (40, 40, 1), np.uint8), "not 0 and 255"),
        (image(0, 255, (3, 40, 40), np.uint8), "channels last"),
        (image(0, 1, (3, 3), np.float32), "flatten"),
        (Fixed(action_space=spaces.Box(0, 1, (1,))), "rescale"),
    ],
)
def test_advice_comes_only_if_wanted(env, words):
    check_env(env, warn=False)
    with pytest.warns(UserWarning, match=words):
        check_env(env)


def test_only_legal_actions_are_tried():
    taken = []
    env = Fixed(action_space=spaces.MultiDiscrete([2, 3], start=[5, 0]), action_masks=lambda: [[0, 1], [0, 0, 1]])
    env.step = lambda action: taken.append(action.tolist()) or env.result
    check_env(env)
    assert taken == [[6, 2]] * 10


def test_declared_render_modes_are_tried():
    check_env(gymnasium.make("CartPole-v1"), skip_render_check=False)
    with pytest.raises(AssertionError, match="rgb_array"):
        check_env(Fixed(metadata={"render.modes": ["rgb_array"]}, render=lambda mode: None), skip_render_check=False)
    with pytest.warns(UserWarning, match="no render modes"):
        check_env(Fixed(), skip_render_check=False)
