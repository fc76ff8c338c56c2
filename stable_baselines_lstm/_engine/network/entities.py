"""Lists of entities, such as orders or enemies: a `Sequence` of Boxes, as padded arrays, and their encoder.

A list is an array [limit, features + 1], whose last column is 1 for a real entity and 0 for padding.
"""

import math

import numpy as np
from gymnasium import Space, spaces

from ..aliases import Observation
from ..ops import Array, Ops
from .scope import Scope

ENTITIES = "entities"  # the encoder's name
MAX_ENTITIES = 64

_WIDTH = 32
_HEADS = 4
_ABSENT = -1e9  # as the score of padding


class PaddedSequence(spaces.Sequence):
    """A model's view of a Sequence. It equals the environment's."""

    def __init__(self, space: spaces.Sequence, limit: int) -> None:
        super().__init__(space.feature_space, stack=space.stack)
        self.limit = limit


def is_entity_list(space: Space) -> bool:
    return isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box)


def with_limit(space: Space, limit: int) -> Space:
    """The same object, if it holds no list."""
    if isinstance(space, spaces.Sequence):
        return PaddedSequence(space, limit) if is_entity_list(space) else space
    if isinstance(space, spaces.Dict):
        parts = {key: with_limit(part, limit) for key, part in space.items()}
        return space if all(parts[key] is space[key] for key in parts) else spaces.Dict(list(parts.items()))
    if isinstance(space, spaces.Tuple):
        members = [with_limit(part, limit) for part in space]
        return space if all(new is old for new, old in zip(members, space, strict=True)) else spaces.Tuple(members)
    return space


def is_batch(space: spaces.Sequence, value: Observation) -> bool:
    """Whether `value` is several lists. It may be told by its depth, since only a list can be empty."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return True
    if not isinstance(value, np.ndarray | list | tuple) or not getattr(value, "ndim", 1) or not len(value):
        return False
    return np.size(value[0]) == 0 or np.ndim(value[0]) > len(space.feature_space.shape or ())


def padded(space: spaces.Sequence, lists: Observation, limit: int, name: str) -> np.ndarray:
    """[N, limit, features + 1], from N lists."""
    shape = space.feature_space.shape or ()
    rows = np.zeros((len(lists), limit, math.prod(shape) + 1), np.float32)
    for row, given in zip(rows, lists, strict=True):
        try:
            entities = np.asarray(given, np.float32)
        except (TypeError, ValueError):
            raise ValueError(f"{name} is {given!r:.100}; expected a list of arrays of shape {shape}") from None
        if not entities.size:
            continue
        if entities.shape[1:] != shape or not entities.ndim:
            raise ValueError(f"{name} has shape {entities.shape}; expected a list of arrays of shape {shape}")
        if len(entities) > limit:
            raise ValueError(
                f"{name} lists {len(entities):,} entities, beyond the limit of {limit:,}; "
                f'raise it with policy_kwargs={{"max_entities": {2 * len(entities)}}}'
            )
        row[: len(entities), :-1] = entities.reshape(len(entities), -1)
        row[: len(entities), -1] = 1
    return rows


def unpadded(space: spaces.Sequence, rows: np.ndarray) -> np.ndarray:
    """The inverse of `padded`, for any leading axes: an array of lists, or with no such axes, one list."""
    lists = np.empty(rows.shape[:-2], object)
    for index in np.ndindex(lists.shape):
        row = rows[index]
        lists[index] = row[row[:, -1] > 0, :-1].reshape(-1, *(space.feature_space.shape or ()))
    return lists[()]


def parts(ops: Ops, rows: Array) -> tuple[Array, Array]:
    """The entities [R, limit, features], with zeros for whatever the padding holds; and 1 where they are real."""
    entities, is_real = ops.split(rows, [rows.shape[2] - 1, 1])
    return ops.where(is_real > 0.0, entities, 0.0), is_real


def summary(ops: Ops, rows: Array) -> Array:
    """[R, features + 1], with no weights: the mean entity, and log(1 + their number)."""
    entities, is_real = parts(ops, rows)
    count = ops.total(is_real[:, :, 0], keepdims=True)
    return ops.concat([ops.total(ops.transpose(entities, (0, 2, 1))) / ops.maximum(count, 1.0), ops.log(1 + count)])


def encode(scope: Scope, rows: Array, context: Array | None) -> Array:
    """Two layers for each entity, and then a few heads of attention pool them (Lee et al. 2019).

    Each entity sees the `context` [R, any width], so that a head can find, say, the enemy nearest to the agent.
    """
    ops = scope.ops
    entities, is_real = parts(ops, rows)
    _, limit, features = entities.shape
    x = ops.reshape(scope.linear(ops.reshape(entities, (-1, features)), "entity1", _WIDTH), (-1, limit, _WIDTH))
    if context is not None:
        x = x + scope.linear(context, "context", _WIDTH, gain=1.0)[:, None, :]
    x = ops.relu(scope.linear(ops.reshape(ops.relu(x), (-1, _WIDTH)), "entity2", _WIDTH))
    scores = ops.reshape(scope.linear(x, "scores", _HEADS, gain=1.0), (-1, limit, _HEADS))
    scores = ops.transpose(scores * is_real + _ABSENT * (1 - is_real), (0, 2, 1))
    # A head may also attend to nothing, as it must in an empty list.
    nothing = ops.spread(np.zeros((1, _HEADS, 1), np.float32), scores)
    weights = ops.exp(ops.log_softmax(ops.concat([scores, nothing])))[:, :, :limit]
    pooled = ops.matmul(weights, ops.reshape(x, (-1, limit, _WIDTH)))
    return ops.concat([ops.reshape(pooled, (-1, _HEADS * _WIDTH)), summary(ops, rows)])
