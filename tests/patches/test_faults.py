"""Each fault, on the released library and then on the patched one."""

import numpy as np
import pytest

from tests.patches.library import UpstreamError

LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize("algorithm", ["PPO1", "TRPO"])
def test_released_library_cannot_build_an_lstm_without_a_batch_size(unpatched, algorithm):
    with pytest.raises(UpstreamError, match="None"):
        unpatched("build_with_defaults", algorithm)


def test_released_rollout_passes_a_scalar_mask(unpatched):
    with pytest.raises(UpstreamError, match=r"Cannot feed value of shape \(\) for Tensor 'input_1/dones_ph:0'"):
        unpatched("two_segments")


def test_rollout_passes_episode_starts_and_carries_the_state_across_segments(patched):
    seen = patched("two_segments")
    # The seventh step is taken twice: to value the first segment's end, and then with the updated weights.
    looked_ahead = seen["calls"].pop(6)
    calls = seen["calls"][:12]
    starts = [step % 4 == 0 for step in range(12)]
    assert [call["mask"] for call in calls] == [[start] for start in starts]
    assert [call["state"] for call in calls[1:]] == [call["next_state"] for call in calls[:-1]]
    assert looked_ahead["state"] == calls[6]["state"] and any(looked_ahead["state"])

    first, second = seen["segments"]
    assert first["masks"] + second["masks"] == starts
    assert first["states"] + second["states"] == [call["state"] for call in calls]


def test_an_element_with_equal_bounds_becomes_zero_instead_of_nan(unpatched, patched):
    image = {"low": [0, 3], "high": [4, 3], "pixels": [1, 3]}
    assert np.isnan(unpatched("scale_image", **image)[0][1])
    scaled, probabilities = patched("scale_image", **image)
    assert scaled == [0.25, 0]
    assert sum(probabilities) == pytest.approx(1)


def test_the_largest_bounds_no_longer_erase_the_observation(unpatched, patched):
    image = {"low": [-LARGEST] * 2, "high": [LARGEST] * 2, "pixels": [1, -3]}
    assert unpatched("scale_image", **image)[0] == [0, 0]
    assert patched("scale_image", **image)[0] == [1, -3]


def test_the_span_of_signed_bytes_does_not_wrap_around(patched):
    scaled, _ = patched("scale_image", low=[-128] * 2, high=[127] * 2, pixels=[-128, 127], dtype="int8")
    assert scaled == pytest.approx([0, 1])


def test_bare_lstm_policy_picks_its_encoder_from_the_space(unpatched, patched):
    with pytest.raises(UpstreamError, match="list index out of range"):
        unpatched("bare_policy_variables", "Box")
    assert patched("bare_policy_variables", "Box")[0] == "model/pi_fc0/w:0"
    assert patched("bare_policy_variables", "image")[0] == "model/c1/w:0"
    assert patched("bare_policy_variables", "Box", own_extractor=True)[0] == "model/own/kernel:0"


def test_a_recurrent_model_plays_in_an_environment_that_is_not_vectorised(patched):
    seen = patched("play_unvectorised")
    (action,), state, (probabilities,) = seen["batched"]
    assert seen["single"] == [action, state, probabilities]
    assert len(set(seen["returns"])) == 1
