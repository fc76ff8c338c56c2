"""An observation's masks for an action of several parts, joined inside an export as `legal_row` joins them."""

import math

import numpy as np

from ..network.composite import Composite, Factor
from ..ops import Array, ExportOps


def joined_masks(ops: ExportOps, distribution: Composite, masks: dict[str, Array]) -> Array:
    """[R, mask size], from floats [R, ...] by the paths of their parts."""
    masks = dict(masks)
    like = next(iter(masks.values()))
    for part in distribution.parts():
        key = "/".join(map(str, part.path))
        if distribution.is_split(part) and key in masks:  # one mask for all its branches
            branches = ops.split(_flat(ops, masks[key])[:, -part.distribution.mask_size :], part.distribution.sizes)
            masks |= {factor.name: own for factor, own in zip(distribution.factors_of(part), branches, strict=True)}
    masked = [factor for factor in distribution.factors if factor.distribution.mask_size]
    return ops.concat([_flat(ops, _table(ops, factor, masks.get(factor.name), like)) for factor in masked]) > 0.5


def _table(ops: ExportOps, factor: Factor, mask: Array | None, like: Array) -> Array:
    everything = ops.spread(np.ones((1, *factor.mask_shape), np.float32), like)
    if mask is None:
        return everything
    if mask.shape[-1] != factor.mask_shape[-1]:  # such as a pair for each bit
        mask = _flat(ops, mask)
    missing_axes = len(everything.shape) - len(mask.shape)
    return everything * ops.reshape(mask, (-1, *[1] * missing_axes, *mask.shape[1:]))


def _flat(ops: ExportOps, array: Array) -> Array:
    return ops.reshape(array, (-1, math.prod(array.shape[1:])))
