"""Search for the best settings, with Optuna.

Each trial trains with other settings, and is dropped early if its best evaluation is below the median. The same command
again goes on with the study, and so does `tune --out FOLDER` alone. The best settings go to FOLDER/best.toml.
"""

import argparse
import math
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._engine import checks
from .._engine.aliases import GivenArguments
from .._engine.extras import require
from .._engine.parallel.group import join
from ..common.callbacks import EvalCallback
from . import building, choosing, flags, scoring
from .children import children
from .environments import make_env
from .errors import PROGRAM, Failure, UsageError, checking
from .runs import name_for
from .search_space import SearchSpace, changed
from .settings import SEARCH, Settings, given_in, read_over
from .study import STORAGES, Study

if TYPE_CHECKING:
    import optuna

TRIALS = 50
# So that no trial trains on the seeds that the best settings are then judged on.
_FIRST_TRIAL_SEED = 100_000
_CANNOT_MAKE_THE_TASK = 3  # a worker's exit status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [ALGORITHM] [ENV] [--trials N] [--workers N] [--settings FILE] [--SETTING VALUE ...]"
    choosing.add_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FOLDER", help="the study's folder (one under studies/)")
    add("--trials", type=flags.count(1), default=TRIALS, metavar="N", help=f"trials in all ({TRIALS})")
    add("--workers", type=flags.count(1), default=1, metavar="N", help="trials at a time (1)")
    add("--storage", choices=STORAGES, help="sqlite (the default), or journal for a network file system")
    add("--quiet", action="store_true", help="print no line for each trial")
    add("--child", action="store_true", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> None:
    if arguments.child:
        return _run_worker(Study(arguments.out), arguments.trials, arguments.quiet)
    given = choosing.named_in(arguments) | arguments.overrides
    options = {
        name: getattr(arguments, name) for name in ("out", "trials", "workers", "storage", "recommended", "quiet")
    }
    study, best = search(arguments.settings, given, **options)
    with _quiet_optuna():
        states = Counter(trial.state.name.lower() for trial in study.counted())
    print(f"Trials: {', '.join(f'{count} {state}' for state, count in states.items())}".replace("fail", "failed"))
    print(f"Trial {best.number} is the best, with {best.value:.4g}: {_in_words(best.params)}")
    print(f"Next\n  {PROGRAM} train --settings {shlex.quote(str(study.best_file))} --seeds 5")


def search(
    file: Path | None,
    given: GivenArguments,
    *,
    out: Path | None,
    trials: int,
    workers: int,
    storage: str | None,
    recommended: bool,
    quiet: bool,
) -> tuple[Study, Any]:
    """The study, and its best trial. `given` are settings by name, and may hold a search table."""
    with checking():
        require("optuna", extra="tune")
        trials = checks.count("trials", trials)
        workers = checks.count("workers", workers)
        if storage not in (None, *STORAGES):
            raise checks.unknown("storage", storage, STORAGES)
    if join().size > 1:
        raise UsageError("a study's trials are each one process; in place of mpirun, give --workers")
    settings, space = _settings_and_space(file, given, out, recommended)
    study = Study(out or Path("studies", name_for(settings)))
    with _quiet_optuna():
        study.open(settings, space, storage)
        study.bury()
        if not quiet:
            print(f"Tuning {settings.algorithm} on {settings.env} with {trials} trials, in {study.folder}", flush=True)
        if not _oversee(study, trials, workers, quiet):
            if workers > 1:
                raise UsageError(f"a new process cannot make {settings.env}; name it as MODULE:ID, or use one worker")
            _work(study, trials, quiet)  # the script that called us has registered it
        if (best := study.write_best()) is None:
            errors = [one.user_attrs["error"] for one in study.counted() if "error" in one.user_attrs]
            raise Failure("no trial has finished" + (f"; the last one failed with {errors[-1]}" if errors else ""))
    return study, best


def _settings_and_space(
    file: Path | None, given: GivenArguments, out: Path | None, advise: bool
) -> tuple[Settings, SearchSpace]:
    overrides = {name: value for name, value in given.items() if name != SEARCH}
    if out is not None and not choosing.names_a_task(file, given):
        if not (study := Study(out)).settings_file.exists():
            raise UsageError(f"{out} holds no study to resume; name an environment to start one")
        return read_over({}, study.settings_file, overrides), SearchSpace(study.space.table | given.get(SEARCH, {}))
    settings = choosing.settings_from(file, overrides, advise)
    with checking(file):
        said = given_in(file, given)
    with closing(scoring.make_evaluation_env(settings)) as env:
        has_memory = choosing.try_out(settings, env).policy.recurrent
        space = SearchSpace.of(settings, said.get(SEARCH, {}), said, has_memory)
    # Only the environment and the policy know their own arguments.
    for name, entry in space.table.items():
        if "." in name:
            one = changed(settings, {name: entry[0] if isinstance(entry, list) else entry["low"]})
            with checking(f"search.{name}"), closing(scoring.make_evaluation_env(one)) as env:
                choosing.try_out(one, env)
    return settings, space


def _oversee(study: Study, trials: int, workers: int, quiet: bool) -> bool:
    """A worker that a trial brings down is replaced. False if workers cannot make the task."""
    words = ["tune", f"--out={study.folder}", f"--trials={trials}", "--child"]
    if quiet:
        words.append("--quiet")
    try:
        with children(workers) as group:
            for number in range(workers if study.has_room(trials) else 0):
                group.start(number, *words)
            while group.running:
                number, status = group.wait_for_one()
                if status and study.bury(f"its process ended with status {status}"):
                    if study.has_room(trials):
                        group.start(number, *words)
                elif status == _CANNOT_MAKE_THE_TASK:
                    return False
    finally:
        study.bury()
    return True


def _run_worker(study: Study, trials: int, quiet: bool) -> None:
    try:
        with closing(scoring.make_evaluation_env(study.settings)) as env:
            choosing.try_out(study.settings, env)
    except UsageError:
        raise SystemExit(_CANNOT_MAKE_THE_TASK) from None
    with _quiet_optuna():
        _work(study, trials, quiet)


def _work(study: Study, trials: int, quiet: bool) -> None:
    optuna = require("optuna", extra="tune")
    while True:
        with study.next_trial(trials) as trial:
            if trial is None:
                return
            try:
                score = _score(study, trial)
                trial.study.tell(trial, score)
                verdict = f"{score:.4g}"
            except optuna.TrialPruned:
                trial.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                verdict = "pruned"
            except Exception as error:
                trial.set_user_attr("error", verdict := f"{type(error).__name__}: {error}")
                trial.study.tell(trial, state=optuna.trial.TrialState.FAIL)
                verdict = f"failed ({' '.join(verdict.split())})"
        study.write_best()
        if not quiet:
            print(f"  Trial {trial.number}: {verdict}  {_in_words(trial.params)}", flush=True)


def _score(study: Study, trial: "optuna.Trial") -> float:
    """Every trial's final agent plays the same episodes."""
    settings = changed(study.settings, study.space.values(trial.params))
    own = replace(settings, seed=settings.seed + _FIRST_TRIAL_SEED + trial.number * settings.envs)
    task = replace(settings, env_kwargs=study.settings.env_kwargs)
    with closing(make_env(own)) as env, closing(scoring.make_evaluation_env(task, True)) as evaluation_env:
        model = building.make_model(own, env)
        callbacks = building.make_callbacks(own)
        if settings.eval_every != 0:
            callbacks.append(scoring.selection_callback(_Reporting, settings, evaluation_env, trial=trial))
        model.learn(settings.steps, callbacks or None, stall_timeout=settings.stall_timeout)
        score = scoring.score(model, evaluation_env, replace(settings, seed=settings.seed + _FIRST_TRIAL_SEED)).mean
    if not math.isfinite(score):
        raise ValueError(f"the final return is {score}")
    return score


class _Reporting(EvalCallback):
    def __init__(self, *arguments: Any, trial: "optuna.Trial", **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._trial = trial

    def _run_evaluation(self) -> None:
        super()._run_evaluation()
        self._trial.report(self.last_mean_reward, self.n_calls // self.eval_freq)
        if self._trial.should_prune():
            raise require("optuna", extra="tune").TrialPruned


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    logging = require("optuna.logging", extra="tune")
    before = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(before)


def _in_words(parameters: GivenArguments) -> str:
    return ", ".join(f"{name}={x:.3g}" if isinstance(x, float) else f"{name}={x}" for name, x in parameters.items())
