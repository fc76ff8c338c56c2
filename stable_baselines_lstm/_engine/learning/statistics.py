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

_RETURNS = "ret_rms"
_LARGEST_VARIANCE = 1e37  # of float32
_SMALLEST_TARGET_VARIANCE = 1e-2
_NUMBERS_AT_ONCE = 2**20
# Returns that never vary would make a unit of nearly zero. With this share of zeros, it is a tenth of their mean.
_SHARE_OF_ZERO_RETURNS = 0.01
# How many deviations the statistics may move for each unit that a weight of the policy has moved.
_PACE = 100.0
# An expert's data counts as at least this many steps, since a clone has learned far more from it than its size says.
_WEIGHT_OF_A_CLONE = 1e6


def are_unseeded(bound: BoundNetwork) -> bool:
    """Whether some statistics have seen no data yet."""
    return observations_are_unseeded(bound) or bool(bound.weights.get(f"model/{_RETURNS}/count:0") == 0)


def observations_are_unseeded(bound: BoundNetwork) -> bool:
    names = map(statistics_name, bound.network.standardized_leaves)
    return any(bound.weights[f"model/{name}/count:0"] == 0 for name in names)


def add_observations(
    bound: BoundNetwork, observations: Mapping[str, np.ndarray], counted: np.ndarray, group: Group
) -> None:
    """`counted` marks the steps that the network was shown. Masked ones are among them, since the memory reads them."""
    for leaf in bound.network.standardized_leaves:
        _add(bound, statistics_name(leaf), observations[leaf.name], counted, group)


def follow_observations(
    bound: BoundNetwork, observations: Mapping[str, np.ndarray], counted: np.ndarray, group: Group, before: np.ndarray
) -> None:
    """As `add_observations`, but no faster than the policy has learned since its parameters were `before`.

    New statistics change what the policy does. With no learning to make up for that, they would undo what it knows.
    """
    if not bound.network.standardized_leaves:
        return
    policy = bound.network.layout.part(Role.POLICY)
    limit = _PACE * float(np.abs(bound.flat[policy] - before[policy]).max())
    for leaf in bound.network.standardized_leaves:
        name = statistics_name(leaf)
        mean, variance = (bound.weights[f"model/{name}/{part}:0"] for part in ("mean", "var"))
        old_mean, old_variance = mean.astype(np.float64), variance.astype(np.float64)
        _add(bound, name, observations[leaf.name], counted, group)
        if bound.transform.has_learned:
            _limit_change(mean, variance, old_mean, old_variance, limit)


def hold_observations(bound: BoundNetwork) -> None:
    """After cloning."""
    for leaf in bound.network.standardized_leaves:
        count = bound.weights[f"model/{statistics_name(leaf)}/count:0"]
        count[...] = max(float(count), _WEIGHT_OF_A_CLONE)


def _limit_change(
    mean: np.ndarray, variance: np.ndarray, old_mean: np.ndarray, old_variance: np.ndarray, limit: float
) -> None:
    """In place. A feature that has never varied was always shown as 0, which any scale preserves."""
    old_deviation = np.sqrt(old_variance + VARIANCE_FLOOR)
    shift = mean - old_mean
    allowed = np.clip(shift, -limit * old_deviation, limit * old_deviation)
    factor = math.exp(min(2 * limit, 80.0))
    bounded = np.clip(variance, old_variance / factor, old_variance * factor)
    about_old_mean = np.minimum(variance + np.square(shift - allowed), _LARGEST_VARIANCE)
    variance[...] = np.where(old_variance > VARIANCE_FLOOR, bounded, about_old_mean)
    mean[...] = old_mean + allowed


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
    bound: BoundNetwork, name: str, samples: np.ndarray, valid: np.ndarray, group: Group, zeros: float = 0.0
) -> None:
    mean, variance, count = (bound.weights[f"model/{name}/{part}:0"] for part in ("mean", "var", "count"))
    rows, counted, centre = samples.reshape(valid.size, -1), valid.ravel(), mean.astype(np.float64).ravel()
    sums, stride = np.zeros((3, mean.size)), max(1, _NUMBERS_AT_ONCE // mean.size)
    for start in range(0, len(rows), stride):
        shifted = rows[start : start + stride].compress(counted[start : start + stride], axis=0) - centre
        ones = np.ones(len(shifted))  # a product sums narrow columns several times faster than `sum` does
        sums[0] += len(shifted)
        sums[1] += ones @ shifted
        sums[2] += ones @ np.square(shifted)
    added = float(group.sum(sums)[0, 0])
    if added == 0:
        return
    moments, shift = Moments(count=float(count)), sums[1] / added
    moments.mean, moments.var = centre, variance.astype(np.float64).ravel()
    moments.merge(centre + shift, np.maximum(sums[2] / added - shift * shift, 0), added)
    moments.merge(0.0, 0.0, zeros * added)
    mean[...] = moments.mean.reshape(mean.shape)
    variance[...] = np.minimum(moments.var, _LARGEST_VARIANCE).reshape(mean.shape)
    count[...] = moments.count
