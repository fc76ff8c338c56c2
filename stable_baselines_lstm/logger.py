"""The training log: collect values with `logkv`, write them as one row with `dumpkvs`.

It prints to stdout until `configure`, or the variable OPENAI_LOGDIR, gives it a folder.
"""

import datetime
import functools
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from ._engine.logs.formats import (
    Console,
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    SeqWriter,
    TensorBoardOutputFormat,
    is_console,
)
from ._engine.logs.readers import read_csv, read_json, read_tb
from ._engine.logs.tensorboard import summary_val, valid_float_value
from ._engine.logs.trackers import MlflowOutputFormat, WandbOutputFormat
from ._engine.parallel.launcher import launcher_rank

__all__ = [
    "DEBUG",
    "DISABLED",
    "ERROR",
    "INFO",
    "WARN",
    "CSVOutputFormat",
    "HumanOutputFormat",
    "JSONOutputFormat",
    "KVWriter",
    "Logger",
    "MlflowOutputFormat",
    "ProfileKV",
    "ScopedConfigure",
    "SeqWriter",
    "TensorBoardOutputFormat",
    "WandbOutputFormat",
    "configure",
    "debug",
    "dump_tabular",
    "dumpkvs",
    "error",
    "get_dir",
    "get_level",
    "getkvs",
    "info",
    "log",
    "logkv",
    "logkv_mean",
    "logkvs",
    "make_output_format",
    "profile",
    "read_csv",
    "read_json",
    "read_tb",
    "record_tabular",
    "reset",
    "set_level",
    "summary_val",
    "valid_float_value",
    "warn",
]

DEBUG = 10
INFO = 20
WARN = 30
ERROR = 40
DISABLED = 50


class Logger:
    """A row of values in the making, and the outputs it goes to. The module's functions use `Logger.CURRENT`."""

    DEFAULT: ClassVar["Logger"]
    CURRENT: ClassVar["Logger"]
    _ever_configured: ClassVar[bool] = False

    def __init__(self, folder: str | None, output_formats: list[KVWriter]) -> None:
        self.name2val: defaultdict[Any, Any] = defaultdict(float)
        self.name2cnt: defaultdict[Any, int] = defaultdict(int)
        self.level = INFO
        self.dir = folder
        self.output_formats = output_formats

    def logkv(self, key: Hashable, val: object) -> None:
        """Record a value for the next row."""
        self.name2val[key] = val

    def logkv_mean(self, key: object, val: Any) -> None:
        """Record a value. The next row gets the mean of all that were recorded under this key."""
        if val is None:
            self.name2val[key] = None
            self.name2cnt.pop(key, None)
            return
        count = self.name2cnt[key]
        earlier = self.name2val[key] if count else 0.0
        self.name2val[key] = (earlier * count + val) / (count + 1)
        self.name2cnt[key] = count + 1

    def dumpkvs(self) -> None:
        """Write the recorded values as one row, and forget them."""
        self._dump(self.output_formats)

    def log(self, *args: object, level: int = INFO) -> None:
        """Write a message, if its level is high enough."""
        if level >= self.level:
            for output in self.output_formats:
                if isinstance(output, SeqWriter):
                    output.writeseq([str(arg) for arg in args])

    def set_level(self, level: int) -> None:
        """Write only messages of this level or above."""
        self.level = level

    def get_dir(self) -> str | None:
        """The folder of the log's files, or None."""
        return self.dir

    def close(self) -> None:
        """Close all outputs."""
        for output in self.output_formats:
            output.close()

    def _dump(self, outputs: Iterable[KVWriter]) -> None:
        if self.level == DISABLED:
            return
        for output in outputs:
            if isinstance(output, KVWriter):
                output.writekvs(self.name2val)
        self.name2val.clear()
        self.name2cnt.clear()


Logger.DEFAULT = Logger.CURRENT = Logger(None, [HumanOutputFormat(Console())] if launcher_rank() == 0 else [])


def _current() -> Logger:
    """$OPENAI_LOGDIR takes effect at the first use rather than on import, which environment workers do too."""
    if not Logger._ever_configured and Logger.CURRENT is Logger.DEFAULT and os.getenv("OPENAI_LOGDIR"):
        configure()
    return Logger.CURRENT


def make_output_format(_format: str, ev_dir: str | os.PathLike[str], log_suffix: str = "") -> KVWriter:
    """The output "stdout", "log", "json", "csv", "tensorboard", "wandb" or "mlflow", with its files in `ev_dir`."""
    folder = Path(ev_dir)
    match _format:
        case "stdout":
            return HumanOutputFormat(Console())
        case "log":
            return HumanOutputFormat(folder / f"log{log_suffix}.txt")
        case "json":
            return JSONOutputFormat(folder / f"progress{log_suffix}.json")
        case "csv":
            return CSVOutputFormat(folder / f"progress{log_suffix}.csv")
        case "tensorboard":
            return TensorBoardOutputFormat(folder / f"tb{log_suffix}")
        case "wandb":
            return WandbOutputFormat(folder, log_suffix)
        case "mlflow":
            return MlflowOutputFormat(folder, log_suffix)
    raise ValueError(
        f"unknown log format {_format!r}; choose among stdout, log, json, csv, tensorboard, wandb and mlflow"
    )


def configure(
    folder: str | os.PathLike[str] | None = None, format_strs: Iterable[str | KVWriter] | None = None
) -> None:
    """Send the log to files.

    :param folder: by default $OPENAI_LOGDIR, or else a new temporary folder
    :param format_strs: any of "stdout", "log", "csv", "json", "tensorboard", "wandb" and "mlflow", and `KVWriter`s of
        your own. By default $OPENAI_LOG_FORMAT, or else
        the first three; on MPI ranks other than 0, $OPENAI_LOG_FORMAT_MPI, or else none.
        The file names of those ranks end in -rank001 and so on.
    """
    if folder is None:
        dated_name = f"openai-{datetime.datetime.now():%Y-%m-%d-%H-%M-%S-%f}"
        folder = os.getenv("OPENAI_LOGDIR") or os.path.join(tempfile.gettempdir(), dated_name)
    folder = os.fspath(folder)
    rank = launcher_rank()
    if format_strs is None:
        format_strs = (
            os.getenv("OPENAI_LOG_FORMAT_MPI", "") if rank else os.getenv("OPENAI_LOG_FORMAT", "stdout,log,csv")
        )
    if isinstance(format_strs, str):
        format_strs = [name.strip() for name in format_strs.split(",")]
    os.makedirs(folder, exist_ok=True)
    suffix = f"-rank{rank:03d}" if rank else ""
    distinct = {one if isinstance(one, str) else id(one): one for one in format_strs if one != ""}.values()
    outputs = [one if isinstance(one, KVWriter) else make_output_format(one, folder, suffix) for one in distinct]
    Logger.CURRENT = Logger(folder, outputs)
    Logger._ever_configured = True
    log(f"Logging to {folder}")


def reset() -> None:
    """Close the configured files, and go back to printing."""
    if Logger.CURRENT is not Logger.DEFAULT:
        Logger.CURRENT.close()
        Logger.CURRENT = Logger.DEFAULT
        log("Reset logger")


class ScopedConfigure:
    """`configure` for the length of a `with` block."""

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, format_strs: Iterable[str | KVWriter] | None = None
    ) -> None:
        self.dir = folder
        self.format_strs = format_strs
        self.prevlogger = Logger.CURRENT

    def __enter__(self) -> None:
        self.prevlogger = Logger.CURRENT
        configure(self.dir, self.format_strs)

    def __exit__(self, *args: object) -> None:
        Logger.CURRENT.close()
        Logger.CURRENT = self.prevlogger


def logkv(key: Hashable, val: object) -> None:
    """Set a value of the next row."""
    _current().logkv(key, val)


def logkv_mean(key: str | int, val: object) -> None:
    """Add a number to those whose mean the next row will hold."""
    _current().logkv_mean(key, val)


def logkvs(key_values: Mapping[Any, object]) -> None:
    """Set several values of the next row."""
    for key, value in key_values.items():
        logkv(key, value)


def getkvs() -> dict[Any, Any]:
    """The row so far."""
    return _current().name2val


def dumpkvs() -> None:
    """Write the row to every output, and begin an empty one."""
    _current().dumpkvs()


record_tabular = logkv
dump_tabular = dumpkvs


def log(*args: object, level: int = INFO) -> None:
    """Write a message to stdout and log.txt, unless its level is below the logger's."""
    _current().log(*args, level=level)


def debug(*args: object) -> None:
    """Write a message at the level DEBUG."""
    log(*args, level=DEBUG)


def info(*args: object) -> None:
    """Write a message at the level INFO."""
    log(*args, level=INFO)


def warn(*args: object) -> None:
    """Write a message at the level WARN."""
    log(*args, level=WARN)


def error(*args: object) -> None:
    """Write a message at the level ERROR."""
    log(*args, level=ERROR)


def set_level(level: int) -> None:
    """Drop messages below `level`. DISABLED stops rows too."""
    _current().set_level(level)


def get_level() -> int:
    """The lowest level of message that is written."""
    return _current().level


def get_dir() -> str | None:
    """The configured folder, if there is one."""
    return _current().get_dir()


class ProfileKV:
    """Adds the seconds spent in a `with` block to the value wait_NAME."""

    def __init__(self, name: str) -> None:
        self.name = f"wait_{name}"

    def __enter__(self) -> None:
        self.start_time = time.time()

    def __exit__(self, _type: object, value: object, traceback: object) -> None:
        getkvs()[self.name] += time.time() - self.start_time


def profile(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`ProfileKV` as a decorator."""

    def decorate(function: Callable[..., object]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*args: object, **kwargs: object) -> Any:
            with ProfileKV(name):
                return function(*args, **kwargs)

        return timed

    return decorate


def dump_to_files() -> None:
    """Internal: `dumpkvs` for a quiet model, which prints nothing."""
    _current()._dump(output for output in _current().output_formats if not is_console(output))


def log_to_files(message: str) -> None:
    """Internal: `info`, likewise."""
    for output in _current().output_formats if _current().level <= INFO else ():
        if isinstance(output, SeqWriter) and not is_console(output):
            output.writeseq([message])


def continue_logs() -> None:
    """Internal: a run is being resumed, so its rows go after those that the files already hold."""
    for output in _current().output_formats:
        if isinstance(output, KVWriter):
            output._continue_log()
