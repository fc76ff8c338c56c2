"""VecNormalize's running statistics: how they grow, and their saved form.

They are nested like the observation, with a `RunningMeanStd` for each Box and None for any other part. Saved, they are
flat: `{name of the leaf: {"mean", "var", "count"}}`.
"""

import numpy as np
from gymnasium import Space, spaces

from ..._engine.aliases import Nest, Tree
from ..._engine.network.leaves import ACTION_MASK
from ..._engine.network.transform import LARGE_READING
from ..._engine.trees import mapped, named_leaves
from ..running_mean_std import RunningMeanStd

# Beyond this a square could overflow, and the variance would be lost for good.
_LARGEST = 1e150


def new_statistics(space: Space) -> Nest:
    statistics = mapped(lambda leaf: RunningMeanStd(shape=leaf.shape) if isinstance(leaf, spaces.Box) else None, space)
    if isinstance(space, spaces.Dict) and isinstance(space.spaces.get(ACTION_MASK), spaces.Box):
        statistics[ACTION_MASK] = None  # or `predict` could no longer read it
    return statistics


def usable(values: np.ndarray) -> np.ndarray:
    """Where a float64 array is finite, and small enough to be squared."""
    return np.abs(values) < _LARGEST


def take_in(total: RunningMeanStd | None, recent: RunningMeanStd, batch: Nest) -> None:
    """Add the batch's usable rows to both statistics."""
    if total is None:
        return
    rows = np.asarray(batch, np.float64)
    if np.count_nonzero(fine := usable(rows)) < rows.size:
        rows = rows[fine.reshape(len(rows), -1).all(axis=1)]
    if (count := len(rows)) == 0:
        return
    # This runs on every step, where np.mean and np.var would cost more than a small policy does.
    mean = rows[0] if count == 1 else np.add.reduce(rows) / count
    var = 0.0 if count == 1 else np.add.reduce(np.square(rows - mean)) / count
    total.merge(mean, var, count)
    recent.merge(mean, var, count)


def take_in_steps(total: RunningMeanStd, recent: RunningMeanStd, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`take_in` for each batch of `steps` [T, N, ...]. Returns the means and the variances [T, ...] after each."""
    rows = np.asarray(steps, np.float64)
    shape = (*rows.shape[:2], *[1] * (rows.ndim - 2))
    is_usable = usable(rows).reshape(*rows.shape[:2], -1).all(axis=2)
    shifted = np.where(is_usable.reshape(shape), rows - total.mean, 0)
    counts = total.count + is_usable.reshape(shape).sum(1).cumsum(0)
    shifts = shifted.sum(1).cumsum(0) / counts
    variances = (total.count * total.var + np.square(shifted).sum(1).cumsum(0)) / counts - np.square(shifts)
    means = total.mean + shifts
    take_in(total, recent, rows.reshape(-1, *rows.shape[2:]))
    return means, np.maximum(variances, 0)


def centre_prior(total: RunningMeanStd | None, batch: Nest) -> None:
    """Beside a large first reading, the prior's mean of 0 would pass for variation, and hide the real one."""
    if (
        total is not None
        and total.count < 1
        and not np.any(total.mean)
        and not np.can_cast(np.asarray(batch).dtype, np.float32)
    ):
        first = np.asarray(batch[0], np.float64)
        total.mean = np.where(usable(first) & (abs(first) >= LARGE_READING), first, 0.0)


def by_name(statistics: Nest, name: str) -> dict[str, RunningMeanStd]:
    return {path: leaf for path, leaf in named_leaves(statistics, name) if leaf is not None}


def to_tree(named: dict[str, RunningMeanStd]) -> Tree:
    return {
        name: {"mean": np.array(leaf.mean), "var": np.array(leaf.var), "count": float(leaf.count)}
        for name, leaf in named.items()
    }


def restore(named: dict[str, RunningMeanStd], tree: Tree) -> None:
    """Overwrite statistics in place, all or none."""
    expected = {name: np.shape(leaf.mean) for name, leaf in named.items()}
    found = {name: np.shape(saved["mean"]) for name, saved in tree.items()}
    if found != expected:
        raise ValueError(
            f"the statistics have the shapes {found}, but this environment needs {expected}; "
            "wrap it as the one that they were gathered on was wrapped"
        )
    for name, leaf in named.items():
        saved = tree[name]
        leaf.mean = np.array(saved["mean"])
        leaf.var = np.array(saved["var"])
        leaf.count = saved["count"]
