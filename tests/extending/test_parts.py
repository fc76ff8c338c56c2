"""A user's memory, loss, optimiser and algorithm, through the public names alone."""

import io
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

from examples.next_observation_loss import NextObservation
from examples.reinforce import Reinforce
from stable_baselines_lstm import PPO1, TRPO, Model
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm.losses import Loss
from stable_baselines_lstm.memory import Lstm, Memory, dense
from stable_baselines_lstm.optimizers import Adam, AdamW, Optimizer, RMSProp
from tests.learning import engine
from tests.learning.oracle import PLAIN_DESCENT, descend
from tests.learning.support import ROLLOUT, assert_close, log_of, make, weights_of
from tests.training.tiny import BATCH, At, Walk, fingerprint, tiny, walks


def saved(model):
    model.save(file := io.BytesIO())
    return file


def steps_of(optimizer, gradients, stepsize=0.1):
    weights = np.ones(1)
    moments = {name: np.full(1, first) for name, first in optimizer.moments.items()}
    for count, gradient in enumerate(gradients, start=1):
        weights, moments = optimizer.step(numpy_ops, weights, np.full(1, gradient), moments, stepsize, count)
    return weights[0]


def test_the_optimisers_take_the_worked_steps():
    # With β₁ = β₂ = 1/2 and the gradients 2 and -4, the corrected moments are (2, 4) and then (-2, 12).
    assert steps_of(Adam(0.5, 0.5, 0.0), [2, -4]) == pytest.approx(1 - 0.1 * 2 / 4**0.5 + 0.1 * 2 / 12**0.5)
    assert steps_of(AdamW(0.5, 0.5, 0.0, weight_decay=2), [2]) == pytest.approx(0.8 - 0.1)
    # The mean square starts at 1: it becomes 5, and then 3.
    first = 0.1 * 3 / 6**0.5
    assert steps_of(RMSProp(0.5, 0.5, 1.0), [3, 1]) == pytest.approx(1 - first - (first / 2 + 0.1 / 4**0.5))


@dataclass(frozen=True)
class Lagging(Optimizer):
    """Takes the step before's gradient, and so reads a moment that it also overwrites."""

    moments: ClassVar = {"last": 0.0}

    def step(self, ops, weights, gradient, moments, stepsize, count):
        return weights - stepsize * count * moments["last"], {"last": gradient}


@pytest.mark.parametrize(
    "optimizer", [Adam(epsilon=1e-3), AdamW(epsilon=1e-3), RMSProp(momentum=0.5), Lagging()], ids=repr
)
def test_a_compiled_optimiser_does_what_its_formula_says(optimizer):
    model = make("lstm", optimizer=optimizer, optim_stepsize=0.01, adaptive_stepsize=False)
    data = engine.rollouts(model)[0]
    learner = engine.learner_of(model)
    terms = [engine.ValueLoss()]
    weights = learner.parameters(*engine.Role).copy()
    weights = weights[: len(learner.evaluate(terms, data).gradient)]
    moments = {name: np.full_like(weights, first) for name, first in optimizer.moments.items()}
    for count in (1, 2, 3):
        weights, moments = optimizer.step(
            numpy_ops, weights, learner.evaluate(terms, data).gradient, moments, 0.01, count
        )
        learner.descend(terms, data, 0.01)
    np.testing.assert_allclose(model._trainer.bound.flat[: len(weights)], weights, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["adamw", RMSProp(momentum=0.9), Lagging()], ids=repr)
def test_a_run_resumes_bit_for_bit_with_any_optimiser(optimizer, tmp_path):
    tiny(optimizer=optimizer).learn(3 * BATCH, At(2 * BATCH + 1, lambda _: False), checkpoint_dir=tmp_path)
    resumed = tiny(optimizer=optimizer).learn(3 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(resumed) == fingerprint(tiny(optimizer=optimizer).learn(3 * BATCH))


def test_the_librarys_own_parts_load_without_a_pickle():
    model = PPO1("LstmPolicy", Walk(), optimizer=RMSProp(0.5), policy_kwargs={"memory": [Lstm(3), "lstm"], "n_lstm": 2})
    loaded = PPO1.load(saved(model))
    assert (loaded.optimizer, loaded.policy_kwargs["memory"]) == (RMSProp(0.5), [Lstm(3), "lstm"])
    assert loaded.initial_state.shape == (1, 10)


class Paid(Loss):
    name = "paid"

    def per_step(self, ops, batch, outputs):
        return batch.rewards[:, 0] * (1 + outputs.values[:, 0])


def test_a_term_is_masked_weighted_and_logged():
    gradients = []
    for weight in (0.0, lambda remaining: 3 * remaining):
        model = make("lstm", environment={"counting": 0.6}, losses=[Paid(weight)], **PLAIN_DESCENT)
        data = engine.rollouts(model)[0]
        gradient, row = descend(model, data)
        gradients.append(gradient["model/vf/b:0"])
    rewards = data.rewards[data.valid]
    assert gradients[1] - gradients[0] == pytest.approx(3 * rewards.mean(), abs=1e-4)
    assert row["paid"] == pytest.approx((rewards * (1 + data.values[data.valid])).mean(), abs=1e-5)


def test_next_observations_are_those_before_a_reset():
    seen = []
    model = tiny(env=walks({step: lambda result: seen.append(result[0]) for step in range(99)}), losses=[Paid()])
    model.sequence_length = model.timesteps_per_actorbatch
    data = engine.rollouts(model)[0]
    assert data.starts[1:, 1].any()
    np.testing.assert_array_equal(data.next_observations["observation"][:, 1], seen)


@pytest.mark.parametrize("algorithm", [PPO1, TRPO])
def test_a_terms_head_learns_and_a_file_plays_without_the_term(algorithm):
    model = make("lstm", algorithm, losses=[NextObservation()])
    before = weights_of(model)["model/heads/prediction/w:0"]
    assert np.isfinite(log_of(model, ROLLOUT)["prediction_error"]).all()
    assert (weights_of(model)["model/heads/prediction/w:0"] != before).all()
    with pytest.warns(UserWarning, match="custom_objects={'losses'"):
        assert_close(weights_of(algorithm.load(saved(model))), weights_of(model), 0)
    assert algorithm.load(saved(model), losses=[NextObservation()]).losses == [NextObservation()]


def test_a_users_algorithm_resumes_and_loads(tmp_path):
    def build():
        return Model("MlpPolicy", walks(), Reinforce(n_steps=16), policy_kwargs={"layers": [4]}, seed=0)

    build().learn(3 * BATCH, At(2 * BATCH + 1, lambda _: False), checkpoint_dir=tmp_path)
    model = build().learn(3 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(model) == fingerprint(build().learn(3 * BATCH))
    assert Model.load(saved(model), walks(), algorithm=Reinforce(n_steps=16)).learn(BATCH).num_timesteps == BATCH


class Shrinking(Memory):
    size = 4

    def parameters(self, inputs):
        return {"w": dense(inputs, 3)}

    def step(self, ops, weights, x, state):
        return x, x @ weights["w"]


class Unreduced(Loss):
    def per_step(self, ops, batch, outputs):
        return outputs.values


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: PPO1("LstmPolicy", Walk(), policy_kwargs={"memory": Shrinking()}), r"Shrinking.*\(rows, 4\)"),
        (lambda: PPO1("LstmPolicy", Walk(), policy_kwargs={"memory": "lsmt"}), "did you mean 'lstm'"),
        (lambda: PPO1("MlpPolicy", Walk(), policy_kwargs={"memory": "lstm"}), "has no memory"),
        (lambda: tiny(losses=[Unreduced()]).learn(1), "expected a number a step"),
        (lambda: tiny(losses=[Unreduced]), "instances of losses.Loss"),
        (lambda: tiny(optimizer="sgd"), "unknown optimizer 'sgd'"),
        (lambda: tiny(backend="cuda"), "unknown backend 'cuda'"),
        (lambda: Model("MlpPolicy", Walk(), Reinforce), "instance of algorithms.Algorithm"),
    ],
)
def test_a_mistake_is_named(build, words):
    with pytest.raises((ValueError, TypeError), match=words):
        build()


def test_verbose_2_says_which_backend_runs_each_function_and_why(capsys):
    from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf

    options = {"policy_kwargs": {"layers": [2], "act_fun": lambda x: tf.math.erf(x)}, "timesteps_per_actorbatch": 4}
    PPO1("MlpPolicy", Walk(), verbose=2, **options).learn(1)
    said = capsys.readouterr().out
    assert "loss_gradient runs on xla, since native does not take" in said and "optimizer_step runs on native" in said
    with pytest.raises(ValueError, match="native cannot run act, since native does not take"):
        PPO1("MlpPolicy", Walk(), backend="native", **options).learn(1)
