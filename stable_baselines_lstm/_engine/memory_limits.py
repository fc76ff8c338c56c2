"""Refusing what would not fit in this machine's memory, before any of it is allocated."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_fits_in_memory(needed: int, what: str, remedy: str) -> None:
    if needed > available():
        raise ValueError(
            f"{what} needs at least {needed:,} bytes, and this machine's memory has {available():,}; {remedy}"
        )


@cache
def available() -> int:
    limits = [2**63]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
