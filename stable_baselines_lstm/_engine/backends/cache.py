"""Compiled code that is kept on disk between processes. Whatever goes wrong here only costs a compilation.

A file is a checksum, a line of JSON, and the code. The checksum covers the file's name too.
"""

import hashlib
import json
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from ..storage.atomic import atomic_write

_MOST_FILES = 1024
_OURS = re.compile(r"[0-9a-f]{64}\.code")
_CHECKSUM_BYTES = 32

Spec = tuple[tuple[int, ...], np.dtype]


class Code(NamedTuple):
    content: bytes  # an object file, or HLO for a device
    scratch_bytes: int
    arguments: list[Spec]
    results: list[Spec]


def load(key: str) -> Code | None:
    if (path := _path_for(key)) is None:
        return None
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
    except OSError:
        return None
    if checksum != _checksum(path, content):
        return None
    with suppress(OSError):
        os.utime(path)  # so that it is among the last to go
    header, _, body = content.partition(b"\n")
    scratch_bytes, *arrays = json.loads(header)
    arguments, results = ([(tuple(shape), np.dtype(dtype)) for shape, dtype in specs] for specs in arrays)
    return Code(body, scratch_bytes, arguments, results)


def store(key: str, code: Code) -> None:
    if (path := _path_for(key)) is None:
        return
    header = json.dumps([code.scratch_bytes, code.arguments, code.results], default=str)
    content = header.encode() + b"\n" + code.content
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        _make_room(path.parent)
        path.unlink(missing_ok=True)  # which may be another user's
        with atomic_write(path, mode=0o600) as file:
            file.write(_checksum(path, content) + content)


def _path_for(key: str) -> Path | None:
    folder = os.environ.get("SB_LSTM_CACHE") or user_cache_path("stable_baselines_lstm") / "code"
    name = hashlib.sha256(key.encode()).hexdigest()
    return None if folder == "0" else Path(os.path.expanduser(folder), f"{name}.code")


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Its content will be run, so nobody else may have been able to write it."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_room(folder: Path) -> None:
    ours = []
    for path in folder.iterdir():
        with suppress(OSError):  # other ranks make room too
            if _OURS.fullmatch(path.name):
                ours.append((path.stat().st_mtime, path))
    for _, path in sorted(ours, reverse=True)[_MOST_FILES - 1 :]:
        with suppress(OSError):
            path.unlink()
