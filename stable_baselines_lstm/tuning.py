"""Searching for the best settings, with Optuna. `sb-lstm tune` does the same."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ._engine.aliases import Arguments, GivenArguments
from .cli.errors import Failure, UsageError
from .cli.tune import TRIALS, search

__all__ = ["Tuned", "tune"]


class Tuned(NamedTuple):
    """What a study has found."""

    settings_file: Path
    """The best settings, for `sb-lstm train --settings`."""
    parameters: Arguments
    """The best trial's values of the settings that were searched."""
    score: float
    """Its mean return."""
    study: Any
    """Optuna's study."""


def tune(
    algorithm: str | type | None = None,
    env: str | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    trials: int = TRIALS,
    workers: int = 1,
    space: GivenArguments | None = None,
    settings_file: str | os.PathLike[str] | None = None,
    recommended: bool = False,
    storage: str | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Tuned:
    """Run a study, or go on with the one in `out`, until it has `trials` trials.

    Args:
        algorithm: Such as "PPO1", or its class.
        env: An id, "module:id" or "module:factory". Trials run in new processes. One `worker` whose
            process cannot make it runs in this one.
        out: The study's folder; by default one under studies/.
        space: Changes to the algorithm's search space, as in a file's [search] table.
        settings_file: A TOML file, as `sb-lstm train` takes.
        recommended: Start from the settings that we advise.
        storage: "sqlite", the default, or "journal" for a network file system.
        settings: Those that all trials share, such as `steps=50_000`. They are left out of the search.

    Raises:
        ValueError: For a setting or a search space that is wrong.
        RuntimeError: If no trial finishes.
    """
    if not isinstance(env, str | None):
        raise TypeError(f'env is {env!r}; expected text that a file can hold, such as "Cue-v0" or "my_task:make"')
    named = {"algorithm": getattr(algorithm, "_name", algorithm), "env": env, "search": space}
    given = {name: value for name, value in named.items() if value is not None} | settings
    file, folder = (None if path is None else Path(path) for path in (settings_file, out))
    options: Any = {"trials": trials, "workers": workers, "storage": storage, "recommended": recommended}
    try:
        study, best = search(file, given, out=folder, quiet=not verbose, **options)
    except Failure as failure:
        if isinstance(failure.__cause__, ImportError):
            raise failure.__cause__ from None
        raise (ValueError if isinstance(failure, UsageError) else RuntimeError)(str(failure)) from None
    return Tuned(study.best_file, study.space.values(best.params), best.value, study.load())
