"""A study's folder, which any number of processes work on at once."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .._engine.extras import require
from .._engine.storage.atomic import atomic_write, try_lock, unlock
from .errors import UsageError, checking
from .search_space import SearchSpace, changed
from .settings import SEARCH, Settings, differences, read
from .values import read_toml

STORAGES = {"sqlite": "study.db", "journal": "study.log"}
_NAME = "sb-lstm"
_INTERRUPTED = "interrupted"  # such a trial is no verdict on its settings, and another takes its place
_TRIALS_BEFORE_PRUNING = 5
_EVALUATIONS_BEFORE_PRUNING = 3


class _JournalLock:
    """It ends with its process. Optuna's own is a link, which a killed process leaves behind for all to wait on."""

    def __init__(self, alone: Callable[[str], AbstractContextManager[None]]) -> None:
        self._alone = alone
        self._held = ExitStack()

    def acquire(self) -> bool:
        self.release()  # a signal may have come between an earlier pair
        self._held.enter_context(self._alone("journal"))
        return True

    def release(self) -> None:
        self._held.close()


@dataclass
class Study:
    folder: Path

    @property
    def settings_file(self) -> Path:
        return self.folder / "study.toml"

    @property
    def best_file(self) -> Path:
        return self.folder / "best.toml"

    @cached_property
    def settings(self) -> Settings:
        return read(self.settings_file)

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace(read_toml(self.settings_file)[SEARCH])

    def open(self, settings: Settings, space: SearchSpace, storage: str | None) -> None:
        """Make it, or check that it is this one."""
        with checking():
            self.folder.mkdir(parents=True, exist_ok=True)
        with self._alone():
            if not self.settings_file.exists():
                if self.best_file.exists():
                    raise UsageError(f"{self.folder} holds no study, yet holds best.toml; choose another --out")
                (self.folder / STORAGES[storage or "sqlite"]).touch()
                with atomic_write(self.settings_file) as file:
                    file.write(settings.to_toml(**{SEARCH: space.table}).encode())
            if storage is not None and not (self.folder / STORAGES[storage]).exists():
                raise UsageError(f"{self.folder} holds a study in another storage; leave out --storage")
            names = [*differences(self.settings, settings)]
            names += [
                f"search.{x}" for x in self.space.table | space.table if self.space.table.get(x) != space.table.get(x)
            ]
            if names:
                raise UsageError(f"{self.folder} holds a study with another {', '.join(names)}; choose another --out")
            self.load()

    def load(self) -> Any:
        """Optuna's study."""
        return self._study

    def has_room(self, trials: int) -> bool:
        return len(self.counted()) < trials

    def counted(self) -> list[Any]:
        return [x for x in self.load().get_trials(deepcopy=False) if x.user_attrs.get("error") != _INTERRUPTED]

    @contextmanager
    def next_trial(self, trials: int) -> Iterator[Any]:
        """None if there are that many. A lock tells other processes, until this one dies, that the trial is alive."""
        with ExitStack() as stack:
            with self._alone():
                trial = None
                optuna = self._optuna
                if self.has_room(trials):
                    # A seed for each trial, so that a resumed study does not draw its first trials again.
                    seed = (self.settings.seed * 1_000_003 + len(self.load().get_trials(deepcopy=False))) % 2**32
                    self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
                    trial = self._study.ask(self.space.distributions())
                    stack.enter_context(self._holding(str(trial.number)))
            yield trial

    def bury(self, error: str = _INTERRUPTED) -> int:
        """Record the trials whose processes are gone as failed, and count them."""
        buried = 0
        with self._alone():
            study = self.load()
            for trial in study.get_trials(states=[self._optuna.trial.TrialState.RUNNING]):
                with self._holding(str(trial.number)) as is_free:
                    # It may have ended since it was listed.
                    if is_free and not study.get_trials(deepcopy=False)[trial.number].state.is_finished():
                        number = self._storage.get_study_id_from_name(_NAME)
                        place = self._storage.get_trial_id_from_study_id_trial_number(number, trial.number)
                        self._storage.set_trial_user_attr(place, "error", error)
                        study.tell(trial.number, state=self._optuna.trial.TrialState.FAIL)
                        buried += 1
        return buried

    def write_best(self) -> Any:
        """The best trial, or None."""
        with self._alone():
            if not any(one.state.name == "COMPLETE" for one in self.counted()):
                return None
            best = self.load().best_trial
            text = changed(self.settings, self.space.values(best.params)).to_toml()
            with atomic_write(self.best_file) as file:
                file.write(f"# Trial {best.number} scored {best.value:.6g}.\n{text}".encode())
        return best

    @cached_property
    def _optuna(self) -> Any:
        return require("optuna", extra="tune")

    @cached_property
    def _study(self) -> Any:
        """One for the process, since a new one reads every trial again."""
        pruner = self._optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _EVALUATIONS_BEFORE_PRUNING)
        return self._optuna.create_study(
            storage=self._storage, study_name=_NAME, direction="maximize", pruner=pruner, load_if_exists=True
        )

    @cached_property
    def _storage(self) -> Any:
        kinds = self._optuna.storages
        journal = self.folder / STORAGES["journal"]
        if journal.exists():
            return kinds.JournalStorage(kinds.journal.JournalFileBackend(str(journal), _JournalLock(self._alone)))
        # Not in the URL, where a ? or a % in a folder's name would mean something.
        path = (self.folder / STORAGES["sqlite"]).absolute()
        connect = {"creator": lambda: sqlite3.connect(path, timeout=60, check_same_thread=False)}
        return kinds.RDBStorage("sqlite:///study.db", engine_kwargs=connect)

    @contextmanager
    def _holding(self, name: str) -> Iterator[bool]:
        (locks := self.folder / "locks").mkdir(exist_ok=True)
        with (locks / name).open("ab") as file:
            try:
                yield try_lock(file.fileno())
            finally:
                unlock(file.fileno())

    @contextmanager
    def _alone(self, name: str = "study") -> Iterator[None]:
        while True:
            with self._holding(name) as is_ours:
                if is_ours:
                    yield
                    return
            time.sleep(0.02)
