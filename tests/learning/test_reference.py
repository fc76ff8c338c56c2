"""Against what Stable Baselines 2.10.2 itself computed."""

import math
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm import PPO2, TRPO
from stable_baselines_lstm._engine import numpy_ops
from tests.learning import engine
from tests.learning.support import assert_close

pytestmark = pytest.mark.quick

REFERENCE = Path(__file__).parents[1] / "data" / "reference"


def recorded(arrays, kind):
    return {key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)}


def heads_that_give(neglogp, taken):
    """Upstream kept each action's old log-probability; the update takes a whole distribution."""
    if taken.dtype.kind == "f":
        log_std = neglogp / taken.shape[1] - 0.5 * math.log(2 * math.pi)
        return np.column_stack([taken, *[log_std] * taken.shape[1]])
    probability = np.exp(-neglogp)[:, None]
    return np.log(np.where(np.arange(4) == taken[:, None], probability, (1 - probability) / 3))


@pytest.mark.parametrize("name", ["lstm_discrete", "lnlstm_box"])
def test_ppo_losses_and_gradients_equal_upstreams(name):
    model = PPO2.load(REFERENCE / f"{name}.zip")
    batch = np.load(REFERENCE / f"{name}.gradient.npz")

    def by_time(rows):
        return rows.reshape(3, 12, -1).swapaxes(0, 1)

    data = engine.sequences(
        by_time(batch["obs"]),
        by_time(batch["taken"]),
        starts=by_time(batch["starts"])[..., 0],
        state=batch["state"],
        heads=by_time(heads_that_give(batch["old_neglogp"], batch["taken"])),
        advantages=by_time(batch["advantages"])[..., 0],
        returns=by_time(batch["returns"]),
        values=by_time(batch["old_values"]),
    )
    gradient, terms = engine.ppo_gradient(model, data, clip=0.2, entropy_coefficient=0.01, value_coefficient=0.25)
    assert terms["policy"] == pytest.approx(batch["policy_loss"], abs=1e-5)
    assert terms["value"] / 2 == pytest.approx(batch["value_loss"], abs=1e-5)
    assert terms["entropy"] == pytest.approx(batch["entropy"], abs=1e-5)
    assert_close(gradient, recorded(batch, "grad:"))


@pytest.mark.parametrize("name", ["trpo_mlp_box", "trpo_mlp_discrete"])
def test_trpo_gradients_and_fisher_products_equal_upstreams(name):
    model = TRPO.load(REFERENCE / f"{name}.zip")
    batch = np.load(REFERENCE / f"{name}.gradient.npz")
    steps = (batch["obs"][None], batch["taken"].reshape(1, 40, -1))
    heads, _ = engine.stepwise(model, numpy_ops, model.get_parameters(), engine.sequences(*steps))
    data = engine.sequences(*steps, heads=heads[None], advantages=batch["advantages"][None])
    assert_close(engine.surrogate_gradient(model, data), recorded(batch, "grad:"))
    assert_close(engine.fisher_product(model, data, recorded(batch, "tangent:")), recorded(batch, "fvp:"))
