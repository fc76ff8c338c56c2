"""Which checkpoints a folder keeps, and which of them a call of `learn` resumes from."""

import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..aliases import Tree
from ..parallel.errors import CheckpointError
from ..storage.atomic import try_lock, unlock
from ..storage.errors import NewerFormatError, UnreadableFileError

_NAME = re.compile(r"checkpoint-([0-9]{4,})-([0-9]{9,})\.zip")
KEPT = 2


class Entry(NamedTuple):
    call: int  # how many calls of `learn` on this folder had returned before
    iteration: int
    path: Path


class CheckpointFolder:
    """As the `call`th call of `learn` sees it."""

    def __init__(self, path: Path, call: int) -> None:
        self._path = path
        self._call = call
        self._lock: int | None = None

    def claim(self) -> None:
        """Two runs in one folder would delete each other's checkpoints."""
        self._path.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # Windows cannot open a folder
            self._lock = os.open(self._path, os.O_RDONLY)
        if self._lock is not None and not try_lock(self._lock):
            raise CheckpointError(f"another run is using {self._path}; give each run a checkpoint_dir of its own")

    def release(self) -> None:
        if self._lock is not None:
            unlock(self._lock)
            os.close(self._lock)
            self._lock = None

    def label(self, iteration: int) -> str:
        return f"{self._call:04d}-{iteration:09d}"

    def path_for(self, iteration: int) -> Path:
        return self._path / f"checkpoint-{self.label(iteration)}.zip"

    def candidates(self) -> list[Entry]:
        """This call's checkpoints, the newest first, and then those of later calls."""
        entries = self._entries()
        own = [entry for entry in entries if entry.call == self._call]
        return [*reversed(own), *(entry for entry in entries if entry.call > self._call)]

    def read_newest(self, read: Callable[[Entry], Tree]) -> tuple[Entry, Tree] | None:
        """This call's newest sound checkpoint. Failing that a later call's, which shows that this one has finished."""
        found = None
        damaged: dict[Path, Exception] = {}
        for entry in self.candidates():
            try:
                found = entry, read(entry)
                break
            except NewerFormatError as error:
                raise CheckpointError(str(error)) from None
            except UnreadableFileError as error:
                damaged[entry.path] = error
        if damaged and found is None and self._call == 0:
            raise CheckpointError(
                f"every checkpoint in {self._path} is damaged ({next(iter(damaged.values()))}); "
                "restore one, or choose an empty folder to start again"
            )
        outcome = "this call of learn starts again" if found is None else f"{found[0].path.name} is used"
        for path, cause in damaged.items():
            path.replace(path.with_suffix(".damaged"))
            warnings.warn(f"{cause}. It is renamed to .damaged, and {outcome}", stacklevel=2)
        return found

    def has_later_call(self) -> bool:
        return any(entry.call > self._call for entry in self._entries())

    def prune(self) -> None:
        """An earlier call keeps its last checkpoint, so that when the script is run again it returns the same model."""
        entries = self._entries()
        for call, kept in ((self._call, KEPT), (self._call - 1, 1)):
            for entry in [entry for entry in entries if entry.call == call][:-kept]:
                entry.path.unlink(missing_ok=True)

    def _entries(self) -> list[Entry]:
        """The oldest first."""
        matches = filter(None, map(_NAME.fullmatch, os.listdir(self._path)))
        return sorted(Entry(int(match[1]), int(match[2]), self._path / match[0]) for match in matches)
