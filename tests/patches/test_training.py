"""Recurrent PPO1, TRPO and GAIL in the patched library."""

import numpy as np
import pytest

from tests.patches.library import UpstreamError, run_script
from tests.support.mpi import ROOT

both_algorithms = pytest.mark.parametrize("algorithm", ["PPO1", "TRPO"])


@pytest.mark.parametrize(
    ("algorithm", "horizon", "options"),
    [
        ("PPO1", 128, {"timesteps_per_actorbatch": 128, "optim_batchsize": 64}),
        ("PPO1", 101, {"timesteps_per_actorbatch": 101, "optim_batchsize": 37}),
        ("TRPO", 141, {"timesteps_per_batch": 141}),
    ],
)
def test_the_reported_script_trains_and_saves(patched, tmp_path, algorithm, horizon, options):
    seen = patched("first_report", algorithm, tmp_path, **options)
    assert seen["steps"] == 3 * horizon
    assert [name for name in seen["unchanged"] if "/q/" not in name] == []  # no loss uses the q head
    assert seen["saved"]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("PPO1", {"optim_stepsize": 0.01, "optim_batchsize": None, "schedule": "constant"}), ("TRPO", {})],
    ids=["PPO1", "TRPO"],
)
@pytest.mark.parametrize("policy", ["MlpLstmPolicy", "OwnGraph"])
def test_the_cue_is_remembered(patched, algorithm, options, policy):
    # Sequences of 6 cut through episodes of 4, so the stored states and the resets both matter.
    with_memory, without = patched("learn_cue", algorithm, policy, sequence_length=6, **options)
    assert with_memory == 1
    assert sorted(without) == [0, 1]


def test_two_ranks_end_with_identical_weights_and_pooled_moments(upstream_python, patched_library):
    results = run_script(upstream_python, patched_library, "two_ranks.py", ranks=2)
    for first, second in (results["PPO1"], results["TRPO"]):
        assert first["seen"] != second["seen"]
        assert first["after"] == second["after"]
        assert first["after"]["model/lstm1/wh:0"] != first["before"]["model/lstm1/wh:0"]
        seen = np.array(first["seen"] + second["seen"])
        mean, variance, count = first["moments"]
        assert count == len(seen) == 180
        np.testing.assert_allclose([mean, variance], [seen.mean(axis=0), seen.var(axis=0)], rtol=1e-5)


@pytest.mark.parametrize(("horizon", "batch_size", "length"), [(23, 9, 4), (10, 2, 3), (3, 64, 5), (7, None, 1)])
def test_an_epoch_replays_every_step_once_as_it_was_acted(patched, horizon, batch_size, length):
    seen = patched("replay", horizon, batch_size, length)
    assert sorted(seen["steps"]) == list(range(horizon))
    np.testing.assert_allclose(seen["unrolled"], seen["acted"], atol=1e-5)


@both_algorithms
def test_padding_changes_no_loss_and_no_gradient(patched, algorithm):
    seen = patched("with_other_padding", algorithm)
    assert seen["padded_steps"] == 1
    assert seen["first"] == seen["second"] != seen["real_step_changed"]


def test_the_fisher_product_is_the_curvature_of_the_kl(patched):
    from_product, from_divergence = patched("curvature")
    assert from_product == pytest.approx(from_divergence, rel=0.02)


@pytest.mark.parametrize("separate_critic", [False, True])
def test_the_value_fit_leaves_the_policy_inside_the_trust_region(patched, separate_critic):
    divergences = patched("real_kl", "MlpLstmPolicy", policy_kwargs={"separate_critic": separate_critic})
    assert len(divergences) == 4
    assert min(divergences) > 0.001 and max(divergences) <= 0.015


@pytest.mark.parametrize(
    ("algorithm", "policy", "observations", "actions"),
    [
        ("PPO1", "MlpLnLstmPolicy", "Discrete", "MultiDiscrete"),
        ("PPO1", "MlpLstmPolicy", "MultiBinary", "MultiBinary"),
        ("TRPO", "MlpLnLstmPolicy", "MultiDiscrete", "Box"),
        ("TRPO", "CnnLstmPolicy", "image", "MultiDiscrete"),
    ],
)
@pytest.mark.thorough
def test_other_spaces_train_without_observation_moments(patched, algorithm, policy, observations, actions):
    seen = patched("train", algorithm, policy, observations, actions, horizon=9, steps=18)
    assert seen["finite"]
    assert {"model/lstm1/wh:0", "model/pi/w:0", "model/vf/w:0"} <= set(seen["changed"])
    assert "model/obs_rms/mean:0" not in seen["weights"]
    assert seen["policy_kwargs"]["separate_critic"] == (algorithm == "TRPO")


def test_a_subclass_that_forwards_no_keywords_gets_its_own_critic_and_reloads(patched):
    seen = patched("round_trip", "TRPO", "FixedSubclass", sequence_length=1)
    assert seen["outputs"][0] == seen["outputs"][1]
    assert seen["steps_after_loading"] == 32
    shapes = seen["shapes"]
    critic = {name.split("/")[2] for name in shapes if name.startswith("model/critic/")}
    assert critic == {"shared_fc0", "lstm1", "shared_fc2"}
    assert shapes["model/vf_fc0/w:0"] == [7, 5]
    moments = {name: shape for name, shape in shapes.items() if "_rms" in name}
    assert moments == {
        "model/obs_rms/mean:0": [5],
        "model/obs_rms/var:0": [5],
        "model/obs_rms/count:0": [],
        "model/ret_rms/mean:0": [1],
        "model/ret_rms/var:0": [1],
        "model/ret_rms/count:0": [],
    }


def test_options_that_are_off_stay_off_after_loading(patched):
    off = {"normalize_observations": False, "normalize_values": False, "bootstrap_time_limits": False}
    seen = patched("round_trip", "PPO1", "MlpLstmPolicy", sequence_length=1, **off)
    assert seen["options"] == {"sequence_length": 1, **off}
    assert seen["outputs"][0] == seen["outputs"][1]
    assert not any("_rms" in name or "critic" in name for name in seen["shapes"])


def test_the_first_update_is_the_same_in_any_unit_of_reward(patched):
    ones = patched("first_values", 1)
    thousands = patched("first_values", 1000)
    assert ones["model/ret_rms/var:0"] == pytest.approx([np.var([1, 1.5, 1.75])])
    assert thousands["model/ret_rms/var:0"] == pytest.approx([np.var([1000, 1500, 1750])])
    np.testing.assert_allclose(ones["model/vf/w:0"], thousands["model/vf/w:0"], atol=1e-6)


@pytest.mark.parametrize(
    ("wrappers", "bootstrap", "source"),
    [
        ([], True, "final"),
        ([], False, "none"),
        (["DummyVecEnv"], True, "final"),
        (["DummyVecEnv", "VecNormalize"], True, "final"),
        (["DummyVecEnv", "VecNormalize", "VecFrameStack"], True, "last"),
    ],
)
def test_a_time_limit_bootstraps_from_what_the_policy_would_have_seen(patched, wrappers, bootstrap, source):
    seen = patched("time_limit", wrappers, bootstrap)
    assert seen["target"] == pytest.approx(1 + 0.9 * seen[source], abs=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "options"), [("PPO1", {"optim_stepsize": 0.02}), ("TRPO", {"vf_stepsize": 0.03})]
)
def test_the_value_of_an_endless_task_ignores_its_time_limit(patched, algorithm, options):
    # 1 / (1 - 0.5), where stopping at the limit would give 1.53.
    assert patched("learned_value", algorithm, **options) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("algorithm", "column"), [("PPO1", "loss_kl"), ("TRPO", "normalization_kl")])
def test_training_is_logged(patched, tmp_path, algorithm, column):
    seen = patched("logs", algorithm, tmp_path)
    assert {"episode_reward", "loss/policy_gradient_loss", "input_info/observation"} <= set(seen["tags"])
    assert seen["table"]["TimestepsSoFar"] == [30, 60]
    assert seen["table"][column][1] > 0


def test_gail_trains_a_recurrent_policy_and_its_discriminator(patched):
    changed = patched("imitate", ROOT / "tests/data/reference/expert_cartpole.npz", "MlpLstmPolicy")["changed"]
    assert {"model/lstm1/wh:0", "model/critic/lstm1/wh:0"} <= set(changed)
    assert any(name.startswith("adversary/") for name in changed)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("MlpLstmPolicy", {"sequence_length": 0}, "sequence_length must be an integer of at least 1, got 0"),
        ("MlpLstmPolicy", {"sequence_length": 2.5}, "sequence_length must be an integer of at least 1, got 2.5"),
        ("MlpPolicy", {"normalize_values": True}, "Got normalize_values, but MlpPolicy is feed-forward"),
        ("IgnoresReuse", {}, "IgnoresReuse made new variables when built with reuse=True"),
    ],
)
def test_bad_arguments_are_refused(patched, policy, options, message):
    with pytest.raises(UpstreamError, match=f"^ValueError: {message}"):
        patched("train", "PPO1", policy, **options)


def test_pretraining_a_recurrent_policy_is_refused(patched):
    with pytest.raises(UpstreamError, match=r"^NotImplementedError: pretrain draws single steps"):
        patched("pretrain")


def test_a_rollout_longer_than_the_graph_is_refused(patched):
    with pytest.raises(UpstreamError, match=r"^ValueError: Got a rollout of 40 steps, but .* at most 32"):
        patched("lengthen_rollout")


def test_a_nan_reward_stops_training_before_it_reaches_the_weights(patched):
    message, weights_are_finite = patched("train_on_nan")
    assert "rank 0 gave a reward that is NaN" in message
    assert weights_are_finite
