"""The compiled unroll and its hand-written gradient, against single steps and autodiff."""

import itertools
from functools import partial

import numpy as np
import pytest

from stable_baselines_lstm._engine import numpy_ops
from tests.learning import engine
from tests.learning.oracle import PLAIN_DESCENT, Oracle, assert_ppo_follows_the_oracle, descend
from tests.learning.support import CASES, ROLLOUT, assert_close, jitter, log_of, make

DENSE = [case for case in CASES if case != "camera"]
RECURRENT = ["lstm", "layer norm", "masks"]


def off_policy(case, **settings):
    """A model, and its second rollout, which begins with memory. The weights have moved since."""
    model = make(case, **PLAIN_DESCENT, **settings)
    data = engine.rollouts(model, 2)[-1]
    return jitter(model, seed=1, size=0.3), data


def direction(model):
    rng = np.random.default_rng(2)
    weights = model.get_parameters()
    return {name: rng.standard_normal(weights[name].shape, np.float32) for name in engine.policy_names(model)}


@pytest.mark.parametrize("case", CASES)
def test_the_ratio_is_within_1e_5_of_one_when_each_update_begins(case):
    model = make(case, clip_param=1e-5, optim_stepsize=1e-3 if case == "camera" else 0.02)
    log = log_of(model, 4 * ROLLOUT)
    assert model.normalize_observations
    assert log["clipfrac"].tolist() == [0, 0, 0, 0]
    assert np.abs(log["loss_kl"]).max() < 1e-6


@pytest.mark.parametrize("case", CASES)
def test_the_unroll_gives_the_values_that_the_rollout_saw(case):
    model = make(case)
    data = engine.rollouts(model)[0]
    assert engine.update(model, data._replace(returns=data.values))["loss_vf_loss"] < 1e-10


@pytest.mark.parametrize("case", DENSE)
def test_the_ppo_gradient_and_diagnostics_equal_autodiff(case):
    row = assert_ppo_follows_the_oracle(*off_policy(case, entcoeff=0.3, clip_param=0.1))
    assert 0 < row["clipfrac"] < 1


@pytest.mark.parametrize("settings", [{"vf_coef": 0.0}, {"vf_coef": 3.0}, {"clip_value": 0.03}, {"clip_value": True}])
def test_the_value_options_shape_the_gradient(settings):
    default, _ = descend(*off_policy("masks"))
    model, data = off_policy("masks", **settings)
    assert not np.allclose(Oracle(model, data).ppo()[0]["model/vf/w:0"], default["model/vf/w:0"], atol=1e-3)
    assert_ppo_follows_the_oracle(model, data)


@pytest.mark.parametrize("share", [0.25, 4.0])
def test_max_grad_norm_shortens_only_longer_gradients(share):
    whole, _ = descend(*off_policy("lstm"))
    norm = np.sqrt(sum(np.square(part).sum() for part in whole.values()))
    found, _ = descend(*off_policy("lstm", max_grad_norm=float(share * norm)))
    assert_close(found, {name: min(share, 1) * part for name, part in whole.items()})


def test_the_trpo_gradient_equals_autodiff():
    model, data = off_policy("masks")
    assert_close(engine.surrogate_gradient(model, data, 0.3), Oracle(model, data).surrogate_gradient(0.3))


@pytest.mark.parametrize("case", ["lstm", "layer norm"])
def test_the_fisher_product_equals_the_second_derivative_of_the_kl(case):
    model, data = off_policy(case, environment={"counting": 0.7})
    tangent = direction(model)
    assert_close(engine.fisher_product(model, data, tangent), Oracle(model, data).hessian_product(tangent))


def test_the_fisher_product_equals_an_explicit_hessians():
    model, data = off_policy("lstm")
    weights = {name: np.float64(x) for name, x in model.get_parameters().items()}
    tangent = direction(model)
    cuts = np.cumsum([part.size for part in tangent.values()])
    step = 1e-5

    def by_name(vector):
        return {n: x.reshape(tangent[n].shape) for n, x in zip(tangent, np.split(vector, cuts[:-1]), strict=True)}

    def heads(shift):
        moved = weights | {name: weights[name] + part for name, part in by_name(shift).items()}
        return engine.stepwise(model, numpy_ops, moved, data)[0][data.valid.ravel()]

    def curvature(along):
        """The KL and its slope are 0 at the start, so a step ε·v makes it ε²·vᵀHv / 2."""
        return 2 * engine.distribution(model).kl(numpy_ops, start, heads(step * along)).mean() / step**2

    start = heads(np.zeros(cuts[-1]))
    axes = np.eye(cuts[-1])
    hessian = np.zeros((cuts[-1],) * 2)
    diagonal = [curvature(axis) for axis in axes]
    for i, j in itertools.combinations_with_replacement(range(len(axes)), 2):
        hessian[i, j] = hessian[j, i] = (curvature(axes[i] + axes[j]) - diagonal[i] - diagonal[j]) / 2
    expected = hessian @ np.concatenate([part.ravel() for part in tangent.values()])
    assert_close(engine.fisher_product(model, data, tangent), by_name(expected), tolerance=1e-3)


def spoiled(data, junk):
    """Junk in all of the padding, and in the targets of the steps that do not count."""

    def fill(array, where, value=junk):
        array = array.copy()
        array[where] = value
        return array

    padding = ~data.present
    assert padding.any()
    return data._replace(
        observations={name: fill(array, padding) for name, array in data.observations.items()},
        actions=fill(data.actions, padding, junk if data.actions.dtype.kind == "f" else 99),
        legal=None if data.legal is None else fill(data.legal, padding, False),
        **{name: fill(getattr(data, name), ~data.valid) for name in ("heads", "advantages", "returns", "values")},
    )


@pytest.mark.parametrize("junk", [np.nan, 1e30])
@pytest.mark.parametrize("case", RECURRENT)
def test_padding_changes_no_loss_gradient_or_fisher_product(case, junk):
    model, data = off_policy(case)
    twin, _ = off_policy(case)
    dirty = spoiled(data, junk)
    tangent = direction(model)
    trpo = engine.surrogate_gradient if case == "masks" else partial(engine.fisher_product, tangent=tangent)
    assert_close(trpo(model, dirty), trpo(model, data), 0)
    for found, expected in zip(descend(twin, dirty), descend(model, data), strict=True):
        assert_close(found, expected, 0)


def test_no_gradient_crosses_the_start_of_an_episode():
    def gradient(change):
        model, data = off_policy("layer norm")
        starts = np.zeros_like(data.starts)
        valid = data.valid.copy()
        seen = data.observations["observation"].copy()
        starts[2] = True
        valid[:2] = False
        seen[:2] = seen[:2] + change
        actions = data.actions.copy()
        actions[:2] -= change
        changed = {"observations": {"observation": seen}, "actions": actions, "state": data.state + change}
        return descend(model, data._replace(starts=starts, valid=valid, **changed))[0]

    assert_close(gradient(1.0), gradient(0.0), 0)
