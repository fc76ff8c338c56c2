"""Cutting a rollout into the sequences that gradients flow through."""

from operator import is_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..addresses import aligned
from ..ops import Array, TrainingOps
from ..trees import mapped
from .segment import Segment

_FLOAT = np.dtype(np.float32)


class Sequences(NamedTuple):
    """B sequences of L steps. Sequence `b` belongs to environment `b % N`. Only a rollout's tail is padded.

    A loss term sees some of them, with [L, B] flattened to R rows, time first. A field that is not needed is None.
    """

    observations: dict[str, Array]  # [L, B, ...], by the names of their parts; a plain space's is "observation"
    actions: Array  # [L, B, action_size]: indices from 0, or reals before clipping
    starts: Array  # [L, B]
    present: Array  # [L, B]: False in the padding
    valid: Array  # [L, B]
    state: Array  # [B, state_size], before the first step
    legal: Array = None  # [L, B, mask_size]
    heads: Array = None  # [L, B, head_size]: the policy, as the rollout saw it
    advantages: Array = None  # [L, B]
    returns: Array = None  # [L, B, K], normalised
    values: Array = None  # [L, B, K], normalised, as the rollout saw them
    rewards: Array = None  # [L, B, K]
    next_observations: Any = None  # like `observations`; at an episode's end, its last one
    columns: Any = None  # by name, [L, B, ...]: what the loss terms have prepared
    window: Any = None  # off-policy: other `Sequences`, with the steps whose values complete the returns


def fold(array: np.ndarray, length: int, into: np.ndarray | None = None) -> np.ndarray:
    """[T, N, ...] to [L, B, ...], padded with zeros. Floats become float32. It overwrites `into` if that fits."""
    steps, environments = array.shape[:2]
    rest = array.shape[2:]
    pieces = -(-steps // length)
    dtype = _FLOAT if array.dtype.kind == "f" else array.dtype
    shape = (length, pieces * environments, *rest)
    if into is None or into.shape != shape or into.dtype != dtype:
        into = aligned(shape, dtype)
    if length in (1, steps):  # nothing changes its place
        into[...] = array.reshape(shape)
        return into
    folded = into.reshape(length, pieces, environments, *rest)
    whole, tail = divmod(steps, length)
    folded[:, :whole] = array[: whole * length].reshape(whole, length, environments, *rest).swapaxes(0, 1)
    if tail:
        folded[:tail, whole] = array[whole * length :]
        folded[tail:, whole] = 0
    return into


def cut(segment: Segment, length: int, into: Sequences | None = None, **more: Any) -> Sequences:
    """`more` are further fields, as [T, N, ...]. If they fit `into`, it is refilled, so compiled calls stay bound."""
    fields = {name: getattr(segment, name) for name in ("observations", "actions", "valid", "legal", "heads")}
    fields |= {"starts": segment.starts[:-1], "present": np.ones_like(segment.valid), **more}

    def folded(new: Any, old: Any) -> Any:
        if type(new) is not dict:
            return None if new is None else fold(new, length, old)
        parts = {name: fold(array, length, (old or {}).get(name)) for name, array in new.items()}
        return old if old and len(old) == len(parts) and all(map(is_, old.values(), parts.values())) else parts

    data = {name: folded(value, getattr(into, name, None)) for name, value in fields.items()}
    shape = (data["valid"].shape[1], 0 if segment.states is None else segment.states.shape[-1])
    state = into.state if into is not None and into.state.shape == shape else aligned(shape)
    if segment.states is not None:
        state[...] = segment.states.reshape(shape)
    result = Sequences(state=state, **data)
    return into if into is not None and all(map(is_, into, result)) else result


def select(ops: TrainingOps, data: Sequences, rows: Any) -> Sequences:
    """In a traced function: the sequences `rows` [B], as [L·B, ...]. A row of -1 is padding.

    Zero times NaN is NaN, in gradients too, so whatever must not count is overwritten before the network sees it.
    """
    window = None if data.window is None else select(ops, data.window, rows)
    real = rows >= 0
    rows = ops.maximum(rows, 0)

    def take(x: Any) -> Any:
        return ops.reshape(ops.take(x, rows, axis=1), (x.shape[0] * rows.shape[0], *x.shape[2:]))

    def take_where(mask: ArrayLike, tree: Any, safe: Any = 0) -> Any:
        def masked(x: Any) -> Any:
            if x is None or x.dtype == np.uint8:
                return x if x is None else take(x)
            return ops.where(ops.reshape(mask, (-1,) + (1,) * (len(x.shape) - 2)), take(x), ops.cast(safe, x.dtype))

        return mapped(masked, tree)

    present = ops.reshape(ops.take(data.present, rows, axis=1) & real, (-1,))
    valid = take(data.valid) & present
    inputs = {name: take_where(present, getattr(data, name)) for name in ("observations", "actions")}
    targets = {name: take_where(valid, getattr(data, name)) for name in Sequences._fields[7:-1]}
    legal = take_where(present, data.legal, safe=True)
    return Sequences(
        starts=take(data.starts),
        present=present,
        valid=valid,
        legal=legal,
        state=ops.take(data.state, rows),
        window=window,
        **inputs | targets,
    )
