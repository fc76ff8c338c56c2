"""What a study may vary: each algorithm's own choice, under a file's [search] table."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .._engine import checks
from .._engine.aliases import Arguments, GivenArguments
from .._engine.config.settings import LogRange
from .._engine.extras import require
from . import catalogue
from .errors import UsageError, checking
from .settings import TABLES, Settings, own_settings, read_over
from .values import name_of

_MEMORY_SIZES = [32, 64, 128]
# Trials that differ in these could not be compared.
_NOT_TUNED = ("algorithm", "env", "seed", "steps", "start_from")


@dataclass(frozen=True)
class SearchSpace:
    table: Arguments  # by setting: a list of choices, or {low, high, log, step}

    @classmethod
    def of(cls, settings: Settings, changes: object, fixed: Collection[str], has_memory: bool) -> "SearchSpace":
        """The algorithm's own without the settings that are `fixed`, under `changes`, in which false removes one."""
        if not isinstance(changes, Mapping):
            raise UsageError(f"search is {changes!r}; expected a table, such as {{gamma = [0.9, 0.99]}}")
        unwanted = set(fixed)
        if not has_memory or settings.start_from is not None:
            unwanted.add("n_lstm")
        table = {name: x for name, x in _usual_space(settings.algorithm).items() if name not in unwanted}
        for name, entry in _flattened(changes).items():
            with checking("search"):
                if name in _NOT_TUNED or name.startswith("eval_"):
                    raise UsageError(f"{name} cannot be tuned, since the trials' scores could not be compared")
                _check_known(name, settings.algorithm)
                table[name] = entry
        space = cls({name: entry for name, entry in table.items() if entry is not False})
        if not space.table:
            raise UsageError("nothing is left to tune; name a setting in the [search] table")
        for name, entry in space.table.items():
            with checking(f"search.{name}"):
                _distribution(entry)
                for value in entry if isinstance(entry, list) else (entry["low"], entry["high"]):
                    changed(settings, {name: value})
        return space

    def distributions(self) -> Arguments:
        return {name: _distribution(entry) for name, entry in self.table.items()}

    def values(self, parameters: GivenArguments) -> Arguments:
        """From what Optuna holds of a trial."""
        lists = {name: entry for name, entry in self.table.items() if isinstance(entry, list)}
        return {
            name: next(x for x in lists[name] if _label(x) == value) if name in lists else value
            for name, value in parameters.items()
        }


def _usual_space(algorithm: str) -> dict[str, object]:
    table: dict[str, object] = {}
    for name, declared in catalogue.algorithm_settings(algorithm).items():
        if isinstance(declared.search, LogRange):
            table[name] = {"low": declared.search.low, "high": declared.search.high, "log": True}
        elif declared.search is not None:
            table[name] = list(declared.search)
    return table | {"n_lstm": _MEMORY_SIZES}


def changed(settings: Settings, values: GivenArguments) -> Settings:
    overrides: Arguments = {}
    for name, value in values.items():
        *tables, last = name.split(".")
        table = overrides
        for key in tables:
            table = table.setdefault(key, {})
        table[last] = value
    return read_over(settings.as_table(), None, overrides)


def _flattened(changes: GivenArguments, prefix: str = "") -> Arguments:
    """By dotted name. The policy's arguments go by their own."""
    flat: Arguments = {}
    for key, entry in changes.items():
        first, dot, rest = f"{prefix}{key}".partition(".")
        name = name_of(first) + dot + rest
        if name.startswith("policy_kwargs.") and name_of(rest) in catalogue.policy_settings():
            name = name_of(rest)
        if isinstance(entry, Mapping) and entry and not entry.keys() & {"low", "high"} and name_of(first) in TABLES:
            flat |= _flattened(entry, f"{name}.")
        else:
            flat[name] = list(entry) if isinstance(entry, tuple) else entry
    return flat


def _check_known(name: str, algorithm: str) -> None:
    known = [*own_settings(), *catalogue.algorithm_settings(algorithm), *catalogue.policy_settings(), *TABLES]
    if name.partition(".")[0] not in known:
        raise UsageError(f"{algorithm} has no setting {name!r}{checks.suggestion(name, known)}")


def _distribution(entry: Any) -> object:
    kinds = require("optuna.distributions", extra="tune")
    if isinstance(entry, list) and entry:
        return kinds.CategoricalDistribution(list(map(_label, entry)))
    keys = set(entry) if isinstance(entry, Mapping) else set()
    if not {"low", "high"} <= keys <= {"low", "high", "log", "step"}:
        raise UsageError(
            f"got {entry!r}; expected a list of choices, {{low = 1e-4, high = 1e-2, log = true}}, or false"
        )
    numbers = [entry[key] for key in sorted(keys - {"log"})]
    for number in numbers:
        checks.number("a bound or step", number, -1e300, 1e300)
    return (kinds.IntDistribution if all(type(x) is int for x in numbers) else kinds.FloatDistribution)(**entry)


def _label(choice: object) -> Any:
    """Optuna stores only plain choices."""
    return json.dumps(choice) if isinstance(choice, list | tuple | Mapping) else choice
