"""TensorBoard's event files, written with TensorBoard's own protocol buffers and without TensorFlow."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..extras import require
from .files import naming


def run_folder(tensorboard_log: str | os.PathLike[str], name: str, new: bool) -> Path:
    """The folder of the next run called `name` (NAME_1, NAME_2, ...), or of the latest one when not `new`."""
    stem = Path(tensorboard_log) / f"{name}_"  # the name may hold folders
    siblings = stem.parent.iterdir() if stem.parent.is_dir() else ()
    matches = (re.fullmatch(re.escape(stem.name) + "([0-9]+)", sibling.name) for sibling in siblings)
    latest = max((int(match[1]) for match in matches if match), default=0)
    return stem.with_name(f"{stem.name}{latest + 1 if new else latest}")


def summary_val(key: str, value: float) -> object:
    """One entry of a Summary protocol buffer."""
    return _tensorboard("compat.proto.summary_pb2").Summary.Value(tag=key, simple_value=float(np.asarray(value).item()))


def valid_float_value(value: object) -> bool:
    """Whether `value` is one number, which TensorBoard can show as a scalar."""
    try:
        float(np.asarray(value).item())
    except (TypeError, ValueError):
        return False
    return not isinstance(value, str | bytes)


def _own_records(folder: Path) -> Any:
    """TensorBoard's usual writer would import TensorFlow. It reads a folder's files in the order of their names."""
    path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
    return _tensorboard("summary.writer.record_writer").RecordWriter(path.open("ab"))


def _is_watched_by_wandb() -> bool:
    """Its `sync_tensorboard` patches the usual writer, and sees no other."""
    return "wandb" in sys.modules and bool(sys.modules["wandb"].patched["tensorboard"])


class _WatchedRecords:
    """That writer, with the methods of the other."""

    def __init__(self, folder: Path) -> None:
        self._writer = _tensorboard("summary.writer.event_file_writer").EventFileWriter(str(folder))
        self.closed = False

    def write(self, event: bytes) -> None:
        self._writer.add_event(_tensorboard("compat.proto.event_pb2").Event.FromString(event))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._writer.close()


class EventWriter:
    """One new event file in `folder`. Each event reaches the file at once, so a killed run loses none."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._event = _tensorboard("compat.proto.event_pb2").Event
        self._summary = _tensorboard("compat.proto.summary_pb2").Summary
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._records = _WatchedRecords(self._folder) if _is_watched_by_wandb() else _own_records(self._folder)
        self._write(file_version="brain.Event:2")

    def add_scalars(self, mapping: Mapping[str, Any], step: int) -> None:
        """Record the values of `mapping` that are single numbers."""
        values = [summary_val(str(tag), value) for tag, value in mapping.items() if valid_float_value(value)]
        self._write(summary=self._summary(value=values), step=int(step))

    def add_summary(self, summary: object, global_step: int | None = None) -> None:
        """Record a Summary protocol buffer, TensorFlow's or TensorBoard's, or its bytes."""
        serialized = summary.SerializeToString() if hasattr(summary, "SerializeToString") else summary
        if not isinstance(serialized, bytes):
            raise TypeError(
                f"expected a Summary protocol buffer or its bytes, got {type(summary).__name__}; "
                "for plain numbers, call add_scalars({tag: value}, step)"
            )
        self._write(summary=self._summary.FromString(serialized), step=int(global_step or 0))

    def get_logdir(self) -> str:
        return str(self._folder)

    def flush(self) -> None:
        if not self._records.closed:
            self._records.flush()

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: object) -> None:
        if self._records.closed:
            raise ValueError(f"the TensorBoard writer of {self._folder} is closed")
        with naming(self._folder):
            self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())
            self._records.flush()


def read_scalars(path: Path) -> Iterator[tuple[int, str, float]]:
    """(step, tag, value) for each scalar in an event file, or in a folder's event files from oldest to newest."""
    loader = _tensorboard("backend.event_processing.event_file_loader").LegacyEventFileLoader
    for file in sorted(path.glob("events.*")) if path.is_dir() else [path]:
        for event in loader(str(file)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    yield event.step, value.tag, value.simple_value


def _tensorboard(module: str) -> Any:
    return require(f"tensorboard.{module}", extra="tensorboard")
