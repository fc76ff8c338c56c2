"""Users' action masks, checked and flattened to [rows, sum of the branches' sizes]."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from ..aliases import Observation
from .distributions import Categorical, Distribution
from .leaves import ACTION_MASK

ALL_LEGAL = "all"  # as `action_masks`


def has_mask(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Whether each observation brings its legal actions along."""
    is_discrete = isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    return is_discrete and isinstance(observation_space, spaces.Dict) and ACTION_MASK in observation_space.spaces


def masks_in(observations: Mapping[str, Observation], rows: int, action_space: spaces.Space) -> np.ndarray:
    """[rows, mask size], from a batch of such observations. Of a stack of frames, the newest counts."""
    given = observations[ACTION_MASK]
    branches = given if isinstance(given, tuple) else (given,)
    masks = np.concatenate([np.reshape(branch, (rows, -1)) for branch in branches], axis=1)
    size = spaces.flatdim(action_space) * (2 if isinstance(action_space, spaces.MultiBinary) else 1)
    return masks if masks.shape[1] % size else masks[:, -size:]


def legal_row(distribution: Distribution, mask: Any) -> np.ndarray:
    """From one flat mask, or one mask per branch."""
    if not isinstance(distribution, Categorical):
        raise ValueError(f"got an action mask for {distribution.space}; masks need a discrete action space")
    sizes = distribution.sizes
    ragged = _is_ragged(mask)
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
    if isinstance(masks, str) and masks != ALL_LEGAL:
        raise ValueError(f"action_masks is {masks!r}; expected booleans, or {ALL_LEGAL!r}")
    if masks is None or isinstance(masks, str):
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


def _is_ragged(mask: ArrayLike) -> bool:
    return isinstance(mask, list | tuple) and len({_length(branch) for branch in mask}) > 1


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or np.ndim(value) > 0 else None
