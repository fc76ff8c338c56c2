"""A name for all that a function's machine code depends on, which is the same in every process."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import FunctionType

import numpy as np
from gymnasium import spaces

_PACKAGE = Path(__file__).parents[2]
_UNTRACED = ("cli", "common", "_compat", "logs", "storage", "checkpoint", "trainer", "training", "parallel")
_FILLED_IN_BY_USE = ("_np_random", "low_repr", "high_repr")  # in a space


class _Unknown(Exception):
    """Something cannot be told from its name, as a user's function cannot."""


def key_of(question: object) -> str | None:
    """None if the code must not outlive this process."""
    try:
        return digest_of((question, _source()))
    except (_Unknown, OSError):
        return None


def digest_of(value: object) -> str | None:
    """Equal only for values that are exactly alike. None for a user's code, which may read anything."""
    try:
        return hashlib.sha256(repr(_described(value)).encode()).hexdigest()
    except _Unknown:
        return None


def _described(value: object) -> object:
    """As plain data, whose `repr` leaves nothing out."""
    if value is None or isinstance(value, str | bytes | int | float | np.dtype):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return [_described(part) for part in value]
    if isinstance(value, dict):
        return _described(list(value.items()))
    if isinstance(value, FunctionType) and _is_ours(value) and "<" not in value.__qualname__:
        return value.__module__, value.__qualname__
    if _is_ours(type(value)) and (hasattr(value, "architecture") or is_dataclass(value)):
        parts = [getattr(value, one.name) for one in fields(value)] if is_dataclass(value) else value.architecture
        return type(value).__qualname__, _described(parts)
    if isinstance(value, spaces.Space) and (type(value).__module__.startswith("gymnasium.") or _is_ours(type(value))):
        settings = {name: part for name, part in vars(value).items() if name not in _FILLED_IN_BY_USE}
        return type(value).__name__, _described(settings)
    raise _Unknown


def _is_ours(code: object) -> bool:
    return bool(code.__module__.startswith(f"{_PACKAGE.name}."))


def _source_files() -> list[Path]:
    return sorted(x for x in _PACKAGE.rglob("*.py") if not set(_UNTRACED) & set(x.relative_to(_PACKAGE).parts))


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """Each file's time and size."""
    stamps = {}
    for path in paths:
        with suppress(OSError):  # such as an editor's lock, which is a link to nothing
            status = path.stat()
            stamps[path] = status.st_mtime_ns, status.st_size
    return stamps


_AS_IMPORTED = _stamps(_source_files())


def _source() -> list[bytes]:
    """Once a file has changed, it no longer tells what this process runs."""
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in _AS_IMPORTED]
    if not digests or _stamps(_AS_IMPORTED) != _AS_IMPORTED:
        raise _Unknown
    return digests


@cache
def versions() -> tuple[str | None, str]:
    """Another version may trace the same function so that it rounds differently."""
    from importlib import metadata

    try:
        return metadata.version("tensorflow"), np.__version__
    except metadata.PackageNotFoundError:  # it goes by another name here, such as tensorflow-cpu
        return None, np.__version__
