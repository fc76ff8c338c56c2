"""Monitor's file: a comment with the start time, then a table with one row per episode."""

import csv
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..parallel.launcher import launcher_rank, launcher_size
from .cells import NUMBER
from .files import CsvLog, parse_interrupted, whole_lines
from .table import Table, parse_table, read_table

SUFFIX = "monitor.csv"
COLUMNS = ("r", "l", "t")
ABANDONED = "abandoned"  # in the header: spans of t from a checkpoint to its resumption, which the run went back on


class EpisodeLog(CsvLog):
    """The writing side. `t_start` is the origin of the column t."""

    def __init__(self, path: Path, t_start: float, env_id: str | None, keywords: Iterable[str]) -> None:
        self.t_start = t_start
        self._header = {"t_start": t_start, "env_id": env_id}
        columns = list(dict.fromkeys([*COLUMNS, *keywords]))
        if launcher_size() != 1:
            self._header["rank"] = launcher_rank()
            path = _claim(path, launcher_rank(), self._comment())
        super().__init__(path, columns, [self._comment()])
        self._earlier = self.file.path.read_bytes() if self.file.holds_earlier else b""
        if self._earlier.strip() == self._comment().encode():  # only the claim
            self.rewrite([])
            self._earlier = b""

    def prepare(self) -> None:
        """Call before a row. If another Monitor of this run has begun to use the file, share it."""
        if self.file.holds_earlier and self.file.path.read_bytes() != self._earlier:
            self.continue_log()

    def continue_log(self) -> None:
        """Go on from the earlier run's rows, even if an episode played before `learn` has replaced them."""
        path = self.file.path
        earlier = parse_interrupted(path.read_bytes() if self.file.holds_earlier else self._earlier, path)
        if earlier.columns:
            t_start = _start_time(earlier, path)
            own = [] if self.file.holds_earlier else list(read_table(path).records())
            for row in own:
                row["t"] = round(row["t"] + self.t_start - t_start, 6)
            self.t_start = self._header["t_start"] = t_start
            self.adopt(earlier, [_intact_header(earlier) or self._comment()], own)
        self.forget_earlier()

    def abandon(self, start: float, end: float) -> None:
        """Note that the rows in this span of t were played again. They stay in the file."""
        table = read_table(self.file.path)
        spans = [*(span for span in _abandoned_spans(table) if span[0] < start), (start, end)]
        self._header = {**self._header, **_parse_header(_intact_header(table) or "")}
        self._header[ABANDONED] = " ".join(f"{first:.6f}..{last:.6f}" for first, last in spans)
        self.adopt(table, [self._comment()])

    def forget_earlier(self) -> None:
        if not self.file.holds_earlier:
            self._earlier = b""

    def _comment(self) -> str:
        return "#" + json.dumps(self._header)


def read_episodes(path: Path) -> tuple[float, Any]:
    """The start time and the data frame of a monitor file."""
    content = path.read_bytes()
    if (unfinished := content[len(whole := whole_lines(content)) :]) and _was_cut(unfinished, whole):
        warnings.warn(f"{path} ends within a row, which is left out: {unfinished[:80]!r}", stacklevel=4)
        content = whole
    table = parse_table(content, path)
    t_start = _start_time(table, path)
    if not table.columns:
        return t_start, Table(table.comments, list(COLUMNS), {}).to_frame()
    if not set(COLUMNS) <= set(table.columns):
        raise ValueError(f"{path} has the columns {table.columns}; a monitor file needs r, l and t")
    frame = table.to_frame()
    for name in [name for name in COLUMNS if frame[name].dtype.kind not in "if" or frame[name].isna().any()]:
        index = table.columns.index(name)
        for number, row in table.rows.items():
            if not NUMBER.fullmatch(row[index].strip()):
                raise ValueError(f"{path}, line {number}: expected a number in the column {name}, found {row[index]!r}")
    spans = _abandoned_spans(table)
    for start, end in spans:
        frame = frame[(frame["t"] <= start) | (frame["t"] > end)]
    frame.attrs[ABANDONED] = spans
    return t_start, frame


def _was_cut(last: bytes, before: bytes) -> bool:
    """Whether a last line without an ending lacks a part. An editor may have dropped only that ending."""
    names = next((line for line in before.splitlines() if line.startswith(b"r,l,t")), None)
    if names is None or not last.strip(b", ") or before.count(b'"') % 2:
        return False
    cells = next(csv.reader([last.decode(errors="replace")]))
    return len(cells) <= names.count(b",") or not cells[names.count(b",")].strip() or last.count(b'"') % 2 == 1


def _start_time(table: Table, path: Path) -> float:
    # A spreadsheet splits this JSON into cells and quotes them, so it may no longer parse.
    found = re.search(rf't_start"*:\s*({NUMBER.pattern})', "\n".join(table.comments))
    if found is None:
        raise ValueError(f'{path} lacks the line #{{"t_start": ...}} that opens a monitor file; put it back at the top')
    return float(found[1])


def _abandoned_spans(table: Table) -> list[tuple[float, float]]:
    found = re.search(rf'{ABANDONED}"*:\s*"*([-\d. ]*)', "\n".join(table.comments))
    spans = [] if found is None else [span.split("..") for span in found[1].split()]
    return [(float(start), float(end)) for start, end in spans]


def _intact_header(table: Table) -> str | None:
    return next((line for line in table.comments if "t_start" in _parse_header(line)), None)


def _parse_header(line: str) -> Mapping[str, Any]:
    try:
        header = json.loads(line.strip().removeprefix("#"))
    except json.JSONDecodeError:
        return {}
    return header if isinstance(header, dict) else {}


def _claim(path: Path, rank: int, comment: str) -> Path:
    """`path` if this rank creates it or is named in its header; otherwise a name with the rank in it.

    Ranks cannot confer here, and the header makes the outcome the same when the job is run again.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(comment + "\n")
        return path
    except FileExistsError:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = _parse_header(file.readline())
    # With no header yet, the file may be one that another rank created an instant ago.
    if header and header.get("rank", 0) == rank:
        return path
    return path.with_name(f"{path.name.removesuffix(SUFFIX)}rank{rank:03d}.{SUFFIX}")
