"""End the whole job when one rank leaves it, since MPI would let the others wait for ever.

Inside `learn`, a rank that fails alone aborts the job. Outside it, ranks meet at a roll call, which each answers either
as it starts to learn or as it exits. Mixed answers mean that the learners wait for a rank that is gone.
"""

import atexit
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from .errors import RankMismatchError, SharedError
from .group import Group, import_mpi, join
from .launcher import is_one_of_several_ranks

# After an uncaught exception outside `learn`: long enough for another rank to finish a save.
_GRACE_SECONDS = 5
_roll_call_is_held = False


def install() -> None:
    """Watch for this rank's exit. Does nothing without a launcher."""
    global _roll_call_is_held
    if not is_one_of_several_ranks() or os.environ.get("SB_LSTM_EXIT_GUARD") == "0":
        return
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous_hook(kind, error, trace)
        if not isinstance(error, SharedError) and is_one_of_several_ranks():
            # Launchers end a job when a rank dies of a signal, even if MPI is not started or is stuck.
            sys.stdout.flush()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_GRACE_SECONDS)

    sys.excepthook = hook
    atexit.register(_answer_as_leaving)
    _roll_call_is_held = True


@contextmanager
def collectively(comm: Any) -> Iterator[Group]:
    """Join the group for a stretch of collective work."""
    global _roll_call_is_held
    group = join(comm)
    if group.comm is None:
        yield group
        return
    if _roll_call_is_held and group.comm == import_mpi().COMM_WORLD:
        gone = _roll_call(leaving=False)
        if gone is not None:
            _roll_call_is_held = False
            raise RankMismatchError(
                f"rank {gone} exited while other ranks were starting to learn; every rank must call learn, "
                "or pass comm=MPI.COMM_SELF to train on one rank alone"
            )
    try:
        yield group
    except SharedError:
        raise
    except BaseException:
        _abort(group)


def _roll_call(leaving: bool) -> int | None:
    """The highest rank that is exiting, if any is."""
    mpi = import_mpi()
    answer = np.array([mpi.COMM_WORLD.Get_rank() if leaving else -1])
    request = mpi.COMM_WORLD.Iallreduce(mpi.IN_PLACE, answer, op=mpi.MAX)
    while not request.Test():  # a blocking call would spin on a core that a late rank may need
        time.sleep(0.001)
    return None if answer[0] < 0 else int(answer[0])


def _answer_as_leaving() -> None:
    if not _roll_call_is_held or not is_one_of_several_ranks():
        return
    if "mpi4py.MPI" not in sys.modules and "PMI_RANK" not in os.environ:
        return  # only MPICH's kind of launcher lets the others wait for a rank that never started MPI
    try:
        mpi = import_mpi()
    except RuntimeError:
        return
    if mpi.Is_initialized() and not mpi.Is_finalized():
        _roll_call(leaving=True)


def _abort(group: Group) -> NoReturn:
    try:
        sys.stdout.flush()
        sys.stderr.write(f"rank {group.rank} failed, so the job is being stopped:\n{traceback.format_exc()}")
        sys.stderr.flush()
        time.sleep(0.5)  # the launcher drops output that it has not yet forwarded
    finally:
        group.comm.Abort(1)
        os._exit(1)
