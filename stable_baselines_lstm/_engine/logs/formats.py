"""The logger's output formats. `logger` is their public home."""

import json
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .files import CsvLog, LogFile, parse_interrupted
from .tensorboard import EventWriter, read_scalars

_LONGEST_VALUE = 23


class KVWriter:
    """An output for rows of keys and values. Subclass it for a tracker of your own, and pass that to `configure`."""

    def writekvs(self, kvs: Mapping[Any, object]) -> None:
        """Write one row of values by name."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the output holds."""

    def _continue_log(self) -> None:
        """Add to what an earlier run wrote, instead of replacing it."""


class SeqWriter:
    """An output for messages."""

    def writeseq(self, seq: Iterable[str]) -> None:
        """Write the parts of one message."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the output holds."""


class Console:
    """Whatever `sys.stdout` is at the time of writing, so that redirection and notebooks work."""

    def write(self, text: str) -> None:
        print(text, end="")

    def flush(self) -> None:
        print(end="", flush=True)


class HumanOutputFormat(KVWriter, SeqWriter):
    """Tables and messages for people to read, written to a path or to an open text file."""

    def __init__(self, filename_or_file: Any) -> None:
        self.own_file = isinstance(filename_or_file, str | os.PathLike)
        if not (self.own_file or hasattr(filename_or_file, "write")):
            raise TypeError(f"expected a path or an open text file, got {filename_or_file!r}")
        self.file = LogFile(Path(filename_or_file)) if self.own_file else filename_or_file

    def writekvs(self, kvs: Mapping[Any, object]) -> None:
        if not kvs:
            warnings.warn("there is nothing to dump; call logkv first", stacklevel=2)
            return
        rows = sorted((_printable(key), _brief(value)) for key, value in kvs.items())
        key_width, value_width = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"| {key:<{key_width}} | {value:<{value_width}} |" for key, value in rows]
        rule = "-" * len(lines[0])
        if self.own_file:
            self.file.drop_earlier()
        self.writeseq(["\n".join([rule, *lines, rule])])

    def writeseq(self, seq: Iterable[str]) -> None:
        self.file.write(" ".join(seq) + "\n")
        self.file.flush()

    def close(self) -> None:
        if self.own_file:
            self.file.close()

    def _continue_log(self) -> None:
        if self.own_file:
            self.file.keep_earlier()


def is_console(output: object) -> bool:
    return isinstance(output, HumanOutputFormat) and (
        isinstance(output.file, Console) or output.file in (sys.stdout, sys.stderr)
    )


def _printable(value: object) -> str:
    """Escapes line breaks and terminal controls, which could pass for rows of the table."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))


def _brief(value: object) -> str:
    text = f"{value:<8.3g}" if isinstance(value, float | np.floating) else _printable(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


class JSONOutputFormat(KVWriter):
    """One JSON object per line."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self.file = LogFile(Path(filename))

    def writekvs(self, kvs: Mapping[Any, object]) -> None:
        line = json.dumps({str(key): value for key, value in kvs.items()}, default=_plain)
        self.file.drop_earlier()
        self.file.write(line + "\n")

    def close(self) -> None:
        self.file.close()

    def _continue_log(self) -> None:
        self.file.keep_earlier()


def _plain(value: object) -> object:
    array = np.asarray(value) if hasattr(value, "dtype") else None
    if array is None or array.dtype.kind not in "biufU":
        return str(value)
    return array.item() if array.size == 1 else array.tolist()


class CSVOutputFormat(KVWriter):
    """One row per dump. A new key adds a column, which is empty in the rows before it."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._log = CsvLog(Path(filename))
        self.file = self._log.file

    @property
    def keys(self) -> list[str]:
        return self._log.columns

    def writekvs(self, kvs: Mapping[Any, object]) -> None:
        if kvs:
            self._log.writerow({str(key).strip() or repr(key): value for key, value in kvs.items()})

    def close(self) -> None:
        self.file.close()

    def _continue_log(self) -> None:
        if self.file.holds_earlier:
            self._log.adopt(parse_interrupted(self.file.path.read_bytes(), self.file.path))


class TensorBoardOutputFormat(KVWriter):
    """The numbers of each dump as TensorBoard scalars, at steps 1, 2, 3, ..."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.dir = os.fspath(folder)
        self.step = 1
        self.writer = EventWriter(folder)

    def writekvs(self, kvs: Mapping[Any, object]) -> None:
        self.writer.add_scalars(kvs, self.step)
        self.step += 1

    def close(self) -> None:
        self.writer.close()

    def _continue_log(self) -> None:
        for step, _, _ in read_scalars(Path(self.dir)):
            self.step = step + 1
