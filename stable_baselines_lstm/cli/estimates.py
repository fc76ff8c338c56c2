"""What a few runs say about an experiment (Agarwal et al. 2021). Runs lie along the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._engine.extras import require

_RESAMPLES = 10_000
_AT_ONCE = 500


class Estimate(NamedTuple):
    value: Any
    low: ArrayLike | None  # of a 95% interval; None if there is a single run
    high: ArrayLike | None

    def __str__(self) -> str:
        return f"{self.value:.4g}" + ("" if self.low is None else f" [{self.low:.4g}, {self.high:.4g}]")


def interquartile_mean(scores: ArrayLike | None, resamples: int = _RESAMPLES) -> Estimate:
    """The mean without the best and the worst quarter of the runs."""
    stats = require("scipy.stats", extra="plot")
    return _bootstrapped(lambda x, axis: stats.trim_mean(x, 0.25, axis), resamples, scores)


def probability_of_improvement(scores: ArrayLike, others: ArrayLike) -> Estimate:
    """That a run of the first scores above one of the second. A tie counts half."""

    def share(x: np.ndarray, y: np.ndarray, axis: int) -> object:
        return (np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) + 1) / 2

    return _bootstrapped(share, _RESAMPLES, scores, others)


def _bootstrapped(statistic: Callable[..., Any], resamples: int, *scores: object) -> Estimate:
    """By percentiles, and from a fixed seed, so that the same runs give the same figures."""
    samples = [np.asarray(one, float) for one in scores]
    value = statistic(*samples, axis=-1)
    if min(one.shape[-1] for one in samples) < 2:
        return Estimate(value, None, None)
    options = {"n_resamples": resamples, "batch": _AT_ONCE, "method": "percentile", "rng": np.random.default_rng(0)}
    found = require("scipy.stats", extra="plot").bootstrap(samples, statistic, vectorized=True, axis=-1, **options)
    return Estimate(value, *found.confidence_interval)
