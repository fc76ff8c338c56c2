"""Users' action masks, checked and flattened to [rows, sum of the branches' sizes]."""

from typing import Any

import numpy as np

from .distributions import Categorical, Distribution


def legal_row(distribution: Distribution, mask: Any) -> np.ndarray:
    """From one flat mask, or one mask per branch."""
    if not isinstance(distribution, Categorical):
        raise ValueError(f"got an action mask for {distribution.space}; masks need a discrete action space")
    sizes, ragged = distribution.sizes, _is_ragged(mask)
    shape = [np.shape(branch) for branch in mask] if ragged else np.shape(mask)
    if ragged and shape == [(size,) for size in sizes]:
        mask = np.concatenate(mask)
    elif ragged or not _fits(np.shape(mask), distribution):
        per_branch = f", or one mask per branch with the sizes {sizes}" if len(sizes) > 1 else ""
        raise ValueError(f"the action mask has shape {shape}; expected ({sum(sizes)},){per_branch}")
    row = np.ravel(mask)
    if row.dtype != bool and not ((row == 0) | (row == 1)).all():
        raise ValueError(f"the action mask holds {row[(row != 0) & (row != 1)][0]}; expected booleans, or 0 and 1")
    row = row.astype(bool, copy=False)
    possible = np.logical_or.reduceat(row, np.cumsum([0, *sizes[:-1]])) if len(sizes) > 1 else [row.any()]
    if not all(possible):
        raise ValueError(f"the action mask leaves no legal action in branch {np.argmin(possible)}")
    return row


def legal_rows(distribution: Distribution, masks: Any, rows: int) -> np.ndarray | None:
    """From one mask per row, where None allows everything, or from the bare mask of a single row."""
    if masks is None:
        return None
    if rows == 1 and not (_length(masks) == 1 and (masks[0] is None or _length(masks[0]) is not None)):
        masks = [masks]
    if _length(masks) != rows:
        raise ValueError(f"action_masks has length {_length(masks)}; expected one mask for each of {rows} observations")
    everything = np.ones(distribution.mask_size, bool)
    return np.array([everything if mask is None else legal_row(distribution, mask) for mask in masks])


def _fits(shape: tuple[int, ...], distribution: Categorical) -> bool:
    sizes = distribution.sizes
    grids = [(len(sizes), sizes[0]), (*distribution.space.shape, sizes[0])] if len(set(sizes)) == 1 else []
    return shape in [(sum(sizes),), *grids]


def _is_ragged(mask: Any) -> bool:
    return isinstance(mask, list | tuple) and len({_length(branch) for branch in mask}) > 1


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or np.ndim(value) > 0 else None
