"""Replacing a file so that it is, at every moment, either the whole old one or the whole new one."""

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

_DRAFT_NAME = re.compile(r"\.sb-lstm-[0-9a-f]{16}\.tmp")
# Locks do not reach across hosts on every cluster file system, so a draft must be idle as well as unlocked.
_ABANDONED_AFTER_SECONDS = 600.0
_last_sweep: dict[Path, float] = {}


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode: int | None = None) -> Iterator[BinaryIO]:
    """Give a binary file that takes the place of `path` if the block ends well, and vanishes otherwise.

    Each writer has its own draft, so of several that save one path at once, the last wins whole. The file gets
    the permissions `mode`, or else those of the one that it replaces.
    """
    existing = _existing_mode(path)
    mode = mode or existing
    if existing is not None and not stat.S_ISREG(existing):
        # A device or a pipe must not be replaced, and for a folder `open` raises the right error.
        with open(path, "wb") as file:
            yield file
        return
    if existing is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    _sweep(target.parent)
    draft = target.with_name(f".sb-lstm-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if mode else 0o666)) as file:
            try_lock(file.fileno())
            if mode is not None:
                with suppress(OSError):  # Some file systems have no permissions.
                    draft.chmod(stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    _sync_folder(target.parent)


def _existing_mode(path: str | os.PathLike[str]) -> int | None:
    try:
        return os.stat(path).st_mode
    except FileNotFoundError:
        return None


def try_lock(descriptor: int) -> bool:
    """Mark a file or folder as in use until it is closed. False if another writer has done so."""
    if sys.platform != "win32":  # There an open file cannot be deleted anyway.
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def unlock(descriptor: int) -> None:
    """Closing is not enough while a forked child holds a copy of the descriptor."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def _sweep(folder: Path) -> None:
    """Delete the drafts of killed writers; only now and then, as a folder may hold a million recorded images."""
    now = time.time()
    if now - _last_sweep.get(folder, 0.0) < _ABANDONED_AFTER_SECONDS:
        return
    _last_sweep[folder] = now
    for draft in folder.glob(".sb-lstm-*.tmp"):
        with suppress(OSError):  # Another rank may be sweeping too.
            if _DRAFT_NAME.fullmatch(draft.name) and now - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                with open(draft, "r+b") as file:
                    abandoned = try_lock(file.fileno())
                if abandoned:
                    draft.unlink()


def _sync_folder(folder: Path) -> None:
    """Make the rename survive a power cut, where the system can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
