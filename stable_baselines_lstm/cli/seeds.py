"""`train --seeds`: one experiment several times, each run in a process and a folder of its own."""

import argparse
import shlex
import tempfile
from collections import deque
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from .._engine.aliases import Arguments
from .._engine.parallel.host import cores
from . import choosing, scoring
from .children import children
from .errors import PROGRAM, Failure, UsageError, checking
from .runs import Run
from .settings import Settings

_OUTPUT = "output.txt"


def to_resume(arguments: argparse.Namespace) -> list[Run]:
    """The runs that an earlier `--seeds` has left in `--out`, if the command names no task of its own."""
    given = choosing.named_in(arguments) | arguments.overrides
    out = arguments.out
    if out is None or Run(out).exists or choosing.names_a_task(arguments.settings, given):
        return []
    found = [Run(folder) for folder in out.glob("seed*") if folder.name[4:].isdecimal()]
    return sorted((run for run in found if run.exists), key=lambda run: int(run.folder.name[4:]))


def train(arguments: argparse.Namespace) -> None:
    given = choosing.named_in(arguments) | arguments.overrides
    out = arguments.out
    if out is not None and Run(out).exists:
        raise UsageError(f"{out} holds a single run; choose another --out for several")
    earlier = to_resume(arguments)
    every = _resumed(earlier, given, arguments) if earlier else _new(given, arguments)
    first = every[0]
    runs = [Run.for_settings(one) if out is None else Run(out / f"seed{one.seed}") for one in every]
    jobs = min(arguments.jobs or cores(), len(runs))
    print(f"Training {first.algorithm} on {first.env} with {len(runs)} seeds, {jobs} at a time", flush=True)
    if failed := _side_by_side(list(zip(runs, every, strict=True)), jobs):
        raise Failure(f"{len(failed)} of {len(runs)} runs failed; see {failed[0].folder / _OUTPUT}")
    print(f"Next\n  {PROGRAM} compare {shlex.join(map(str, [out] if out else [run.folder for run in runs]))}")


def _new(given: Arguments, arguments: argparse.Namespace) -> list[Settings]:
    first = choosing.settings_from(arguments.settings, given, arguments.recommended, inherits=True)
    with closing(scoring.make_evaluation_env(first)) as env:
        choosing.try_out(first, env)
    return [replace(first, seed=first.seed + index) for index in range(arguments.seeds)]


def _resumed(earlier: list[Run], given: Arguments, arguments: argparse.Namespace) -> list[Settings]:
    """Each with its own seed and settings. `--seed` names others, and `--seeds` says how many there are in all."""
    every = [choosing.settings_from(run.settings_file, given, arguments.recommended, inherits=False) for run in earlier]
    count = arguments.seeds or len(every)
    if "seed" in given:
        return [replace(every[0], seed=every[0].seed + index) for index in range(count)]
    added = [replace(every[-1], seed=every[-1].seed + 1 + index) for index in range(count - len(every))]
    return [*every, *added][:count]


def _side_by_side(planned: list[tuple[Run, Settings]], jobs: int) -> list[Run]:
    """The runs that fail."""
    with checking():
        for run, settings in planned:  # so that a stopped command knows of the runs that it had yet to start
            if not run.exists:
                with run.claimed(ranks=1):
                    run.write_settings(settings)
    waiting = deque(planned)
    failed = []
    with tempfile.TemporaryDirectory() as folder, children(jobs) as group:
        while waiting or group.running:
            while waiting and len(group.running) < jobs:
                run, settings = waiting.popleft()
                (file := Path(folder, f"{settings.seed}.toml")).write_text(settings.to_toml(), "utf-8")
                with (run.folder / _OUTPUT).open("ab") as output:
                    words = f"--settings={file}", f"--out={run.folder}", "--spelled-out", "--quiet"
                    group.start(run, "train", *words, output=output)
            run, status = group.wait_for_one()
            if status:
                failed.append(run)
            print(f"  {run.folder}  {f'failed with status {status}' if status else 'finished'}", flush=True)
    return failed
