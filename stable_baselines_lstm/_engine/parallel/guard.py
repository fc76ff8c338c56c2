"""End the whole job when one rank fails, since MPI would let the others wait for ever."""

import atexit
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, NoReturn

from . import startup_check
from .errors import SharedError
from .group import Communicator, Group, import_mpi, join
from .launcher import launcher_rank, may_be_one_of_several_ranks

# How long a rank that has failed waits for the others: inside `learn` to fail too, and outside it to finish a save.
_PATIENCE_SECONDS = 3
# The same, when the others are known to have the same error.
_LONG_PATIENCE_SECONDS = 60
_ON_ALL_RANKS = "_sb_lstm_on_all_ranks"
_is_installed = False


def install() -> None:
    """Watch for this rank's exit. Does nothing without a launcher."""
    global _is_installed
    if not may_be_one_of_several_ranks() or os.environ.get("SB_LSTM_EXIT_GUARD") == "0":
        return
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous_hook(kind, error, trace)
        if may_be_one_of_several_ranks() and hasattr(signal, "alarm"):
            is_shared = isinstance(error, KeyboardInterrupt) or hasattr(error, _ON_ALL_RANKS)
            _say("" if is_shared else f"rank {launcher_rank()} failed, so the job is being stopped\n")
            # Launchers end a job when a rank dies of a signal, even if MPI is not started or is stuck.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_LONG_PATIENCE_SECONDS if is_shared else _PATIENCE_SECONDS)

    sys.excepthook = hook
    atexit.register(startup_check.answer_as_leaving)
    _is_installed = True


@contextmanager
def collectively(comm: Communicator | None) -> Iterator[Group]:
    """Join the group for a stretch of collective work. An error comes out of it only if every rank has one."""
    group = join(comm)
    if group.comm is None:
        yield group
        return
    if _is_installed:
        startup_check.answer_as_learning(group.comm)
    failures = group.comm.Dup()  # the others may be in any collective of `comm`, which ours must not be taken for
    try:
        yield group
    except BaseException as error:
        _abort_if_alone(error, failures)
        if group.size == import_mpi().COMM_WORLD.Get_size():
            vars(error)[_ON_ALL_RANKS] = True
        raise
    finally:
        failures.Free()


def _abort_if_alone(error: BaseException, failures: Any) -> None:
    patience = _LONG_PATIENCE_SECONDS if isinstance(error, SharedError) else _PATIENCE_SECONDS
    with suppress(BaseException):  # a Ctrl-C meanwhile must not let this rank out alone
        if startup_check.completes(failures.Ibarrier(), patience):
            return
    _abort(error)


def _abort(error: BaseException) -> NoReturn:
    world = import_mpi().COMM_WORLD
    try:
        trace = "".join(traceback.format_exception(error))
        _say(f"rank {world.Get_rank()} failed, so the job is being stopped:\n{trace}")
        time.sleep(0.5)  # the launcher drops output that it has not yet forwarded
    finally:
        world.Abort(1)
        os._exit(1)


def _say(text: str) -> None:
    """After all else that is buffered, since this process may not get to flush again."""
    for stream, last in ((sys.stdout, ""), (sys.stderr, text)):
        with suppress(OSError, ValueError):
            stream.write(last)
            stream.flush()
