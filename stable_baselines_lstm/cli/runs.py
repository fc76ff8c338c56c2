"""A run's folder."""

import datetime
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from .._engine.storage.atomic import atomic_write, try_lock
from .._version import __version__
from .errors import UsageError
from .settings import Settings, differences, read

_PACKAGES = ("tensorflow", "numpy", "gymnasium", "mpi4py")
# A command that differs only in these goes on with the same run.
_INCIDENTAL = re.compile(
    r"steps|eval_.+|checkpoint_interval|stall_timeout|subprocesses|verbose|tensorboard_log|n_cpu_tf_sess"
    r"|device|backend|info_keys"
)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings_file = folder / "settings.toml"
        self.versions_file = folder / "versions.jsonl"
        self.logs = folder / "logs"
        self.checkpoints = folder / "checkpoints"
        self.best_model = folder / "best_model.zip"
        self.final_model = folder / "final_model.zip"

    @classmethod
    def for_settings(cls, settings: Settings) -> "Run":
        """The run under runs/ that has these settings, or else a new one."""
        stem = f"{name_for(settings)}-seed{settings.seed}"
        taken = (cls(folder) for folder in sorted(Path("runs").glob(f"{stem}*")))
        for run in taken:
            with suppress(UsageError):
                if run.exists and not telling_differences(run.settings(), settings):
                    return run
        folders = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
        return cls(next(folder for folder in folders if not folder.exists()))

    @property
    def exists(self) -> bool:
        return self.versions_file.is_file() and self.settings_file.is_file()

    @property
    def newest_checkpoint(self) -> Path | None:
        return max(self.checkpoints.glob("checkpoint-*.zip"), default=None)

    def settings(self) -> Settings:
        return read(self.settings_file)

    def model_file(self) -> Path:
        for path in (self.best_model, self.final_model, self.newest_checkpoint):
            if path is not None and path.is_file():
                return path
        raise UsageError(f"the folder {self.folder} holds no model; expected a run's folder, or a model's file")

    @contextmanager
    def claimed(self, ranks: int) -> Iterator[None]:
        """Make the folder, keep other commands out of it, and note what this one runs on."""
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"{self.folder} is a file; expected a folder for the run")
        if not self.versions_file.exists():
            for path in (self.settings_file, self.logs, self.checkpoints, self.best_model, self.final_model):
                if path.exists():
                    raise UsageError(
                        f"{self.folder} is not a run's folder, yet holds {path.name}; choose another --out"
                    )
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.versions_file.open("ab", buffering=0) as file:
            if not try_lock(file.fileno()):
                raise UsageError(f"another command is training in {self.folder}; stop it, or choose another --out")
            file.write(json.dumps(_versions(ranks)).encode() + b"\n")
            yield

    def write_settings(self, settings: Settings) -> None:
        """A file that already says this keeps its comments."""
        with suppress(UsageError):
            if self.settings() == settings:
                return
        with atomic_write(self.settings_file) as file:
            file.write(settings.to_toml().encode())


def name_for(settings: Settings) -> str:
    policy = "" if settings.policy == Settings.policy else settings.policy
    return re.sub(r"[^\w.]+", "-", f"{settings.algorithm}-{policy}-{settings.env}").rstrip("-")


def telling_differences(one: Settings, other: Settings) -> list[str]:
    """The names of the settings that make these two different experiments."""
    return [name for name in differences(one, other) if not _INCIDENTAL.fullmatch(name)]


def _versions(ranks: int) -> dict[str, object]:
    versions: dict[str, object] = {
        "started": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "ranks": ranks,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "stable_baselines_lstm": __version__,
    }
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):  # such as tensorflow, where tensorflow-cpu serves
            versions[package] = importlib.metadata.version(package)
    return versions
