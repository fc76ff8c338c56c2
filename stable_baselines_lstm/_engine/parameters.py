"""All of a network's numbers as one float32 vector, which Adam, MPI and compiled code share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, cast

import numpy as np

from . import numpy_ops
from .ops import Array, Ops

Initializer = Callable[[np.random.Generator, tuple[int, ...]], Any]


def constant(value: object) -> Initializer:
    return lambda _rng, _shape: value


def orthogonal(gain: float) -> Initializer:
    """Saxe et al. 2014, over all axes but the last."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        rows = math.prod(shape[:-1])
        columns = shape[-1]
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))
        return gain * (q if rows >= columns else q.T).reshape(shape)

    return draw


def glorot(gain: float) -> Initializer:
    """Glorot and Bengio 2010, for a matrix."""
    return lambda rng, shape: rng.uniform(-1, 1, shape) * gain * math.sqrt(6 / sum(shape))


class Role(IntEnum):
    """Also the order in the flat vector, so that each role is one slice."""

    POLICY = 0  # anything that the action distribution depends on
    VALUE = 1
    STATISTIC = 2
    TARGET = 3  # target network of the first two, which off-policy algorithms bootstrap from


@dataclass(frozen=True)
class Entry:
    name: str
    shape: tuple[int, ...]
    role: Role
    initializer: Initializer = field(compare=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout:
    """Where each named array lies in the flat vector."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = tuple(entries)  # in upstream's order
        self.stored = tuple(sorted(self.entries, key=lambda entry: entry.role))
        self.size = sum(entry.size for entry in self.entries)
        self._starts = [sum(entry.size for entry in self.entries if entry.role < role) for role in range(len(Role) + 1)]

    def unpack(self, ops: Ops, flat: Array, *roles: Role) -> dict[str, Array]:
        """Views by name, of a vector that holds all parameters, or just those of `roles`."""
        entries = [entry for entry in self.stored if not roles or entry.role in roles]
        parts = ops.split(flat, [entry.size for entry in entries])
        return {entry.name: ops.reshape(part, entry.shape) for entry, part in zip(entries, parts, strict=True)}

    def views(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """`unpack` for a NumPy vector. Changing a view changes the vector."""
        return cast(dict[str, np.ndarray], self.unpack(numpy_ops, flat))

    def part(self, *roles: Role) -> slice:
        """Of the flat vector. The roles must be neighbours."""
        return slice(self._starts[min(roles)], self._starts[max(roles) + 1])

    def names(self, *roles: Role) -> list[str]:
        return [entry.name for entry in self.stored if entry.role in roles]
