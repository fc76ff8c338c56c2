"""ACER's targets and gradients, against the paper's equations worked one step at a time."""

import copy
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from stable_baselines_lstm import ACER, PPO2
from stable_baselines_lstm._engine.learning.learner import Learner
from stable_baselines_lstm.acer.acer_simple import policy_gradient, within_trust_region
from stable_baselines_lstm.common.evaluation import evaluate_policy
from tests.learning.support import Noise, jitter

GAMMA = 0.9
STEPS = 12


class Diary(gymnasium.Wrapper):
    """Notes each step under its observation, with μ as `model` gives it."""

    def reset(self, **options):
        self.observation, self.info = self.env.reset(**options)
        return self.observation, self.info

    def step(self, action):
        before = {"observation": self.observation, "legal": self.info["action_mask"], "action": int(action)}
        before["mu"] = estimates(self.model, before["observation"], before["legal"])[0][action]
        self.observation, reward, terminated, truncated, self.info = result = self.env.step(action)
        self.steps[before["observation"].tobytes()] = before | {
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "counts": self.info["loss_mask"],
            "next": (self.observation, self.info["action_mask"]),
        }
        return result


def estimates(model, observation, legal):
    """π and Q of a network with no hidden layer."""
    weights = model.get_parameters()
    odds = np.exp(observation @ weights["model/pi/w:0"] + weights["model/pi/b:0"]) * legal
    return odds / odds.sum(), observation @ weights["model/q/w:0"] + weights["model/q/b:0"]


def retraced(model, steps, step, horizon):
    """Eq. 5 for a step, after which `horizon` more of its sequence follow."""
    if step["terminated"]:
        return step["reward"]
    policy, q_values = estimates(model, *step["next"])
    later = policy @ q_values
    if not step["truncated"] and horizon:
        following = steps[step["next"][0].tobytes()]
        target = retraced(model, steps, following, horizon - 1)
        trace = min(1, policy[following["action"]] / following["mu"])
        later = later + trace * (target - q_values[following["action"]]) if following["counts"] else target
    return step["reward"] + GAMMA * later


@pytest.mark.parametrize("vectorize", [list, lambda envs: SyncVectorEnv([lambda env=env: env for env in envs])])
def test_each_target_is_retraces_through_ends_time_limits_and_all_masks(vectorize):
    steps = {}
    envs = [Diary(Noise(masks=True, counting=0.7)) for _ in range(2)]
    settings = {"n_steps": STEPS, "gamma": GAMMA, "replay_start": 0, "learning_rate": 0.3, "seed": 0}
    model = jitter(ACER("MlpPolicy", vectorize(envs), policy_kwargs={"layers": []}, **settings))
    for env in envs:
        env.model = model
        env.steps = steps
    checked = []
    descend = Learner.descend

    def check_and_descend(learner, terms, data, *given, **options):
        for column in range(2):
            rows = [steps.get(x.tobytes()) for x in data.observations["observation"][:-1, column]]
            # A next-step reset shows an episode's last observation twice, and the newest one has no step yet.
            places = [t for t, row in enumerate(rows) if row is not None][:STEPS]
            for number, t in enumerate(places):
                assert data.valid[t, column] == rows[t]["counts"]
                if rows[t]["counts"]:
                    expected = retraced(model, steps, rows[t], len(places) - number - 1)
                    assert data.returns[t, column, 0] == pytest.approx(expected, abs=1e-3)
                    checked.append(data.observations["observation"][t, column].tobytes())
        return descend(learner, terms, data, *given, **options)

    with mock.patch.object(Learner, "descend", check_and_descend):
        model.learn(6 * 2 * STEPS)
    assert set(checked) == {key for key, step in steps.items() if step["counts"]}
    assert len(checked) > 3 * len(set(checked))


def test_truncating_the_weights_leaves_the_expected_gradient_as_it_is():
    policy = np.array([0.7, 0.2, 0.1])
    behaviour = np.array([0.05, 0.15, 0.8])
    q_values = np.array([1.0, -2.0, 4.0])
    each = policy_gradient(policy, policy / behaviour, np.eye(3), q_retrace=q_values, q_values=q_values, c=1.2)
    np.testing.assert_allclose(behaviour @ each, q_values - policy @ q_values, rtol=1e-3)


def test_the_trust_region_changes_a_gradient_only_as_far_as_it_must():
    policy = np.array([0.5, 0.5])
    average = np.array([0.8, 0.2])  # so k = (−1.6, −0.4)
    gradients = np.array([[-3.0, 1.0], [3.0, 1.0]])
    found = within_trust_region(gradients, policy, average, delta=1.0)
    np.testing.assert_allclose(found, [[-1, 1.5], [3, 1]], atol=1e-4)


class Idle(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return *self.reset()[:1], 0.0, True, False, {}


@pytest.mark.parametrize("trust_region", [True, False])
def test_the_entropy_bonus_follows_the_gradient_of_the_mean_entropy(trust_region):
    model = ACER("MlpPolicy", Idle, policy_kwargs={"layers": []}, trust_region=trust_region, ent_coef=0.1, seed=0)
    logits = np.array([1.0, 0.0, -1.0])
    weights = {name: 0 * x for name, x in model.get_parameters().items()}
    model.load_parameters(weights | {"model/pi/b:0": logits})
    model.learning_rate, model.rprop_alpha = 1.0, 1.0  # RMSProp's mean square then stays 1
    policy = np.exp(logits) / np.exp(logits).sum()
    gradient = -policy * (np.log(policy) - policy @ np.log(policy))
    np.testing.assert_allclose(model.learn(20).get_parameters()["model/pi/b:0"] - logits, 0.1 * gradient, rtol=1e-3)


def test_the_average_network_follows_each_update():
    model = jitter(ACER("MlpPolicy", Noise(), policy_kwargs={"layers": []}, alpha=0.75, learning_rate=0.1, seed=0))
    state = model._trainer.state
    before = state.parameters.copy()
    model.learn(20)
    assert np.abs(state.parameters - before).max() > 0.01
    np.testing.assert_allclose(state.buffers["average_parameters"], 0.75 * before + 0.25 * state.parameters, atol=1e-6)


def test_a_states_value_is_the_mean_of_its_legal_actions_and_survives_a_copy():
    model = jitter(ACER("MlpPolicy", Noise(), policy_kwargs={"layers": []}))
    observation = np.float32([1, 2, -1])
    policy, q_values = estimates(model, observation, 1)
    model.set_env(None)
    assert copy.deepcopy(model).policy_pi.value(observation[None]) == pytest.approx(policy @ q_values, abs=1e-5)


def test_it_learns_to_remember_and_its_policy_loads_into_another_algorithm(tmp_path):
    model = ACER.recommended("Cue-v0", seed=0, verbose=0, policy_kwargs={"memory": "gated", "n_lstm": 16})
    model.learn(30_000).save(tmp_path / "model")
    other = PPO2.load(tmp_path / "model")
    assert evaluate_policy(other, gymnasium.make("Cue-v0"), 50, seed=1)[0] > 0.9
    assert other.n_steps == 128


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("Pendulum-v1", {}, "Box.*ACER expects a Discrete"),
        ("CartPole-v1", {"sequence_length": 4}, "set n_steps"),
        ("CartPole-v1", {"reward_streams": {"extrinsic": {}}}, "no reward_streams"),
    ],
)
def test_what_it_cannot_do_is_refused(env, settings, words):
    with pytest.raises(ValueError, match=words):
        ACER("MlpPolicy", env, **settings)
