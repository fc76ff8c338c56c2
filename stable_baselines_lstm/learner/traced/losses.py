"""Losses per step. Arrays are [R] unless they say otherwise; masking and averaging are the caller's."""

import math

from ...network.tensorflow_runtime import Tensor, tf

LOG_RATIO_BOUND = 20.0
PEER_DENSITY_CAP = 20.0
# 1 / KL is at most 100, and its gradient stays of that order.
SEPARATION_FLOOR = 0.01


def bounded(log_ratio: Tensor) -> Tensor:
    """Safe for `exp` in float32, even squared."""
    return tf.clip_by_value(log_ratio, -LOG_RATIO_BOUND, LOG_RATIO_BOUND)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO's policy loss, -min(r·A, clip(r, 1 ± ε)·A) (Schulman et al. 2017, eq. 7)."""
    return -tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantages)


def value_error(values: Tensor, returns: Tensor) -> Tensor:
    """The squared error, averaged over the reward streams. Both are [R, K]."""
    return tf.reduce_mean(tf.square(values - returns), axis=-1)


def clipped_value_error(values: Tensor, old_values: Tensor, returns: Tensor, clip: Tensor) -> Tensor:
    """The same, but the worse of the value and of the value kept within `clip` of the rollout's."""
    near = old_values + tf.clip_by_value(values - old_values, -clip, clip)
    return tf.reduce_mean(tf.maximum(tf.square(values - returns), tf.square(near - returns)), axis=-1)


def probability_gap(log_probability: Tensor, peer_log_probability: Tensor) -> Tensor:
    """(π(a) - min(π_peer(a), 20))², which `divcoeff` rewards."""
    peer = tf.exp(tf.minimum(peer_log_probability, math.log(PEER_DENSITY_CAP)))
    return tf.square(tf.exp(tf.minimum(log_probability, LOG_RATIO_BOUND)) - peer)


def closeness(kl: Tensor) -> Tensor:
    """1 / (KL + 0.01), which `sepcoeff` penalises."""
    return 1 / (tf.maximum(kl, 0.0) + SEPARATION_FLOOR)
