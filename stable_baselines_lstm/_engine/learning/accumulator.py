"""Masked means across ranks: each rank sums over its sequences, and the sums and counts are pooled."""

from collections.abc import Callable
from math import isfinite
from typing import Any

import numpy as np

from ..addresses import EachStep, aligned
from ..network.bound import BoundNetwork
from ..parallel.group import Group
from ..rollout.segment import Fault, UpdateFault
from ..rollout.sequences import Sequences


class GradientAccumulator:
    """`function(ops, network, *settings, flat, data, rows, extra)`, which returns `packed` sums."""

    def __init__(
        self,
        function: Callable[..., Any],
        settings: Any,
        bound: BoundNetwork,
        data: Sequences,
        shape: tuple[int, int],
        extra: int,
        group: Group,
    ) -> None:
        """`run(t)` works on the sequences in row `t` of `rows`, which has that `shape`. A -1 is padding."""
        self.data = data
        self.extra = aligned((extra,))
        self.rows = aligned(shape, np.int32)
        self._group = group
        arrays = (bound.flat, data, EachStep(self.rows), self.extra)
        self.run, (self.sums,) = bound.compiler.bind(function, (bound.network, *settings), *arrays)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The sums over the sequences `rows` of all ranks. Every call overwrites, and returns, `sums`."""
        return self._group.sum(self._local(rows))

    def check_finite(self, size: int, rows: np.ndarray, environments: int) -> None:
        """Raises UpdateFault, which names the environment. The first `size` sums are the gradient."""
        overall = _fault_in(self.sums, size)
        own = None
        if overall is None:
            return
        for row in rows.tolist():
            if (own := _fault_in(self._local(np.array([row])), size)) is not None:
                own = own._replace(environment=row % environments if environments else None)
                break
        found = [(fault, rank) for rank, fault in enumerate(self._group.gather(own)) if fault is not None]
        raise UpdateFault(*(found[0] if found else (overall, 0)))

    def _local(self, rows: np.ndarray) -> np.ndarray:
        width = self.rows.shape[1]
        if len(rows) > width:
            self.sums[:] = sum(self._local(rows[start : start + width]) for start in range(0, len(rows), width))
            return self.sums
        self.rows[0, : len(rows)] = rows
        self.rows[0, len(rows) :] = -1
        self.run(0)
        return self.sums


def _fault_in(sums: np.ndarray, size: int) -> Fault | None:
    for source, value in (("loss", sum(sums[size:].tolist())), ("gradient", float(np.vdot(sums[:size], sums[:size])))):
        if not isfinite(value):
            return Fault(source, value)
    return None
