"""Returns and advantages. Arrays are [T, N, K] unless they say otherwise."""

import numpy as np

from .segment import Segment
from .streams import Streams


def scan_backward(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """x[t] = terms[t] + factors[t]·x[t + 1], with x[T] = 0, in log T array operations."""
    result = terms.astype(np.float64)
    factors = factors + np.zeros(terms.shape)
    reach = 1
    while reach < len(result):
        result[:-reach] += factors[:-reach] * result[reach:]
        factors[:-reach] *= factors[reach:]
        reach *= 2
    return result


def lambda_returns(
    rewards: np.ndarray, next_values: np.ndarray, discounts: np.ndarray, lambdas: np.ndarray
) -> np.ndarray:
    """G[t] = r[t] + γ[t]·((1 - λ[t])·V[t + 1] + λ[t]·G[t + 1]); GAE is G - V (Schulman et al. 2016, eq. 16)."""
    lambdas = lambdas + np.zeros(rewards.shape)
    lambdas[-1] = 0
    return scan_backward(rewards + discounts * (1 - lambdas) * next_values, discounts * lambdas)


def value_targets(segment: Segment, streams: Streams, lam: float) -> np.ndarray:
    """Each stream's λ-return, in raw units."""
    terminated, truncated = (flags[..., None] & streams.episodic for flags in (segment.terminated, segment.truncated))
    # The critic is never trained on a step that does not count, so the return passes over its estimate.
    next_counts = np.concatenate([segment.valid[1:], segment.valid[:1]])[..., None]
    return lambda_returns(
        segment.rewards,
        np.where(truncated, segment.final_values, segment.values[1:]),
        discounts=np.where(terminated, 0.0, np.where(segment.idle[..., None], 1.0, streams.gammas)),
        lambdas=np.where(truncated, 0.0, np.where(next_counts, lam, 1.0)),
    )


def discounted_so_far(segment: Segment, streams: Streams, carried: np.ndarray) -> np.ndarray:
    """R[t] = γ·R[t - 1] + r[t] since the episode started, as VecNormalize keeps it. `carried` [N, K] is R[-1]."""
    factors = np.where(segment.starts[:-1, :, None] & streams.episodic, 0.0, streams.gammas)
    terms = segment.rewards.astype(np.float64)
    terms[0] += factors[0] * carried
    return scan_backward(terms[::-1], factors[::-1])[::-1]
