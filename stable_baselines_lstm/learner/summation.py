"""Masked means across ranks: each rank sums over its sequences, and the sums and counts are pooled."""

from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import numpy as np

from ..native.addresses import aligned
from ..network.agent import Agent
from ..parallel.group import Group
from ..rollout.segment import Fault, UpdateFault
from ..rollout.sequences import Sequences

# A pass over a whole rollout goes in pieces of about this many steps, so that its memory does not grow with it.
_STEPS_AT_ONCE = 2048
_IMAGE_STEPS_AT_ONCE = 256


class Summation:
    """`function(network, flat, sequences, rows, *extras)`, which returns `packed` sums, compiled for `width` rows."""

    def __init__(
        self, function: Callable[..., Any], agent: Agent, data: Sequences, width: int, group: Group, *extras: np.ndarray
    ) -> None:
        self._rows, self._group = aligned((width,), np.int32), group
        self._run, (self.sums,) = agent.bind(function, data, self._rows, *extras)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The sums over the sequences `rows` of all ranks. Every call overwrites, and returns, `sums`."""
        return self._group.sum(self.local(rows))

    def local(self, rows: np.ndarray) -> np.ndarray:
        width = len(self._rows)
        if len(rows) > width:
            self.sums[:] = sum(self.local(rows[start : start + width]) for start in range(0, len(rows), width))
            return self.sums
        self._rows[: len(rows)] = rows
        self._rows[len(rows) :] = -1
        self._run()
        return self.sums

    def squared_norm(self, sums: np.ndarray, size: int, rows: np.ndarray, environments: int) -> float:
        """Of the gradient, which is the first `size` sums. Raises UpdateFault unless all is finite."""
        squared = float(np.vdot(sums[:size], sums[:size]))
        if isfinite(squared + sum(sums[size:].tolist())):
            return squared
        overall = _fault_in(sums, size) or Fault("loss", np.inf)
        own = None
        for row in rows.tolist():
            own = _fault_in(self.local(np.array([row])), size)
            if own is not None:
                own = own._replace(environment=row % environments)
                break
        found = [(fault, rank) for rank, fault in enumerate(self._group.gather(own)) if fault is not None]
        raise UpdateFault(*(found[0] if found else (overall, 0)))


def _fault_in(sums: np.ndarray, size: int) -> Fault | None:
    for source, value in (("loss", sum(sums[size:].tolist())), ("gradient", float(np.vdot(sums[:size], sums[:size])))):
        if not isfinite(value):
            return Fault(source, value)
    return None


def width_for(steps: int, data: Sequences) -> int:
    """How many sequences a minibatch of about `steps` steps holds."""
    length, count = data.valid.shape
    return count if steps >= np.count_nonzero(data.present) else max(1, steps // length)


def width_for_all(agent: Agent, data: Sequences, count: int) -> int:
    """The width that takes `count` sequences in the fewest equal pieces."""
    widest = width_for(_STEPS_AT_ONCE if agent.network.architecture.is_dense else _IMAGE_STEPS_AT_ONCE, data)
    return -(-count // -(-count // widest))


def shuffled(data: Sequences, width: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One epoch's minibatches. The last may be short."""
    order = rng.permutation(data.valid.shape[1])
    return (order[start : start + width] for start in range(0, len(order), width))
