"""Telling a mistake, which gets one line, from a bug, which keeps its traceback."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium

from .._engine.parallel.group import Group

PROGRAM = "sb-lstm"
_REFUSALS = (ValueError, TypeError, OSError, ImportError, gymnasium.error.Error)
_LIBRARIES = {
    "stable_baselines_lstm",
    "gymnasium",
    "numpy",
    "pandas",
    "matplotlib",
    "PIL",
    "tomli",
    "tomli_w",
    "optuna",
}


class Failure(Exception):
    """The command could not finish, and one line says all there is to say."""

    status = 1


class UsageError(Failure):
    """The command, or a file that it names, is wrong."""

    status = 2


@contextmanager
def checking(subject: object = None) -> Iterator[None]:
    """Here an error means that the library refuses what it was given, unless it comes out of the user's own code."""
    try:
        yield
    except (UsageError, *_REFUSALS) as error:
        if not isinstance(error, UsageError) and _involves_users_code(error):
            raise
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        if subject is not None and str(subject) not in message:
            message = f"{subject}: {message}"
        elif isinstance(error, UsageError):
            raise
        raise UsageError(message) from error


@contextmanager
def on_all_ranks(group: Group) -> Iterator[None]:
    """Collective. If the block fails on any rank, it fails on all, and is reported once."""
    own = None
    try:
        yield
    except Exception as error:
        own = error
    reports = group.gather(own and (own if isinstance(own, Failure) else Failure("see the traceback")))
    for rank, report in enumerate(reports):
        if report is None:
            continue
        if own is not None and rank == group.rank:
            raise own
        raise type(report)(f"on rank {rank}: {report}")


def _involves_users_code(error: BaseException | None) -> bool:
    while error is not None:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if {module.partition(".")[0] for module in modules} - _LIBRARIES - sys.stdlib_module_names:
            return True
        error = error.__cause__ or error.__context__  # gymnasium.make raises a constructor's error anew
    return False
