"""Ranks meet before they learn, so that those who would wait for a rank that has exited are told so.

Each rank answers a roll call of the whole job either as it starts to learn or as it exits. A part of the job cannot
hold one, since a rank that exits knows nothing of the parts. So that rank also leaves a note with the launcher.
"""

import math
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .errors import RankMismatchError
from .group import import_mpi
from .launcher import launcher_offers_mpi, may_be_one_of_several_ranks

_LOOK_AROUND_SECONDS = 1.0
_LONG_WAIT_SECONDS = 300.0
_ADVICE = "every rank must call learn, or pass comm=MPI.COMM_SELF to train on one rank alone"


def answer_as_learning(comm: Any) -> None:
    mpi = import_mpi()
    whole_job = comm.Get_size() == mpi.COMM_WORLD.Get_size()
    answers = np.array([-1, 1])
    request = mpi.COMM_WORLD.Iallreduce(mpi.IN_PLACE, answers, op=mpi.MAX) if whole_job else comm.Ibarrier()
    warn_at = time.monotonic() + _LONG_WAIT_SECONDS
    while not completes(request, _LOOK_AROUND_SECONDS):
        if not whole_job:
            _insist_on_neighbour(comm)
        if time.monotonic() > warn_at:
            warnings.warn(f"rank {comm.Get_rank()} is still waiting for other ranks; {_ADVICE}", stacklevel=2)
            warn_at = math.inf
    if answers[0] >= 0:
        raise _gone(answers[0])


def answer_as_leaving() -> None:
    """Returns once all ranks are leaving."""
    if not may_be_one_of_several_ranks():
        return
    if "mpi4py.MPI" not in sys.modules and not launcher_offers_mpi():
        return  # then no other rank can be waiting for this one to start MPI
    try:
        mpi = import_mpi()
    except RuntimeError:
        return
    if not mpi.Is_initialized() or mpi.Is_finalized():
        return
    rank = mpi.COMM_WORLD.Get_rank()
    has_left_note = False
    some_are_learning = True
    while some_are_learning:
        answers = np.array([rank, 0])  # the highest rank that is leaving, and whether any is learning
        request = mpi.COMM_WORLD.Iallreduce(mpi.IN_PLACE, answers, op=mpi.MAX)
        if not has_left_note and not completes(request, _LOOK_AROUND_SECONDS):
            has_left_note = _succeeds(mpi.Publish_name, _note_of(rank), "gone")
        completes(request, math.inf)
        some_are_learning = bool(answers[1])
    if has_left_note:
        _succeeds(mpi.Unpublish_name, _note_of(rank), "gone")


def completes(request: Any, seconds: float) -> bool:
    """A blocking call has no deadline, and would spin on a core that a late rank may need."""
    began = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - began
        if waited > seconds:
            return False
        time.sleep(min(waited / 8, 0.01))
    return True


def _insist_on_neighbour(comm: Any) -> None:
    """Each rank looks for the next one's note, so the launcher gets one question a rank."""
    mpi = import_mpi()
    ours = comm.Get_group()
    everyone = mpi.COMM_WORLD.Get_group()
    (neighbour,) = ours.Translate_ranks([(comm.Get_rank() + 1) % comm.Get_size()], everyone)
    ours.Free()
    everyone.Free()
    if _succeeds(mpi.Lookup_name, _note_of(neighbour)):
        raise _gone(neighbour)


def _succeeds(name_service: Callable[..., object], *arguments: str) -> bool:
    """Not every launcher keeps names, and a script may have made MPI's errors fatal."""
    mpi = import_mpi()
    if all(comm.Get_errhandler() == mpi.ERRORS_RETURN for comm in (mpi.COMM_SELF, mpi.COMM_WORLD)):
        with suppress(mpi.Exception):
            name_service(*arguments)
            return True
    return False


def _note_of(rank: int) -> str:
    return f"stable_baselines_lstm-exited-{rank}"


def _gone(rank: int) -> RankMismatchError:
    return RankMismatchError(f"rank {rank} exited while other ranks were starting to learn; {_ADVICE}")
