"""Reading a CSV log: comment lines, a row of column names, and rows of cells."""

import csv
import io
import re
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..extras import require
from .cells import NUMBER, STYLED_NUMBER, to_text, to_value

_LONGEST_CELL = 2**31 - 1
_COMMENT = re.compile(r'\s*"?#')

# What PPO1, PPO2, SAC, DQN and DDPG call the number of steps so far.
STEP_COLUMNS = ("TimestepsSoFar", "total_timesteps", "total timesteps", "steps", "total/steps")


@dataclass(frozen=True)
class Table:
    comments: list[str]  # the lines above the column names that start with #
    columns: list[str]
    rows: dict[int, list[str]]  # line number -> one cell per column

    def records(self) -> Iterator[dict[str, Any]]:
        for row in self.rows.values():
            yield dict(zip(self.columns, map(to_value, row), strict=True))

    def to_frame(self) -> Any:
        pandas = require("pandas", extra="plot")
        columns = [_values(cells) for cells in zip(*self.rows.values(), strict=True)]
        return pandas.DataFrame(dict(zip(self.columns, columns, strict=False)), columns=self.columns)


def _values(cells: Sequence[str]) -> object:
    """An array if they are plain numbers. Callbacks reload logs all through a run, so that case has to be fast."""
    if not re.search(r"[^0-9.e+-]", "".join(cells)):
        for kind in (int, float):
            with suppress(ValueError, OverflowError):
                return np.fromiter(map(kind, cells), kind)
    return list(map(to_value, cells))


def decode(content: bytes, path: Path) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the file with that encoding") from None
    if "\0" in text:
        raise ValueError(f"{path} holds zero bytes, so it is damaged or not UTF-8 text; save it with that encoding")
    return text


def read_table(path: Path) -> Table:
    return parse_table(path.read_bytes(), path)


def parse_table(content: bytes, path: Path) -> Table:
    """Parse the content of `path`. A last row that is visibly still being written is left out."""
    lines = io.StringIO(decode(content, path), newline="").readlines()
    start = next((index for index, line in enumerate(lines) if not _is_preamble(line)), len(lines))
    comments = [line.strip() for line in lines[:start] if _COMMENT.match(line)]
    if start == len(lines):
        return Table(comments, [], {})

    _check_separator(lines[start], start + 1, path)
    rows = _read_rows(lines, start, path)
    names = rows.pop(min(rows))
    last = rows.get(len(lines))
    if last is not None and len(last) < len(names) and not lines[-1].endswith(("\n", "\r")):
        del rows[len(lines)]

    named = [index for index, name in enumerate(names) if name.strip()]
    columns = [to_text(names[index].strip()) for index in named]
    if len(set(columns)) < len(columns) or any(NUMBER.fullmatch(names[index].strip()) for index in named):
        raise ValueError(f"{path}, line {start + 1}: expected distinct column names, found {lines[start].strip()!r}")
    for number, row in list(rows.items()):
        if row == names:
            raise ValueError(f"{path}, line {number} repeats the column names; keep each log in a file of its own")
        if len(row) == len(names) == len(named):
            continue
        row += [""] * (len(names) - len(row))
        rows[number] = [row[index] for index in named]
        if _filled(rows[number]) < _filled(row):
            raise ValueError(
                f"{path}, line {number} has a value with no column name above it; line {start + 1} should name "
                f"every column and holds {lines[start].strip()!r}. Remove any title, or add the missing name"
            )
    if not all(type(_values(cells)) is np.ndarray for cells in zip(*rows.values(), strict=True)):
        _check_numbers(rows, path)
    return Table(comments, columns, rows)


def _is_preamble(line: str) -> bool:
    """An empty row or a comment."""
    return not line.strip(',"' + string.whitespace) or bool(_COMMENT.match(line))


def _filled(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _read_rows(lines: list[str], start: int, path: Path) -> dict[int, list[str]]:
    """The rows that hold something, by the number of their last line."""
    reader = csv.reader(lines[start:], strict=True)
    rows = {}
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        for row in reader:
            if "".join(row).strip() and not (len(row) == 1 and row[0].startswith("#")):
                rows[start + reader.line_num] = row
    except csv.Error as error:
        line = max(rows, default=start) + 1
        raise ValueError(f"{path}, from line {line}: {error}; look there for a stray or missing quote") from None
    finally:
        csv.field_size_limit(limit)
    return rows


def _check_separator(heading: str, number: int, path: Path) -> None:
    """A file with another separator would otherwise read as one column of text."""
    unquoted = re.sub(r'"[^"]*"', "", heading)
    if "," not in unquoted and (separator := re.search(r"[;\t|]", unquoted)):
        raise ValueError(
            f"{path}, line {number}: the columns are separated by {separator[0]!r}; save the file with commas between "
            "the columns, and with decimal points"
        )


def _check_numbers(rows: dict[int, list[str]], path: Path) -> None:
    """A number in a spreadsheet's display format would otherwise read as text."""
    for number, row in rows.items():
        for cell in map(str.strip, row):
            if STYLED_NUMBER.fullmatch(cell) and not NUMBER.fullmatch(cell):
                raise ValueError(
                    f"{path}, line {number}: cannot tell which number {cell!r} is. Save numbers plainly, with a "
                    "decimal point and no thousands separator or percent sign; if it is text, put an apostrophe first"
                )
