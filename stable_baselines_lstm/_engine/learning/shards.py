"""A minibatch's sums in shards, on several threads.

The shards depend only on the work, and are added in their order. So the weights do not depend on the number of threads.
"""

from collections.abc import Callable

import numpy as np

from ..addresses import aligned
from ..backends.compiled import Bound
from ..network.bound import BoundNetwork
from ..parallel.threads import count_shards, side_by_side

# Each shard reads all weights and writes a whole gradient, which must stay a small part of its time.
_FEWEST_STEPS = 128
_FEWEST_IMAGE_STEPS = 32


def count_for(bound: BoundNetwork, sequences: int, length: int) -> int:
    if not bound.compiler.prefers_native:  # XLA has threads of its own
        return 1
    fewest_steps = _FEWEST_STEPS if bound.network.architecture.is_dense else _FEWEST_IMAGE_STEPS
    return count_shards(sequences, sequences * length, fewest_steps, bound.flat.size)


class ShardedSums:
    """`run(t)` works out `sums` over the sequences in row `t` of `rows`, where a -1 is padding."""

    def __init__(
        self, bind: Callable[[np.ndarray], Bound], rows: np.ndarray, count: int, threads: Callable[[], int]
    ) -> None:
        """`bind(rows)` gives a call of its own for one shard's rows."""
        self._bind = bind
        self._shards = rows.reshape(len(rows), count, -1)
        self._threads = threads
        self._calls: list[tuple[np.ndarray, Bound]] = []  # one for each thread, so that memory grows only with those
        self._add_call()
        self.sums = aligned(self._calls[0][1].results[0].shape)

    def run(self, t: int = 0) -> None:
        shards = [shard for shard in self._shards[t] if shard[0] >= 0] or [self._shards[t, 0]]
        threads = min(self._threads(), len(shards))
        while len(self._calls) < threads:
            self._add_call()
        for first in range(0, len(shards), threads):
            for index, sums in enumerate(self._side_by_side(shards[first : first + threads]), start=first):
                with np.errstate(all="ignore"):  # the caller names what is not finite
                    np.add(self.sums, sums, out=self.sums) if index else np.copyto(self.sums, sums)

    def _add_call(self) -> None:
        rows = aligned(self._shards.shape[2:], np.int32)
        self._calls.append((rows, self._bind(rows)))

    def _side_by_side(self, shards: list[np.ndarray]) -> list[np.ndarray]:
        calls = []
        for shard, (rows, call) in zip(shards, self._calls, strict=False):
            rows[:] = shard
            calls.append(call)
        side_by_side([call.run for call in calls])
        return [call.results[0] for call in calls]
