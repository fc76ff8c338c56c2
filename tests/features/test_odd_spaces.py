import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.features.support import BLANK, Reporting, quick, score, with_logits
from tests.learning import engine
from tests.learning.support import Noise

SHIFTED = spaces.Discrete(3, start=-1)
GRID = spaces.MultiDiscrete([[2, 3], [2, 2]], start=[[0, 5], [-4, 1]])
SWITCHES = spaces.MultiBinary((2, 2))


@pytest.mark.parametrize(
    ("space", "observation", "numbers"),
    [
        (SHIFTED, -1, [1, 0, 0]),
        (GRID, [[1, 7], [-4, 2]], [0, 1, 0, 0, 1, 1, 0, 0, 1]),
        (SWITCHES, [[0, 1], [1, 1]], [0, 1, 1, 1]),
    ],
)
def test_an_observation_is_encoded_from_its_start_in_row_order(space, observation, numbers):
    model = quick(Noise(space))
    places = 2 ** np.arange(len(numbers), dtype=np.float32)
    model.load_parameters({"model/vf/w:0": places[:, None]}, exact_match=False)
    assert model.value([observation]) == [places @ numbers]


@pytest.mark.parametrize(
    ("space", "odds", "mode", "probability"),
    [
        (SHIFTED, [2, 1, 1], -1, 1 / 2),
        (GRID, [1, 3, 1, 1, 2, 4, 1, 1, 9], [[1, 7], [-4, 2]], 3 / 4 * 1 / 2 * 4 / 5 * 9 / 10),
        (SWITCHES, [1 / 3, 3, 4, 9], [[0, 1], [1, 1]], 3 / 4 * 3 / 4 * 4 / 5 * 9 / 10),
    ],
)
def test_an_action_comes_in_the_spaces_own_shape_and_numbers(space, odds, mode, probability):
    model = with_logits(quick(Reporting(space)), np.log(odds))
    action = model.predict(BLANK, deterministic=True)[0]
    assert (action.tolist(), action.dtype) == (mode, space.dtype)
    assert model.action_probability(BLANK, actions=mode) == pytest.approx([probability])


@pytest.mark.parametrize("space", [SHIFTED, GRID, SWITCHES])
def test_a_rollout_gives_the_environment_actions_of_its_space(space):
    data = engine.rollouts(quick(Noise(space, space, masks=True)))[0]  # Noise checks each
    assert data.actions.min() == 0


def test_a_value_outside_a_shifted_space_is_refused():
    model = quick(Noise(SHIFTED, SHIFTED))
    with pytest.raises(ValueError, match=r"observation holds 2; expected a value in Discrete\(3, start=-1\)"):
        model.predict(2)
    with pytest.raises(ValueError, match=r"action \[2\]; expected one in Discrete\(3, start=-1\)"):
        model.action_probability(0, actions=2)


class Copy(gymnasium.Env):
    observation_space = action_space = GRID

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = GRID.start + self.np_random.integers(GRID.nvec)
        return self.shown, {}

    def step(self, action):
        return self.shown, np.mean(action == self.shown), True, False, {}


def test_copying_a_shifted_grid_is_learned():
    model = quick(Copy())
    assert score(model) < 0.9
    assert score(model.learn(3000)) == 1
