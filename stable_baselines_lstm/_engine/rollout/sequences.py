"""Cutting a rollout into the sequences that gradients flow through."""

from operator import is_
from typing import Any, NamedTuple

import numpy as np

from ..addresses import aligned
from ..ops import Array, ArrayTree, HostArray, TrainingOps
from ..trees import mapped
from .segment import Segment

_FLOAT = np.dtype(np.float32)


class Sequences(NamedTuple):
    """B sequences of L steps, as NumPy arrays, with K reward streams. A field that is not needed is None.

    In a rollout's sequences, sequence `b` belongs to environment `b % N`, and only the tail is padded.
    """

    observations: dict[str, np.ndarray]
    """[L, B, ...], by the names of the space's parts. That of a plain space is "observation"."""
    actions: np.ndarray
    """[L, B, action size]: indices from 0, or real numbers before any clipping."""
    starts: np.ndarray
    """[L, B]: True where an episode starts."""
    present: np.ndarray
    """[L, B]: False in the padding."""
    valid: np.ndarray
    """[L, B]: True where a step counts in losses."""
    state: np.ndarray
    """[B, state size]: the memory before the first step."""
    legal: HostArray = None
    """[L, B, number of actions]: the action masks."""
    heads: HostArray = None
    """[L, B, ...]: the parameters of the action distribution, as they were in the rollout."""
    advantages: HostArray = None
    """[L, B]."""
    returns: HostArray = None
    """[L, B, K]: the critic's targets, normalised. Off-policy, the discounted sum of `n_step` rewards."""
    values: HostArray = None
    """[L, B, K]: the critic's values, normalised, as they were in the rollout."""
    rewards: HostArray = None
    """[L, B, K]."""
    next_observations: dict[str, np.ndarray] | Any = None
    """Like `observations`. At an episode's end, it is the last observation."""
    columns: dict[str, np.ndarray] | Any = None
    """[L, B, ...], by name: further arrays that the algorithm or a loss has prepared."""
    window: "Sequences | Any" = None
    """Off-policy: the later steps, whose values complete the returns."""


class Batch(NamedTuple):
    """What a loss sees: a minibatch of `Sequences`, which explains the fields.

    [L, B] is flattened to R rows, time first. So `advantages` is [R], and `returns` is [R, K]. `state` is [B, ...].
    """

    observations: dict[str, Array]
    actions: Array
    starts: Array
    present: Array
    valid: Array
    state: Array
    legal: Array = None
    heads: Array = None
    advantages: Array = None
    returns: Array = None
    values: Array = None
    rewards: Array = None
    next_observations: dict[str, Array] | Any = None
    columns: dict[str, Array] | Any = None
    window: "Batch | Any" = None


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


def cut(segment: Segment, length: int, into: Sequences | None = None, **more: object) -> Sequences:
    """`more` are further fields, as [T, N, ...]. If they fit `into`, it is refilled, so compiled calls stay bound."""
    fields = {name: getattr(segment, name) for name in ("observations", "actions", "valid", "legal", "heads")}
    fields |= {"starts": segment.starts[:-1], "present": np.ones_like(segment.valid), **more}

    def folded(new: ArrayTree, old: ArrayTree) -> ArrayTree:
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


def select(ops: TrainingOps, data: Sequences, rows: Array) -> Batch:
    """In a traced function: the sequences `rows` [B], as [L·B, ...]. A row of -1 is padding.

    Zero times NaN is NaN, in gradients too, so whatever must not count is overwritten before the network sees it.
    """
    window = None if data.window is None else select(ops, data.window, rows)
    real = rows >= 0
    rows = ops.maximum(rows, 0)

    def take(x: Array) -> Array:
        return ops.reshape(ops.take(x, rows, axis=1), (x.shape[0] * rows.shape[0], *x.shape[2:]))

    def take_where(mask: Array, tree: ArrayTree, safe: float = 0) -> ArrayTree:
        def masked(x: Any) -> ArrayTree:
            if x is None or x.dtype == np.uint8:
                return x if x is None else take(x)
            return ops.where(ops.reshape(mask, (-1,) + (1,) * (len(x.shape) - 2)), take(x), ops.cast(safe, x.dtype))

        return mapped(masked, tree)

    present = ops.reshape(ops.take(data.present, rows, axis=1) & real, (-1,))
    valid = take(data.valid) & present
    inputs = {name: take_where(present, getattr(data, name)) for name in ("observations", "actions")}
    targets = {name: take_where(valid, getattr(data, name)) for name in Sequences._fields[7:-1]}
    legal = take_where(present, data.legal, safe=True)
    return Batch(
        starts=take(data.starts),
        present=present,
        valid=valid,
        legal=legal,
        state=ops.take(data.state, rows),
        window=window,
        **inputs | targets,
    )
