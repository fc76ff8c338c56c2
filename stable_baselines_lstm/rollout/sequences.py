"""Cutting a rollout into the sequences that gradients flow through."""

from typing import Any, NamedTuple

import numpy as np

from ..native.addresses import aligned
from .segment import Segment


class Sequences(NamedTuple):
    """B sequences of L steps. Sequence `b` belongs to environment `b % N`. Only a rollout's tail is padded."""

    observations: dict[str, Any]  # [L, B, ...]
    actions: Any  # [L, B, action_size]
    starts: Any  # [L, B]
    present: Any  # [L, B]: False in the padding
    valid: Any  # [L, B]
    legal: Any = None  # [L, B, mask_size]
    state: Any = None  # [B, state_size], before the first step
    heads: Any = None  # [L, B, head_size], as the rollout saw them
    advantages: Any = None  # [L, B]
    returns: Any = None  # [L, B, K], normalised
    values: Any = None  # [L, B, K], normalised, as the rollout saw them
    peer_heads: Any = None  # [L, B, peers, head_size]


def fold(array: np.ndarray, length: int) -> np.ndarray:
    """[T, N, ...] to [L, B, ...], padded with zeros. Floats become float32."""
    whole, rest = divmod(len(array), length)
    dtype = np.float32 if array.dtype.kind == "f" else array.dtype
    folded = aligned((length, whole + bool(rest), *array.shape[1:]), dtype)
    folded[:, :whole] = array[: whole * length].reshape(whole, length, *array.shape[1:]).swapaxes(0, 1)
    if rest:
        folded[:rest, whole] = array[whole * length :]
    return folded.reshape(length, folded.shape[1] * folded.shape[2], *array.shape[2:])


def cut(segment: Segment, length: int, **targets: np.ndarray | None) -> Sequences:
    """`targets` are further fields of Sequences, as [T, N, ...]."""
    per_step = {
        "actions": segment.actions,
        "starts": segment.starts[:-1],
        "present": np.ones_like(segment.valid),
        "valid": segment.valid,
        "legal": segment.legal,
        "heads": segment.heads,
        **targets,
    }
    return Sequences(
        observations={name: fold(array, length) for name, array in segment.observations.items()},
        state=None if segment.states is None else fold(segment.states, 1)[0],
        **{name: None if array is None else fold(array, length) for name, array in per_step.items()},
    )
