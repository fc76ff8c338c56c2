"""The running statistics inside a network, pooled over all ranks."""

import math
from collections.abc import Mapping

import numpy as np

from ..network.bound import BoundNetwork
from ..network.encoders import VARIANCE_FLOOR, statistics_name
from ..network.moments import Moments
from ..network.towers import Tower
from ..parallel.group import Group
from ..parameters import Role
from ..rollout.segment import Segment

_RETURNS = "ret_rms"
_LARGEST_VARIANCE = 1e37  # of float32
_SMALLEST_TARGET_VARIANCE = 1e-2
_NUMBERS_AT_ONCE = 2**20
_WEIGHTS_AT_ONCE = 2**14  # so that the temporaries stay in the cache
# Returns that never vary would make a unit of nearly zero. With this share of zeros, it is a tenth of their mean.
_SHARE_OF_ZERO_RETURNS = 0.01
# A rollout's share of the statistics is at most this many times its share of all that the policy has learned.
_PACE = 10.0


def are_unseeded(bound: BoundNetwork) -> bool:
    """Whether some statistics have seen no data yet."""
    return observations_are_unseeded(bound) or bool(bound.weights.get(f"model/{_RETURNS}/count:0") == 0)


def observations_are_unseeded(bound: BoundNetwork) -> bool:
    names = map(statistics_name, bound.network.standardized_leaves)
    return any(bound.weights[f"model/{name}/count:0"] == 0 for name in names)


def steps_that_matter(bound: BoundNetwork, segment: Segment) -> np.ndarray:
    """[T, N]. A memory reads masked steps too, so their observations must be on the same scale."""
    return ~segment.idle if bound.network.state_size else segment.valid


def add_observations(
    bound: BoundNetwork,
    observations: Mapping[str, np.ndarray],
    counted: np.ndarray,
    group: Group,
    moved: float = math.inf,
) -> None:
    """`moved` is how far the update on these steps has moved the policy.

    New statistics change what the policy does. Where little learning makes up for that, as at the end of a schedule or
    in the fine-tuning of a clone, they would undo what it knows. So the steps then count for less.
    """
    learned = bound.transform.distance_learned
    largest_share = _PACE * moved / learned if learned else math.inf
    for leaf in bound.network.standardized_leaves:
        samples = observations[leaf.name]
        is_counted = counted
        if leaf.is_list:  # each real entity is a sample
            is_counted = counted[..., None] & (samples[..., -1] > 0)
            samples = samples[..., :-1]
        _add(bound, statistics_name(leaf), samples, is_counted, group, largest_share=largest_share)


def distance_moved(bound: BoundNetwork, before: np.ndarray) -> float:
    """The most that any weight of the policy has moved since the parameters were `before`."""
    policy = bound.network.layout.part(Role.POLICY)
    new = bound.flat[policy]
    old = before[policy]
    parts = (slice(first, first + _WEIGHTS_AT_ONCE) for first in range(0, len(new), _WEIGHTS_AT_ONCE))
    return float(np.max([np.abs(new[part] - old[part]).max() for part in parts]))


def add_returns(bound: BoundNetwork, returns: np.ndarray, valid: np.ndarray, group: Group) -> None:
    """`returns` are [T, N, K]."""
    _add(bound, _RETURNS, returns, valid, group, _SHARE_OF_ZERO_RETURNS)


def rescale_critics(bound: BoundNetwork, targets: np.ndarray, valid: np.ndarray, group: Group) -> None:
    """Count `targets` into the critics' units, and keep what they predict as it was (van Hasselt et al. 2016)."""

    def units() -> tuple[float, float]:
        mean, variance = (bound.weights[f"model/{_RETURNS}/{part}:0"].item() for part in ("mean", "var"))
        return mean, math.sqrt(variance + VARIANCE_FLOOR)

    old_mean, old_deviation = units()
    _add(bound, _RETURNS, targets, valid, group)
    np.maximum(variance := bound.weights[f"model/{_RETURNS}/var:0"], _SMALLEST_TARGET_VARIANCE, out=variance)
    mean, deviation = units()
    for head in bound.network.heads.values():
        for root in ("model", "target") if isinstance(head, Tower) and head.role is Role.VALUE else ():
            kernel, bias = (bound.weights[f"{root}/{head.folder}/{head.outputs[0][0]}/{x}:0"] for x in head.parts)  # type: ignore[attr-defined]
            kernel *= old_deviation / deviation
            bias[...] = (bias * old_deviation + old_mean - mean) / deviation


def _add(
    bound: BoundNetwork,
    name: str,
    samples: np.ndarray,
    valid: np.ndarray,
    group: Group,
    zeros: float = 0.0,
    largest_share: float = math.inf,
) -> None:
    mean, variance, count = (bound.weights[f"model/{name}/{part}:0"] for part in ("mean", "var", "count"))
    rows = samples.reshape(valid.size, -1)
    counted = valid.ravel()
    centre = mean.astype(np.float64).ravel()
    sums = np.zeros((3, mean.size))
    stride = max(1, _NUMBERS_AT_ONCE // mean.size)
    for start in range(0, len(rows), stride):
        shifted = rows[start : start + stride].compress(counted[start : start + stride], axis=0) - centre
        ones = np.ones(len(shifted))  # a product sums narrow columns several times faster than `sum` does
        sums[0] += len(shifted)
        sums[1] += ones @ shifted
        sums[2] += ones @ np.square(shifted)
    added = float(group.sum(sums)[0, 0])
    if added == 0:
        return
    moments = Moments(count=float(count))
    shift = sums[1] / added
    moments.mean = centre
    moments.var = variance.astype(np.float64).ravel()
    moments.merge(
        centre + shift,
        np.maximum(sums[2] / added - shift * shift, 0),
        min(added, largest_share * float(count)) if count else added,
    )
    moments.merge(0.0, 0.0, zeros * added)
    mean[...] = moments.mean.reshape(mean.shape)
    variance[...] = np.minimum(moments.var, _LARGEST_VARIANCE).reshape(mean.shape)
    count[...] = moments.count
