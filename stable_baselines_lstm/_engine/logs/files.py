"""Log files that leave an earlier run's content alone until it is known whether this run continues it."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..storage.atomic import atomic_write
from .cells import to_cell
from .table import Table, parse_table, read_table


def whole_lines(content: bytes) -> bytes:
    """`content` without the unfinished last line that a killed run may leave."""
    return content[: max(content.rfind(b"\n"), content.rfind(b"\r")) + 1]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The error of a write to an open file, as on a full disk, does not say which file it was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise


class LogFile:
    """A text file that is appended to. What it held at first stays until `keep_earlier` or `drop_earlier`."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # the script may change its folder later
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._stream = self.path.open("ab")
        self._earlier_size = self.path.stat().st_size

    @property
    def holds_earlier(self) -> bool:
        return self._earlier_size > 0

    @property
    def closed(self) -> bool:
        return self._stream.closed

    def write(self, text: str) -> None:
        if os.fstat(self._stream.fileno()).st_nlink == 0:  # replaced, by an editor or by another writer
            self._stream.close()
            self._stream = self.path.open("ab")
        with naming(self.path):
            self._stream.write(_encode(text))
            self._stream.flush()

    def flush(self) -> None:
        self._stream.flush()

    def replace(self, content: bytes) -> None:
        self.close()  # Windows cannot replace an open file
        try:
            with atomic_write(self.path) as file:
                file.write(content)
        finally:
            self._stream = self.path.open("ab")
        self._earlier_size = 0

    def keep_earlier(self) -> None:
        if self.holds_earlier:
            content = self.path.read_bytes()
            self.replace(whole_lines(content[: self._earlier_size]) + content[self._earlier_size :])

    def drop_earlier(self) -> None:
        if self.holds_earlier:
            self.replace(self.path.read_bytes()[self._earlier_size :])

    def close(self) -> None:
        with naming(self.path):
            self._stream.close()


class CsvLog:
    """A table that gains a column when a row brings a new key. Its first row replaces an earlier run's table."""

    def __init__(self, path: Path, columns: Iterable[str] = (), comments: Iterable[str] = ()) -> None:
        self.file = LogFile(path)
        self.columns = list(columns)
        self._comments = list(comments)
        if not self.file.holds_earlier:
            self.file.write(self._heading(self.columns))

    def writerow(self, row: Mapping[str, object]) -> None:
        if self.file.holds_earlier:
            self.rewrite([])
        if new_columns := [key for key in row if key not in self.columns]:
            self.rewrite(_verbatim(read_table(self.file.path)), columns=new_columns)
        self.file.write(_line(row.get(column) for column in self.columns))

    def rewrite(self, rows: Iterable[Mapping[str, object]], columns: Iterable[str] = ()) -> None:
        """Replace the file by one that holds `rows`, with `columns` added on the right."""
        widened = list(dict.fromkeys([*self.columns, *columns]))
        body = "".join(_line(row.get(column) for column in widened) for row in rows)
        self.file.replace(_encode(self._heading(widened) + body))
        self.columns = widened

    def adopt(self, earlier: Table, comments: Iterable[str] = (), more: Iterable[Mapping[str, object]] = ()) -> None:
        """Go on from an earlier run's table, whose columns come first."""
        self.columns = list(dict.fromkeys([*earlier.columns, *self.columns]))
        self._comments = list(comments)
        self.rewrite([*_verbatim(earlier), *more])

    def _heading(self, columns: list[str]) -> str:
        return "".join(f"{comment}\n" for comment in self._comments) + (_line(columns) if columns else "")


def parse_interrupted(content: bytes, path: Path) -> Table:
    """Parse a table whose writer may have been killed within a row, even inside a cell of several lines."""
    whole = whole_lines(content)
    try:
        return parse_table(whole, path)
    except ValueError:
        if whole.count(b'"') % 2 == 0:
            raise
    while whole.count(b'"') % 2:
        whole = whole_lines(whole[: whole.rfind(b'"')])
    return parse_table(whole, path)


class _Cell(str):
    """Already in the form that the file holds."""


def _verbatim(table: Table) -> list[dict[str, object]]:
    return [dict(zip(table.columns, map(_Cell, row), strict=True)) for row in table.rows.values()]


def _line(values: Iterable[object]) -> str:
    cells = [value if isinstance(value, _Cell) else to_cell(value) for value in values]
    # Unquoted, a spreadsheet may take these for separators, and what follows one for a formula.
    has_marks = any(mark in cell for cell in cells for mark in ";\t|")
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if has_marks else csv.QUOTE_MINIMAL).writerow(cells)
    return line.getvalue()


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
