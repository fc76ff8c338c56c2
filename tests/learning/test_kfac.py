"""Each layer's statistics and K-FAC's step, against Fisher matrices from finite differences."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.lib.stride_tricks import sliding_window_view

from stable_baselines_lstm import A2C, ACKTR, PPO2, SAC
from stable_baselines_lstm.memory._choice import KINDS
from stable_baselines_lstm.optimizers import KFAC, LayerwiseOptimizer
from tests.learning.support import Noise, jitter, weights_of

ONLY_THE_POLICY = {"vf_coef": 0, "ent_coef": 0, "lr_schedule": "constant", "seed": 0}


class Spy(LayerwiseOptimizer):
    """Keeps what it is shown, and takes no step."""

    def __init__(self, value_noise=0.0):
        self.value_noise = value_noise

    def direction(self, gradient, curvature, stepsize):
        Spy.gradient = gradient.copy()
        Spy.layers = {layer.name: layer for layer in curvature.layers}
        Spy.diagonal = curvature.diagonal
        return 0 * gradient


def rollout_of(model, iterations=1):
    """The last of them."""
    segments = []

    def note(variables, _):
        segments.append(variables)

    model.learn(iterations * model.n_batch, note)
    return segments[-1]["seg"]


def gradient_at_zero(function, shape):
    """[*shape, *that of the result], by central differences."""
    nudges = 1e-5 * np.eye(np.prod(shape)).reshape(-1, *shape)
    found = np.array([function(nudge) - function(-nudge) for nudge in nudges]) / 2e-5
    return found.reshape(*shape, *found.shape[1:])


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def log_policy(weights, observations, name, change):
    """Of a network with one hidden layer, when `change` is added to one array."""
    w = {key: x + (change if key == name else 0.0) for key, x in weights.items()}
    hidden = np.tanh(observations @ w["model/pi_fc0/w:0"].astype(float) + w["model/pi_fc0/b:0"])
    return log_softmax(hidden @ w["model/pi/w:0"] + w["model/pi/b:0"])


class Still(Noise):
    """Its observation never changes, so each layer's block of the Fisher matrix is exactly a Kronecker product."""

    def _info(self):
        self.observation_space.sample = lambda: np.float32([1, -0.5, 2])
        return {}

    def reset(self, **options):
        super().reset(**options)
        return self.observation_space.sample(), {}


def step_and_exact_fisher(env):
    """By array: the step, the gradient, and the Fisher matrix over all actions."""
    optimizer = KFAC(momentum=0, kl_clip=1e9, damping=0.01, value_noise=0)
    model = ACKTR("MlpPolicy", env, n_steps=20_000, learning_rate=1, policy_kwargs={"layers": [3]}, **ONLY_THE_POLICY)
    model.optimizer = optimizer
    model.gamma = 0
    before = weights_of(jitter(model))
    segment = rollout_of(model)
    observations = segment["observations"].astype(float)
    actions = segment["actions"]
    advantages = segment["rewards"] - segment["vpred"]
    probabilities = np.exp(log_policy(before, observations, None, 0))
    for name in (name for name in before if "/pi" in name):
        scores = gradient_at_zero(lambda x, name=name: log_policy(before, observations, name, x), before[name].shape)
        scores = scores.reshape(-1, *probabilities.shape)
        fisher = np.einsum("ita,jta,ta->ij", scores, scores, probabilities) / len(actions)
        gradient = scores[:, np.arange(len(actions)), actions] @ advantages / len(actions)
        yield (model.get_parameters()[name] - before[name]).ravel(), gradient, fisher


def test_the_step_is_the_natural_gradient_where_the_exact_fisher_matrix_has_kronecker_blocks():
    for step, gradient, fisher in step_and_exact_fisher(Still()):
        exact = np.linalg.solve(fisher + 0.01 * np.eye(len(fisher)), gradient)
        assert np.linalg.norm(step - exact) < 0.05 * np.linalg.norm(exact)  # it samples the actions


def test_elsewhere_it_gains_nearly_what_the_natural_gradient_does_for_its_divergence():
    def gain(direction):
        return direction @ gradient / np.sqrt(direction @ damped @ direction)

    for step, gradient, fisher in step_and_exact_fisher(Noise()):
        damped = fisher + 0.01 * np.eye(len(fisher))
        assert gain(step) > 0.95 * gain(np.linalg.solve(damped, gradient))


def test_a_long_step_is_shortened_to_the_trust_region():
    model = ACKTR(
        "MlpPolicy", Still(), n_steps=20_000, learning_rate=50, policy_kwargs={"layers": []}, **ONLY_THE_POLICY
    )
    model.optimizer = KFAC(momentum=0, kl_clip=1e-4, damping=1e-4, value_noise=0)
    observation = np.float32([1, -0.5, 2])
    before = jitter(model).action_probability(observation)
    after = model.learn(model.n_batch).action_probability(observation)
    # The kernel and the bias each take half of the bound, and here they move the logits the same way.
    assert before @ np.log(before / after) == pytest.approx(1e-4, rel=0.1)


def test_an_lstms_factors_follow_the_gradient_back_through_time_and_past_steps_that_do_not_count():
    network = {"n_lstm": 2, "net_arch": ["lstm"]}
    env = Noise(counting=0.6)
    model = jitter(A2C("MlpLstmPolicy", env, n_steps=12, optimizer=Spy(), policy_kwargs=network, **ONLY_THE_POLICY))
    w = {name.removeprefix("model/").removesuffix(":0"): x.astype(float) for name, x in weights_of(model).items()}
    segment = rollout_of(model)
    entering = np.zeros((12, 2))

    def log_likelihood(nudges):
        cell = hidden = np.zeros(2)
        total = 0.0
        for t, x in enumerate(segment["observations"]):
            cell, hidden = (state * ~segment["episode_starts"][t] for state in (cell, hidden))
            entering[t] = hidden
            i, f, o, g = np.split(x @ w["lstm1/wx"] + hidden @ w["lstm1/wh"] + w["lstm1/b"] + nudges[t], 4)
            cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            hidden = np.tanh(cell) / (1 + np.exp(-o))
            logits = hidden @ w["pi/w"] + w["pi/b"]
            total += segment["valid"][t] * log_softmax(logits)[segment["actions"][t]]
        return total

    by_gate = gradient_at_zero(log_likelihood, (12, 8))
    assert 0 < segment["valid"].sum() < 12 and by_gate[~segment["valid"]].any()
    for name, inputs in (("wx", segment["observations"]), ("wh", entering)):
        layer = Spy.layers[f"model/lstm1/{name}:0"]
        np.testing.assert_allclose(layer.inputs, inputs.T @ inputs / 12, atol=1e-4)
        np.testing.assert_allclose(layer.outputs, by_gate.T @ by_gate / segment["valid"].sum(), atol=1e-5)
    (start,) = np.flatnonzero(Spy.diagonal)[:1]
    np.testing.assert_allclose(Spy.diagonal[start : start + 8], by_gate.sum(0) ** 2 / segment["valid"].sum(), atol=1e-5)


class Endless(Noise):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, False, info


def assert_is_the_gradients_outer_product(layer, advantage):
    """As it is for one step."""
    gradient = Spy.gradient[layer.kernel].reshape(len(layer.inputs), -1) / advantage
    assert gradient.any(), layer.name
    limit = 1e-3 * np.abs(gradient).max() ** 2
    np.testing.assert_allclose(
        layer.inputs * layer.outputs.trace(), gradient @ gradient.T, 1e-3, limit, err_msg=layer.name
    )
    np.testing.assert_allclose(
        layer.outputs * layer.inputs.trace(), gradient.T @ gradient, 1e-3, limit, err_msg=layer.name
    )


def last_advantage(model, iterations):
    segment = rollout_of(model, iterations)
    return (segment["rewards"] - segment["vpred"]).item(), segment


def test_every_matrix_of_every_memory_has_its_factors():
    network = {"memory": list(KINDS), "n_lstm": 4, "layer_norm": True, "net_arch": ["lstm"]}
    settings = {"n_steps": 1, "gamma": 0, "max_grad_norm": None, "optimizer": Spy(), **ONLY_THE_POLICY}
    model = jitter(A2C("MlpLstmPolicy", Endless(), policy_kwargs=network, **settings))
    advantage, _ = last_advantage(model, iterations=3)
    assert Spy.layers.keys() == {name for name, x in weights_of(model).items() if x.ndim == 2}
    for name, layer in Spy.layers.items():
        if "/vf/" not in name:
            assert_is_the_gradients_outer_product(layer, advantage)


def test_a_convolutions_inputs_are_its_patches():
    env = Endless(spaces.Box(0, 255, (20, 20, 1), np.uint8))
    settings = {"n_steps": 1, "gamma": 0, "max_grad_norm": None, "optimizer": Spy(), **ONLY_THE_POLICY}
    model = jitter(A2C("CnnPolicy", env, policy_kwargs={"cnn_extractor": "small"}, **settings))
    advantage, segment = last_advantage(model, iterations=1)
    patches = sliding_window_view(segment["observations"][0, ..., 0] / 255, (8, 8))[::4, ::4].reshape(-1, 64)
    np.testing.assert_allclose(Spy.layers["model/c1/w:0"].inputs, patches.T @ patches / len(patches), atol=1e-5)
    assert_is_the_gradients_outer_product(Spy.layers["model/c2/w:0"], advantage)  # which has one patch


def test_the_critics_factor_is_the_variance_of_its_noise():
    A2C("MlpPolicy", Noise(), n_steps=20_000, optimizer=Spy(2.0), policy_kwargs={"layers": []}, seed=0).learn(20_000)
    assert Spy.layers["model/vf/w:0"].outputs.item() == pytest.approx(4, rel=0.05)


def test_a_trained_policy_is_spared_the_first_steps_that_no_trust_region_bounds():
    model = jitter(ACKTR("MlpPolicy", [Noise] * 8, policy_kwargs={"layers": []}, seed=0))
    observations = np.random.default_rng(0).uniform(-2, 6, (100, 3))
    before = model.action_probability(observations)
    after = model.learn(3 * model.n_batch).action_probability(observations)
    assert 0 < (before * np.log(before / after)).sum(1).mean() < 3 * model.kfac_clip


def test_it_serves_other_on_policy_algorithms_with_curiosity_and_is_saved_without_code(tmp_path):
    settings = {"n_steps": 8, "curiosity": 1.0, "policy_kwargs": {"layers": []}}
    model = jitter(PPO2("MlpPolicy", Noise(), optimizer=KFAC(damping=0.5), **settings))
    before = weights_of(model)
    model.learn(16).save(tmp_path / "model")
    assert all((x != before[name]).any() for name, x in weights_of(model).items())
    assert PPO2.load(tmp_path / "model").optimizer == KFAC(damping=0.5)
    with pytest.raises(ValueError, match="SAC cannot use KFAC"):
        SAC("MlpPolicy", gymnasium.make("Pendulum-v1"), optimizer=KFAC())
    with pytest.raises(ValueError, match="With others it is A2C"):
        ACKTR("MlpPolicy", Noise(), optimizer="adam")
