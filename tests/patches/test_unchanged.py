"""What trained before the patches trains to the same bits after them."""

import pytest

from tests.support.mpi import ROOT


@pytest.mark.parametrize(
    ("algorithm", "policy", "observations", "actions"),
    [
        ("PPO1", "MlpPolicy", "Box", "Box"),
        ("PPO1", "CnnPolicy", "image", "Discrete"),
        ("TRPO", "MlpPolicy", "Box", "Discrete"),
        ("TRPO", "MlpPolicy", "Discrete", "Box"),
    ],
)
def test_feed_forward_training_is_bit_identical(unpatched, patched, algorithm, policy, observations, actions):
    run = ("train", algorithm, policy, observations, actions)
    before = unpatched(*run, horizon=150, steps=450)
    assert {"model/pi/w:0", "model/vf/w:0"} <= set(before["changed"])
    assert patched(*run, horizon=150, steps=450) == before


def test_recurrent_ppo2_is_bit_identical(unpatched, patched):
    before = unpatched("train", "PPO2", horizon=4, nminibatches=1)
    assert "model/lstm1/wh:0" in before["changed"]
    assert patched("train", "PPO2", horizon=4, nminibatches=1) == before


def test_feed_forward_gail_is_bit_identical(unpatched, patched):
    run = ("imitate", ROOT / "tests/data/reference/expert_cartpole.npz", "MlpPolicy")
    before = unpatched(*run)
    assert "model/pi/w:0" in before["changed"]
    assert patched(*run) == before
