"""Cutting a rollout into the sequences that gradients flow through."""

from typing import Any, NamedTuple

import numpy as np

from ..addresses import aligned
from ..trees import arrays_in, mapped
from .segment import Segment


class Sequences(NamedTuple):
    """B sequences of L steps. Sequence `b` belongs to environment `b % N`. Only a rollout's tail is padded.

    A loss term sees some of them, with [L, B] flattened to R rows, time first. A field that is not needed is None.
    """

    observations: dict[str, Any]  # [L, B, ...], by the names of their parts; a plain space's is "observation"
    actions: Any  # [L, B, action_size]: indices from 0, or reals before clipping
    starts: Any  # [L, B]
    present: Any  # [L, B]: False in the padding
    valid: Any  # [L, B]
    state: Any  # [B, state_size], before the first step
    legal: Any = None  # [L, B, mask_size]
    heads: Any = None  # [L, B, head_size]: the policy, as the rollout saw it
    advantages: Any = None  # [L, B]
    returns: Any = None  # [L, B, K], normalised
    values: Any = None  # [L, B, K], normalised, as the rollout saw them
    rewards: Any = None  # [L, B, K]
    next_observations: Any = None  # like `observations`; at an episode's end, its last one
    columns: Any = None  # by name, [L, B, ...]: what the loss terms have prepared


def fold(array: np.ndarray, length: int, into: np.ndarray | None = None) -> np.ndarray:
    """[T, N, ...] to [L, B, ...], padded with zeros. Floats become float32. It overwrites `into` if that fits."""
    (whole, rest), dtype = divmod(len(array), length), np.float32 if array.dtype.kind == "f" else array.dtype
    pieces = whole + bool(rest)
    shape = (length, pieces * array.shape[1], *array.shape[2:])
    into = into if into is not None and (into.shape, into.dtype) == (shape, dtype) else aligned(shape, dtype)
    folded = into.reshape(length, pieces, *array.shape[1:])
    folded[:, :whole] = array[: whole * length].reshape(whole, length, *array.shape[1:]).swapaxes(0, 1)
    if rest:
        folded[:rest, whole], folded[rest:, whole] = array[whole * length :], 0
    return into


def cut(segment: Segment, length: int, into: Sequences | None = None, **more: Any) -> Sequences:
    """`more` are further fields, as [T, N, ...]. If they fit `into`, it is refilled, so compiled calls stay bound."""
    fields = {name: getattr(segment, name) for name in ("observations", "actions", "valid", "legal", "heads")}
    fields |= {"starts": segment.starts[:-1], "present": np.ones_like(segment.valid), **more}
    earlier = {} if into is None else into._asdict()

    def folded(new: Any, old: Any) -> Any:
        if isinstance(new, dict):
            return {name: fold(array, length, (old or {}).get(name)) for name, array in new.items()}
        return None if new is None else fold(new, length, old)

    data = {name: folded(value, earlier.get(name)) for name, value in fields.items()}
    shape = (data["valid"].shape[1], 0 if segment.states is None else segment.states.shape[-1])
    state = into.state if into is not None and into.state.shape == shape else aligned(shape)
    if segment.states is not None:
        state[...] = segment.states.reshape(shape)
    result = Sequences(state=state, **data)
    return into if into is not None and list(map(id, arrays_in(into))) == list(map(id, arrays_in(result))) else result


def select(ops: Any, data: Sequences, rows: Any) -> Sequences:
    """In a traced function: the sequences `rows` [B], as [L·B, ...]. A row of -1 is padding.

    Zero times NaN is NaN, in gradients too, so whatever must not count is overwritten before the network sees it.
    """
    real, rows = rows >= 0, ops.maximum(rows, 0)

    def take(x: Any) -> Any:
        return ops.reshape(ops.take(x, rows, axis=1), (x.shape[0] * rows.shape[0], *x.shape[2:]))

    def take_where(mask: Any, tree: Any, safe: Any = 0) -> Any:
        def masked(x: Any) -> Any:
            if x is None or x.dtype == np.uint8:
                return x if x is None else take(x)
            return ops.where(ops.reshape(mask, (-1,) + (1,) * (len(x.shape) - 2)), take(x), ops.cast(safe, x.dtype))

        return mapped(masked, tree)

    present = ops.reshape(ops.take(data.present, rows, axis=1) & real, (-1,))
    valid = take(data.valid) & present
    inputs = {name: take_where(present, getattr(data, name)) for name in ("observations", "actions")}
    targets = {name: take_where(valid, getattr(data, name)) for name in Sequences._fields[7:]}
    legal = take_where(present, data.legal, safe=True)
    return Sequences(
        starts=take(data.starts),
        present=present,
        valid=valid,
        legal=legal,
        state=ops.take(data.state, rows),
        **inputs | targets,
    )
