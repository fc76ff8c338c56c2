"""Our own files: a zip of one JSON manifest and .npy arrays. `docs/file-formats.md` describes it."""

import json
import os
import zipfile
from typing import IO, Any

import numpy as np

from ..aliases import Tree
from . import limits
from .atomic import atomic_write
from .errors import ContentError, NewerFormatError, UnreadableFileError
from .npy import decode_array, encode_array
from .reading import ZIP_MAGIC, PathOrFile, ZipReader, check_binary, foreign, head_of, name_of, opened
from .tree import decode_tree, encode_tree

__all__ = ["FORMAT_VERSION", "is_archive", "read_archive", "write_archive"]

FORMAT_VERSION = 3
_FORMAT = "stable_baselines_lstm"
_MANIFEST = "manifest.json"
_FIRST_NAME_OFFSET = 30

_Members = dict[str, tuple[bytes | memoryview, ...]]


def write_archive(target: PathOrFile, kind: str, tree: Tree) -> None:
    """Save a tree, atomically if `target` is a path. A tree that could not be read back is refused before any write."""
    try:
        members = _members(kind, tree)
    except ContentError as error:
        raise UnreadableFileError(f"cannot save {name_of(target)}: {error}; nothing was written") from None
    if isinstance(target, str | os.PathLike):
        with atomic_write(target) as file:
            _write_zip(file, members)
    else:
        check_binary(target, "write")
        _write_zip(target, members)


def read_archive(source: PathOrFile, kind: str) -> Tree:
    """The whole tree in a file of this kind, or an `UnreadableFileError`."""
    with opened(source) as file:
        if not head_of(file).startswith(ZIP_MAGIC) and not zipfile.is_zipfile(file):
            raise foreign(file, f"a {kind} file of {_FORMAT}")
        archive = ZipReader(file)
        match archive.read_json(_MANIFEST) if _MANIFEST in archive.names else None:
            case {"format": name, "version": int(version)} if name == _FORMAT and version > FORMAT_VERSION:
                raise NewerFormatError(
                    f"cannot read {name_of(source)}: its format, version {version}, is newer than this release's "
                    f"version {FORMAT_VERSION}; upgrade {_FORMAT}"
                )
            case {"format": name, "version": 1 | 2 | 3, "kind": str(found), "tree": {"dict": _} as root} if (
                name == _FORMAT
            ):
                if found != kind:
                    raise ContentError(f"it is a {found} file; expected a {kind} file")
                return _read_tree(archive, root)
        raise ContentError(f"it is a zip of {archive.names[:5]}, without the manifest of a {kind} file of {_FORMAT}")


def is_archive(source: PathOrFile) -> bool:
    """Whether a file is ours rather than upstream's or a stranger's. One of ours that was cut short still is."""
    with opened(source) as file:
        head = head_of(file)
        if head.startswith(ZIP_MAGIC) and head.startswith(_MANIFEST.encode(), _FIRST_NAME_OFFSET):
            return True
    try:  # A zip tool may have put the members in another order.
        with opened(source) as file:
            return _MANIFEST in ZipReader(file).names
    except UnreadableFileError:
        return False


def _members(kind: str, tree: Tree) -> _Members:
    if not isinstance(tree, dict):
        raise TypeError(f"expected a dict to save, got {type(tree).__name__}")
    arrays: dict[str, np.ndarray] = {}

    def keep(array: np.ndarray) -> str:
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = array
        return name

    manifest = {"format": _FORMAT, "version": FORMAT_VERSION, "kind": kind, "tree": encode_tree(tree, keep)}
    text = json.dumps(manifest, allow_nan=False).encode()
    limits.check_limit("JSON, in bytes,", len(text), limits.MAX_JSON_BYTES)
    limits.check_limit("number of members", 1 + len(arrays), limits.MAX_MEMBERS)
    # Once before any array is copied, and again with the headers, as the reader counts.
    limits.check_limit("size in bytes", sum(array.nbytes for array in arrays.values()), limits.MAX_BYTES)
    members: _Members = {_MANIFEST: (text,), **{name: encode_array(array) for name, array in arrays.items()}}
    limits.check_limit(
        "size in bytes", sum(len(part) for parts in members.values() for part in parts), limits.MAX_BYTES
    )
    return members


def _write_zip(file: IO[bytes], members: _Members) -> None:
    # Weights hardly compress, so they are stored. ZipInfo's fixed date makes equal trees equal files.
    with zipfile.ZipFile(file, "w") as archive:
        for name, parts in members.items():
            member = zipfile.ZipInfo(name)
            member.file_size = sum(map(len, parts))
            member.external_attr = 0o644 << 16
            with archive.open(member, "w") as stream:
                for part in parts:
                    stream.write(part)


def _read_tree(archive: ZipReader, root: Any) -> Tree:
    unread = set(archive.names)

    def fetch(name: str) -> np.ndarray:
        # Naming one member many times would get round the limit on size.
        if name not in unread:
            raise ValueError(f"{name!r} is missing, or is used twice")
        unread.remove(name)
        return decode_array(archive.read(name))

    return decode_tree(root, fetch)
