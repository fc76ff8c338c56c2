"""This process's share of its host, among the ranks of a job or the runs that a command starts side by side."""

import math
import os
from pathlib import Path

from .launcher import rank_on_this_host, ranks_on_this_host

_PLACE = "SB_LSTM_PLACE"  # such as "0/4", for the first of four runs
_CGROUPS = Path("/sys/fs/cgroup")


def variables_for(place: int, places: int) -> dict[str, str]:
    """For the environment of one of several children."""
    return {_PLACE: f"{place}/{places}"}


def place() -> int:
    """From 0. Processes take the host's GPUs in this order."""
    return rank_on_this_host() + _among_runs()[0]


def cores() -> int:
    """That this process may use, by its affinity and its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(allowed, _quota())))


def own_cores() -> int:
    return max(1, cores() // (ranks_on_this_host() * _among_runs()[1]))


def _among_runs() -> tuple[int, int]:
    number, _, count = os.environ.get(_PLACE, "0/1").partition("/")
    return int(number), int(count)


def _quota() -> float:
    """In cores. Version 2 of cgroups has the time and its period in one file, and version 1 in two."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if all((_CGROUPS / name).exists() for name in names):
            time, period = " ".join((_CGROUPS / name).read_text().strip() for name in names).split()
            return math.inf if time in ("max", "-1") else int(time) / int(period)
    return math.inf
