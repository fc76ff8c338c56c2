import numpy as np
import pytest
from gymnasium import spaces

from tests.features.support import BLANK, Bandit, Reporting, quick, score, with_logits


def recurrent(env, previous_action=True, **settings):
    policy_kwargs = {"n_lstm": 8, "net_arch": ["lstm"], "previous_action": previous_action}
    return quick(env, "MlpLstmPolicy", policy_kwargs, **settings)


@pytest.mark.parametrize(
    ("space", "logits", "stored"),
    [
        (spaces.Discrete(3, start=4), [0, 0, 1], [0, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 0], [0, 1, 1, 0, 0]),
        (spaces.MultiBinary(2), [1, -1], [0, 1, 1, 0]),
        (spaces.Box(-1, 1, (2,)), [0.5, -7], [0.5, -1]),
    ],
)
def test_the_state_ends_with_the_action_that_the_environment_gets(space, logits, stored):
    _, state = with_logits(recurrent(Reporting(space)), logits).predict(BLANK, deterministic=True)
    assert state[0, 16:].tolist() == stored


def test_the_lstm_sees_it_as_further_inputs_until_an_episode_opens():
    model = recurrent(Bandit(), normalize_observations=False)
    wider = Bandit()
    wider.observation_space = spaces.Box(-1, 1, (4,))
    plain = recurrent(wider, previous_action=False, normalize_observations=False)
    plain.load_parameters(model.get_parameters())
    memory = np.random.default_rng(0).normal(size=(2, 16))
    _, found = model.predict([[0.5]] * 2, np.hstack([memory, [[0, 1, 0]] * 2]), mask=[False, True])
    _, expected = plain.predict([[0.5, 0, 1, 0], [0.5, 0, 0, 0]], memory, mask=[False, True])
    assert found[:, :16] == pytest.approx(expected, abs=1e-6)


class Echo(Bandit):
    """A mask forces the first action, and nothing shows it. Repeating it pays."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forced = self.np_random.integers(3)
        self.asking = False
        return BLANK, {"action_mask": np.arange(3) == self.forced}

    def step(self, action):
        answered = self.asking
        self.asking = True
        return BLANK + 1, float(answered and action == self.forced), answered, False, {}


def test_a_task_is_learned_with_the_previous_action_and_not_without():
    assert score(recurrent(Echo()).learn(2000)) == 1
    assert score(recurrent(Echo(), previous_action=False).learn(2000)) < 0.5


def test_a_feed_forward_policy_refuses_it():
    with pytest.raises((ValueError, TypeError), match="previous_action"):
        quick(Bandit(), policy_kwargs={"previous_action": True})
