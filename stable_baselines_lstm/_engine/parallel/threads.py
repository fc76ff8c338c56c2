"""Calls of compiled code side by side. Such code runs without Python's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial

MOST_SHARDS = 8
# Weights times steps: about a millisecond, which is ten times what it takes to wake a thread and wait for it.
_LEAST_WORK = 2**23


def count_shards(rows: int, steps: int, fewest_steps: int, weights: int) -> int:
    """The most equal shards of `rows`, which hold `steps` in all, that are each worth a thread."""
    most = min(MOST_SHARDS, steps // fewest_steps, steps * weights // _LEAST_WORK)
    return max((count for count in range(2, most + 1) if rows % count == 0), default=1)


def side_by_side(calls: Sequence[Callable[[], object]]) -> None:
    """Each on a thread of its own, and the first on this one."""
    others = [_pool().submit(call) for call in calls[1:]]
    try:
        calls[0]()
    finally:
        wait(others)
    for other in others:
        other.result()


class ShardedCall:
    """Calls that write to separate arrays, as one. `threads()` is how many may run at once."""

    def __init__(self, calls: Sequence[Callable[..., object]], threads: Callable[[], int]) -> None:
        self.calls = calls
        self._threads = threads

    def __call__(self, t: int = 0) -> None:
        threads = min(self._threads(), len(self.calls))
        shares = [self.calls[first::threads] for first in range(threads)]
        side_by_side([partial(_in_order, share, t) for share in shares])


def _in_order(calls: Sequence[Callable[..., object]], t: int) -> None:
    for call in calls:
        call(t)


@cache
def _pool() -> ThreadPoolExecutor:
    """Its threads start when they are first needed, and sleep when idle."""
    return ThreadPoolExecutor(MOST_SHARDS - 1, "shard")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
