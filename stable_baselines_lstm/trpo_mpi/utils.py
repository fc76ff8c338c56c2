"""Upstream's helpers for loops of one's own."""

from typing import Any

import numpy as np

from .._engine.rollout.advantages import lambda_returns
from ..common.misc_util import flatten_lists
from ..common.runners import traj_segment_generator

__all__ = ["add_vtarg_and_adv", "flatten_lists", "traj_segment_generator"]


def add_vtarg_and_adv(seg: dict[str, Any], gamma: float, lam: float) -> None:
    """Add "adv", the generalised advantage estimate, and "tdlamret", the value target, to a segment.

    It needs "rewards", "vpred", "nextvpred" and "episode_starts". With "truncated" and "final_vpred", as
    `traj_segment_generator` gives them, time limits bootstrap.
    """
    values = np.asarray(seg["vpred"], np.float64)
    last = np.reshape(seg["nextvpred"], (1, *values.shape[1:]))
    ended = np.concatenate([np.asarray(seg["episode_starts"], bool)[1:], np.zeros_like(last, bool)])
    truncated = np.asarray(seg.get("truncated", False), bool)
    returns = lambda_returns(
        np.asarray(seg["rewards"], np.float64),
        np.where(truncated, seg.get("final_vpred", 0.0), np.concatenate([values[1:], last])),
        discounts=np.where(ended & ~truncated, 0.0, gamma),
        lambdas=np.where(truncated, 0.0, lam),
    )
    seg["adv"] = (returns - values).astype(np.float32)
    seg["tdlamret"] = returns.astype(np.float32)
