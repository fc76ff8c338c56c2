"""Users' action masks, checked and flattened to [rows, mask size]."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from .. import checks, numpy_ops
from ..aliases import Action, Nest, Observation
from ..ops import on_host
from ..trees import arrays_in, branches, rows_of
from .actions import Distribution, clipped, for_any_mask, is_structured
from .composite import Composite, Factor
from .distributions import Categorical, Choice
from .leaves import ACTION_MASK
from .scope import Scope

ALL_LEGAL = "all"  # as `action_masks`


def has_mask(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Whether each observation brings its legal actions along."""
    is_discrete = any(not isinstance(part, spaces.Box) for part in arrays_in(action_space))
    return is_discrete and isinstance(observation_space, spaces.Dict) and ACTION_MASK in observation_space.spaces


def masks_in(observations: Mapping[str, Observation], rows: int, action_space: spaces.Space) -> Sequence[Nest]:
    """One for each row, from a batch of such observations. Of a stack of frames, the newest counts."""
    given = observations[ACTION_MASK]
    parts = given if isinstance(given, tuple) else (given,)
    if is_structured(action_space):
        return _by_row(given, rows)
    masks = np.concatenate([np.reshape(part, (rows, -1)) for part in parts], axis=1)
    size = spaces.flatdim(action_space) * (2 if isinstance(action_space, spaces.MultiBinary) else 1)
    if isinstance(given, tuple) and len({np.ndim(part) for part in given}) > 1:  # some are indexed by earlier choices
        return _by_row(given, rows)
    return masks if masks.shape[1] % size else masks[:, -size:]  # type: ignore[return-value]


def _by_row(masks: Nest, rows: int) -> list[Nest]:
    """A single row's may lack the batch axis. Its own leading 1 then does no harm."""
    return [masks] if rows == 1 else [rows_of(masks, index) for index in range(rows)]


def legal_row(distribution: Distribution, mask: Any) -> np.ndarray:
    """From one flat mask, one mask per branch, or masks that are nested like the space."""
    if isinstance(distribution, Composite) and distribution.mask_size:
        return _composite_row(distribution, mask)
    if not isinstance(distribution, Categorical):
        raise ValueError(f"got an action mask for {distribution.space}; masks need a discrete action space")
    sizes = distribution.sizes
    ragged = _is_ragged(mask)
    shape = [np.shape(branch) for branch in mask] if ragged else np.shape(mask)
    if ragged and shape == [(size,) for size in sizes]:
        mask = np.concatenate(mask)
    elif ragged or not _fits(np.shape(mask), distribution):
        per_branch = f", or one mask per branch with the sizes {sizes}" if len(sizes) > 1 else ""
        is_table = ragged and any(len(one) > 1 for one in shape)
        hint = '. One that depends on an earlier branch needs policy_kwargs={"autoregressive": True}' * is_table
        raise ValueError(f"the action mask has shape {shape}; expected ({sum(sizes)},){per_branch}{hint}")
    row = _as_booleans(np.ravel(mask))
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
    if isinstance(masks, Mapping) or (isinstance(masks, tuple) and isinstance(distribution, Composite)):
        masks = _by_row(masks, rows)
    elif rows == 1 and not (
        _length(masks) == 1 and (masks[0] is None or isinstance(masks[0], Mapping) or _length(masks[0]) is not None)
    ):
        masks = [masks]
    if _length(masks) != rows:
        raise ValueError(f"action_masks has length {_length(masks)}; expected one mask for each of {rows} observations")
    everything = np.ones(distribution.mask_size, bool)
    return np.array([everything if mask is None else legal_row(distribution, mask) for mask in masks])


def in_layout_of(distribution: Distribution, rows: np.ndarray) -> np.ndarray:
    """Recorded masks [S, ...] that depend on no earlier choice, as an autoregressive policy takes them."""
    if not isinstance(distribution, Composite):
        return rows
    sizes = [factor.distribution.mask_size for factor in distribution.factors]
    if rows.shape[1] != sum(sizes):
        return rows
    parts = zip(distribution.factors, np.split(rows, np.cumsum(sizes[:-1]), axis=1), strict=True)
    return np.hstack([np.tile(part, math.prod(factor.mask_shape[:-1])) for factor, part in parts])


def recorded(distribution: Distribution, rows: np.ndarray) -> np.ndarray:
    """The inverse of `in_layout_of`, unless the masks do depend on earlier choices."""
    if not isinstance(distribution, Composite):
        return rows
    ends = np.cumsum([math.prod(factor.mask_shape) for factor in distribution.factors])
    parts = zip(distribution.factors, np.split(rows, ends[:-1], axis=1), strict=True)
    plain = np.hstack([part[:, : factor.distribution.mask_size] for factor, part in parts])
    return plain if np.array_equal(in_layout_of(distribution, plain), rows) else rows


def random_actions(distribution: Distribution, masks: Nest, rows: int, rng: np.random.Generator) -> Action:
    """A batch of legal ones, as a network whose weights are all zero would take."""
    scope = Scope(numpy_ops, lambda _name, shape, _role, _initializer: np.zeros(shape, np.float32))
    noise = distribution.noise(rng, (rows,))
    legal = legal_rows(distribution, masks, rows)
    head = distribution.conditional_head(scope, np.zeros((rows, 1), np.float32), legal, Choice(noise=noise))
    return clipped(distribution.space, distribution.to_space(on_host(distribution.choose(numpy_ops, head, noise))))


def allows(space: spaces.Space, mask: Nest, action: Action) -> bool:
    if mask is None:
        return True
    distribution: Any = for_any_mask(space)
    return bool(distribution.is_legal(distribution.from_space(action), legal_row(distribution, mask)[None])[0])


def _as_booleans(mask: np.ndarray) -> np.ndarray:
    if mask.dtype != bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError(f"the action mask holds {mask[(mask != 0) & (mask != 1)][0]}; expected booleans, or 0 and 1")
    return mask.astype(bool, copy=False)


def _composite_row(distribution: Composite, mask: Nest) -> np.ndarray:
    _check_keys(distribution.space, mask)
    tables = []
    for part in distribution.parts():
        given = _mask_at(mask, part.path)
        factors = distribution.factors_of(part)
        if not distribution.is_split(part):
            given = [given]
        elif not _is_ragged(given):  # one flat mask, or one of the same size for each branch
            flat = (
                np.ones(part.distribution.mask_size, bool)
                if given is None
                else legal_row(part.distribution, _squeezed(given))
            )
            given = np.split(flat, np.cumsum(part.distribution.sizes[:-1]))
        if len(given) != len(factors):
            raise ValueError(
                f"got {len(given)} action masks for the {len(factors)} branches of {part.distribution.space}"
            )
        tables += [_table(factor, own, distribution) for factor, own in zip(factors, given, strict=True)]
    row = np.concatenate([table.ravel() for table in tables])
    for factor, table in zip(distribution.factors, distribution.tables(numpy_ops, row[None]), strict=True):
        if table is not None and not factor.parents and not on_host(table).any():
            raise ValueError(f"the action mask leaves no legal action in the part {factor.name!r}")
    return row


def _check_keys(space: spaces.Space, mask: Nest) -> None:
    """A misspelt key would otherwise leave its part free."""
    parts = branches(space)
    if mask is None or not is_structured(space):
        return
    if isinstance(parts, dict) and isinstance(mask, Mapping):
        for key in mask:
            if key not in parts:
                raise checks.unknown("part of the action mask", key, map(str, parts))
            _check_keys(parts[key], mask[key])
    elif isinstance(parts, tuple) and isinstance(mask, tuple | list) and len(mask) == len(parts):
        for part, own in zip(parts, mask, strict=True):
            _check_keys(part, own)
    else:
        raise ValueError(f"the action mask is {mask!r:.100}; expected masks, or None, nested like {space}")


def _mask_at(mask: Nest, path: tuple[Hashable, ...]) -> Nest:
    for key in path:
        mask = None if mask is None else mask.get(key) if isinstance(mask, Mapping) else mask[key]
    return mask


def _squeezed(mask: ArrayLike) -> np.ndarray:
    """Without a batch axis of one row."""
    array = np.asarray(mask)
    return array[0] if array.ndim > 1 and len(array) == 1 else array


def _table(factor: Factor, mask: Nest, distribution: Composite) -> np.ndarray:
    """Of the factor's `mask_shape`. Its leading axes are broadcast, as NumPy does."""
    if mask is None:
        return np.ones(factor.mask_shape, bool)
    if not factor.distribution.mask_size:
        raise ValueError(f"got an action mask for the part {factor.name!r}, which is a Box; give None, or leave it out")
    if _is_ragged(mask) or not (factor.parents or factor.is_one_choice):
        return np.broadcast_to(
            legal_row(factor.distribution, mask if _is_ragged(mask) else _squeezed(mask)), factor.mask_shape
        )
    array = _as_booleans(_squeezed(mask))
    if array.shape[-1:] == factor.mask_shape[-1:]:
        with suppress(ValueError):
            return np.broadcast_to(array, factor.mask_shape)
    expected = f"{factor.mask_shape[-1:]}" + (
        f", or up to {factor.mask_shape} by earlier choices" if factor.parents else ""
    )
    if array.ndim > 1 and not distribution.is_autoregressive:
        expected += '. One that depends on an earlier part needs policy_kwargs={"autoregressive": True}'
    raise ValueError(f"the action mask of the part {factor.name!r} has shape {array.shape}; expected {expected}")


def _fits(shape: tuple[int, ...], distribution: Categorical) -> bool:
    sizes = distribution.sizes
    grids = [(len(sizes), sizes[0]), (*distribution.space.shape, sizes[0])] if len(set(sizes)) == 1 else []
    return shape in [(sum(sizes),), *grids]


def _is_ragged(mask: ArrayLike) -> bool:
    return isinstance(mask, list | tuple) and len({np.shape(branch) for branch in mask}) > 1


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or np.ndim(value) > 0 else None
