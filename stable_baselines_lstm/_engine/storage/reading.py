"""Opening a file that may be damaged or hostile, and reading a zip's members within the limits."""

import errno
import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from . import limits
from .errors import ContentError, UnreadableFileError

PathOrFile = str | os.PathLike[str] | IO[bytes]

ZIP_MAGIC = b"PK\x03\x04"
_CHUNK_BYTES = 2**20
_MAX_DIRECTORY_BYTES = 256 * limits.MAX_MEMBERS
# The most that one stored byte can unpack to.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def name_of(source: PathOrFile) -> str:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return f"'{name}'" if isinstance(name, str) else f"the {type(source).__name__} object"


def check_binary(file: object, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a path or a file opened in binary mode ('{method[0]}b'), got {type(file).__name__}")


@contextmanager
def opened(source: PathOrFile) -> Iterator[IO[bytes]]:
    """Give `source` at its first byte, and turn whatever its content makes the block raise into one clear error.

    A file object is left open, at the position it came with.
    """
    with ExitStack() as stack:
        file: IO[bytes]
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(open(source, "rb"))
        else:
            check_binary(source, "read")
            file = source
        try:
            stack.callback(file.seek, file.tell())
            file.seek(0)
        except (OSError, AttributeError) as error:
            raise TypeError(f"cannot seek in {name_of(source)}; pass io.BytesIO(file.read()) instead") from error
        try:
            yield file
        except (UnreadableFileError, MemoryError, ImportError):
            raise
        except ContentError as error:
            raise UnreadableFileError(f"cannot read {name_of(source)}: {error}") from error
        except Exception as error:
            # Parsers raise nearly anything on bad bytes, EINVAL for a wild offset included. A failing disk is
            # another matter: a second try may succeed.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise UnreadableFileError(
                f"cannot read {name_of(source)}: it is damaged or cut short "
                f"({type(error).__name__}: {str(error)[:200]}); use another copy, or an earlier save"
            ) from error


def size_of(file: IO[bytes]) -> int:
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    return size


def head_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(64)
    file.seek(0)
    return head


def foreign(file: IO[bytes], expected: str) -> ContentError:
    """The error for a file whose first bytes are not those of `expected`."""
    head = head_of(file)
    if not head:
        return ContentError(f"it is empty; expected {expected}")
    if head.startswith(b"version https://git-lfs"):
        return ContentError(f"it is a Git LFS pointer, not {expected}; fetch the real file with `git lfs pull`")
    return ContentError(f"it is not {expected}, or is damaged: it begins with {head[:16]!r}")


class _ShortReads:
    """A file that refuses a long read, as `zipfile` parses its whole directory before anyone can count it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek = file.seek
        self.tell = file.tell

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        limits.check_limit("list of members, in bytes,", size, _MAX_DIRECTORY_BYTES)
        return self._file.read(size)


class ZipReader:
    """A zip whose declared sizes were checked before anything was unpacked."""

    def __init__(self, file: IO[bytes], max_bytes: int | None = None) -> None:
        max_bytes = max_bytes or limits.MAX_BYTES
        size = size_of(file)
        self._zip = zipfile.ZipFile(_ShortReads(file))
        members = self._zip.infolist()
        limits.check_limit("number of members", len(members), limits.MAX_MEMBERS)
        limits.check_limit("unpacked size in bytes", sum(member.file_size for member in members), max_bytes)
        if sum(member.compress_size for member in members) > size:
            raise zipfile.BadZipFile("the members claim more bytes than the file has")
        self.names = self._zip.namelist()

    def read(self, name: str) -> bytearray:
        """A member's bytes, once their checksum has matched."""
        member = self._zip.getinfo(name)
        if member.compress_type not in _EXPANSION:
            raise ContentError(f"{name!r} is packed by zip method {member.compress_type}; expected stored or deflated")
        if member.file_size > member.compress_size * _EXPANSION[member.compress_type]:
            raise zipfile.BadZipFile(f"{name!r} claims more bytes than it holds")
        content = bytearray()
        with self._zip.open(member) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                content += chunk
        return content

    def read_json(self, name: str) -> Any:
        limits.check_limit("JSON, in bytes,", self._zip.getinfo(name).file_size, limits.MAX_JSON_BYTES)
        try:
            return json.loads(self.read(name))
        except RecursionError:
            raise ContentError(f"its nesting is beyond the limit of {limits.MAX_DEPTH}") from None
