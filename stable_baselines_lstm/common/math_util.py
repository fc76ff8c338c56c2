"""Small NumPy helpers: discounted sums, explained variance, flat vectors and action ranges."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

__all__ = [
    "discount",
    "discount_with_boundaries",
    "explained_variance",
    "explained_variance_2d",
    "flatten_arrays",
    "safe_mean",
    "scale_action",
    "unflatten_vector",
    "unscale_action",
]


def safe_mean(arr: np.ndarray) -> float:
    """The mean, or NaN without a warning if there is nothing to average."""
    return float(np.mean(arr)) if len(arr) else np.nan


def discount(vector: ArrayLike, gamma: float) -> np.ndarray:
    """y[t] = x[t] + γ·y[t + 1], along the first axis."""
    values = np.asarray(vector, np.float64)
    return discount_with_boundaries(values, np.zeros(len(values)), gamma)


def discount_with_boundaries(rewards: ArrayLike, episode_starts: ArrayLike, gamma: float) -> np.ndarray:
    """y[t] = r[t] + γ·(1 − starts[t + 1])·y[t + 1], along the first axis."""
    rewards = np.asarray(rewards)
    returns = rewards.astype(np.result_type(rewards, np.float32))
    carried = gamma * (1 - np.asarray(episode_starts, np.float64))
    for step in reversed(range(1, len(returns))):
        returns[step - 1] += carried[step] * returns[step]
    return returns


def explained_variance(y_pred: ArrayLike, y_true: ArrayLike) -> float:
    """1 − Var[y_true − y_pred] / Var[y_true] of two vectors; NaN if `y_true` is constant."""
    residual, total = _variances(y_pred, y_true, ndim=1)
    return float(1 - residual / total) if total else np.nan


def explained_variance_2d(y_pred: ArrayLike, y_true: ArrayLike) -> np.ndarray:
    """The explained variance of each column; 0 where `y_true` is constant."""
    residual, total = _variances(y_pred, y_true, ndim=2)
    return 1 - np.divide(residual, total, out=np.ones_like(total), where=total >= 1e-10)


def _variances(y_pred: ArrayLike, y_true: ArrayLike, ndim: int) -> tuple[np.ndarray, np.ndarray]:
    predicted = np.asarray(y_pred, np.float64)
    true = np.asarray(y_true, np.float64)
    if predicted.shape != true.shape or true.ndim != ndim:
        raise ValueError(f"expected two {ndim}-D arrays of one shape, but got {predicted.shape} and {true.shape}")
    return (true - predicted).var(axis=0), true.var(axis=0)


def flatten_arrays(arrs: Iterable[ArrayLike]) -> np.ndarray:
    """The elements of all the arrays, in one vector."""
    return np.concatenate([np.ravel(array) for array in arrs])


def unflatten_vector(vec: np.ndarray, shapes: Iterable[Sequence[int]]) -> list[np.ndarray]:
    """The inverse of `flatten_arrays`: consecutive views of `vec`, one for each shape."""
    shapes = list(shapes)
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes], dtype=int)
    return [piece.reshape(shape) for piece, shape in zip(np.split(vec, ends)[:-1], shapes, strict=True)]


def scale_action(action_space: Any, action: np.ndarray) -> np.ndarray:
    """Map an action from a Box's bounds to [−1, 1]."""
    return (action - action_space.low) / (action_space.high - action_space.low) * 2 - 1


def unscale_action(action_space: Any, scaled_action: np.ndarray) -> np.ndarray:
    """Map an action from [−1, 1] to a Box's bounds."""
    return (scaled_action + 1) / 2 * (action_space.high - action_space.low) + action_space.low
