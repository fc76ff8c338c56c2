"""The logger's files as pandas data frames. `logger` is the public home of these functions."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..extras import require
from .table import decode, read_table
from .tensorboard import read_scalars

if TYPE_CHECKING:
    import pandas as pd


def read_csv(fname: str | os.PathLike[str]) -> "pd.DataFrame":
    """Read a CSV log as a pandas data frame.

    Raises:
        ValueError: If the file is not comma-separated UTF-8 text with one row of column names.
    """
    return read_table(Path(fname)).to_frame()


def read_json(fname: str | os.PathLike[str]) -> "pd.DataFrame":
    """A log of one JSON object per line as a data frame."""
    return require("pandas", extra="plot").DataFrame(json_lines(Path(fname)))


def read_tb(path: str | os.PathLike[str]) -> "pd.DataFrame":
    """The scalars of an event file, or of a folder of them: a column per tag, and step n in row n - 1."""
    pandas = require("pandas", extra="plot")
    source = Path(path)
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist; expected a TensorBoard event file or a folder of them")
    if not (source.is_dir() or source.name.startswith("events.")):
        raise ValueError(f"expected a TensorBoard event file (events.*) or a folder of them, got {source}")
    columns: dict[str, dict[int, float]] = defaultdict(dict)
    for step, tag, value in read_scalars(source):
        if step > 0:
            columns[tag][step - 1] = value
    length = max((max(column) + 1 for column in columns.values()), default=0)
    return pandas.DataFrame(columns, index=range(length), columns=sorted(columns))


def json_lines(path: Path) -> list[dict[str, Any]]:
    """The objects in `path`, without a last one that is still being written."""
    lines = decode(path.read_bytes(), path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    objects = []
    for number, line in enumerate(lines, start=1):
        try:
            parsed = json.loads(line)
        except json.JSONDecodeError:
            if not line.strip() or (number == len(lines) and line.startswith("{")):
                continue
            parsed = None
        if not isinstance(parsed, dict):
            raise ValueError(f"{path}, line {number}: expected one JSON object on each line, found {line[:80]!r}")
        objects.append(parsed)
    return objects
