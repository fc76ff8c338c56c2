"""Train an agent, or resume a run.

The same command again resumes, and so does `train --out FOLDER` alone. Under mpirun, all ranks train one agent.
"""

import argparse
import shlex
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import logger
from .._compat.reading import read_model
from .._engine.parallel.errors import CheckpointError, NonFiniteError, RankMismatchError, StallError
from .._engine.parallel.group import Group, join
from ..common.base_class import BaseRLModel
from ..common.callbacks import EvalCallback
from ..common.vec_env import VecEnv
from . import building, choosing, environments, flags, loading, scoring, seeds
from .errors import PROGRAM, Failure, UsageError, checking, on_all_ranks
from .runs import Run
from .settings import Settings, differences, read_over

# `learn` itself refuses to return a finished run for other values of the settings that it can see.
_UNSEEN_BY_LEARN = ("env_kwargs", "wrappers", "callbacks", "envs", "env_type", "noise_")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [ALGORITHM] [ENV] [--recommended] [--settings FILE] [--out FOLDER] [--SETTING VALUE ...]"
    choosing.add_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FOLDER", help="the run's folder (a new one under runs/)")
    add("--seeds", type=flags.count(1), metavar="N", help="train N runs, from --seed on, side by side")
    add("--jobs", type=flags.count(1), metavar="N", help="how many of those at a time (one for each core)")
    add("--quiet", action="store_true", help="show no progress bar")
    add("--spelled-out", action="store_true", help=argparse.SUPPRESS)  # the file needs nothing of start_from's


def run(arguments: argparse.Namespace) -> None:
    try:
        group = join()
    except RuntimeError as error:
        raise Failure(error) from error
    if arguments.seeds is not None or seeds.to_resume(arguments):
        if group.size > 1:
            raise UsageError("--seeds starts processes of its own; run it without mpirun")
        return seeds.train(arguments)
    chosen: Any = None
    with on_all_ranks(group), checking():
        if group.rank == 0:
            chosen = _choose(arguments)
    settings, folder, earlier = group.broadcast(chosen)
    buildable = settings
    if earlier is not None and settings.start_from is not None and not Path(settings.start_from).exists():
        buildable = replace(settings, start_from=str(folder.newest_checkpoint))  # which has the same network
    with ExitStack() as stack:
        # Whatever is wrong with the settings shows here, before a folder is made for them.
        with on_all_ranks(group):
            evaluation_env = stack.enter_context(closing(scoring.make_evaluation_env(settings, group.rank == 0)))
            choosing.try_out(buildable, evaluation_env, group.size)
        with on_all_ranks(group), checking():
            if group.rank == 0:
                stack.enter_context(folder.claimed(group.size))
                folder.write_settings(settings)
                _announce(settings, folder, earlier, group)
        with on_all_ranks(group), checking():
            formats = [
                "log",
                "csv",
                *(settings.log_formats or ()),
                *["stdout"] * bool(settings.arguments.get("verbose")),
            ]
            stack.enter_context(logger.ScopedConfigure(folder.logs, formats if group.rank == 0 else []))
            env = stack.enter_context(closing(environments.make_env(settings, monitor_dir=folder.logs)))
            model = building.make_model(buildable, env)
            callbacks = _callbacks(settings, folder, evaluation_env, group)
        try:
            model.learn(
                settings.steps,
                callbacks or None,
                checkpoint_dir=folder.checkpoints,
                checkpoint_interval=settings.checkpoint_interval,
                progress_bar=not arguments.quiet,
                stall_timeout=settings.stall_timeout,
            )
        except CheckpointError as error:
            if earlier is not None and group.rank == 0:
                folder.write_settings(earlier)
            raise UsageError(str(error).replace("checkpoint_dir", "--out")) from error
        except (NonFiniteError, RankMismatchError, StallError) as error:
            raise Failure(error) from error
        if group.rank == 0:
            _conclude(model, settings, folder, evaluation_env)


def _choose(arguments: argparse.Namespace) -> tuple[Settings, Run, Settings | None]:
    """The settings, the folder, and the settings that it was last trained with, if it has been."""
    given = choosing.named_in(arguments) | arguments.overrides
    file = arguments.settings
    folder = None if arguments.out is None else Run(arguments.out)
    if folder is not None and not choosing.names_a_task(file, given):
        if not folder.exists:
            raise UsageError(f"{folder.folder} holds no run to resume; name an environment to start one")
        file = folder.settings_file
    is_a_runs_file = file is not None and file.name == "settings.toml" and Run(file.parent).exists
    is_spelled_out = arguments.spelled_out or is_a_runs_file
    if arguments.recommended and folder is not None and folder.exists and folder.newest_checkpoint is not None:
        settings = read_over(folder.settings().as_table(), file, given)  # which holds the advice of its own day
    else:
        settings = choosing.settings_from(file, given, arguments.recommended, inherits=not is_spelled_out)
    folder = folder or Run.for_settings(settings)
    if not folder.exists or folder.newest_checkpoint is None:
        if folder.exists and folder.final_model.exists():
            raise UsageError(f"{folder.folder} holds a finished run, but no checkpoint to resume; choose another --out")
        return settings, folder, None
    earlier = folder.settings()
    for name, (old, new) in differences(earlier, settings).items():
        if name in ("algorithm", "env", "seed"):
            raise UsageError(f"{folder.folder} holds a run whose {name} is {old}, not {new}; choose another --out")
        if name.startswith(_UNSEEN_BY_LEARN) and settings.steps <= earlier.steps and _has_finished(folder):
            raise UsageError(
                f"{folder.folder} holds a finished run whose {name} is {old}, not {new}; "
                "choose another --out, or raise --steps to go on"
            )
    return settings, folder, earlier


def _has_finished(folder: Run) -> bool:
    """Checkpoints of formats 1 and 2 do not say so."""
    if folder.newest_checkpoint is None or not folder.final_model.exists():
        return False
    return bool(read_model(folder.newest_checkpoint).tree["run"].get("is_finished", True))


def _callbacks(settings: Settings, folder: Run, env: VecEnv, group: Group) -> list[Any]:
    callbacks = building.make_callbacks(settings)
    if settings.eval_every != 0 and group.rank == 0:
        places = {"log_path": folder.logs, "best_model_save_path": folder.folder}
        callbacks.append(scoring.selection_callback(EvalCallback, settings, env, group.size, **places))
    return callbacks


def _announce(settings: Settings, folder: Run, earlier: Settings | None, group: Group) -> None:
    ranks = f" on {group.size} ranks" if group.size > 1 else ""
    verb = "Training" if earlier is None else "Resuming"
    print(f"{verb} {settings.algorithm} on {settings.env} for {settings.steps:,} steps{ranks}, in {folder.folder}")
    for name, (old, new) in differences(earlier or settings, settings).items():
        print(f"  {name} was {old}, and is now {new}")
    print(end="", flush=True)  # before the bar, also through a pipe


def _conclude(model: BaseRLModel, settings: Settings, folder: Run, env: VecEnv) -> None:
    with checking():
        model.save(folder.final_model)
    final = best = scoring.score(loading.load(folder.final_model).model, env, settings)
    if folder.best_model.exists():
        rival = loading.load(folder.best_model).model
        best = scoring.score(rival, env, settings)
    print(f"Return over {settings.eval_episodes} episodes")
    print(f"  {folder.final_model}  {final}  after {model.num_timesteps:,} steps")
    if best.mean > final.mean:
        print(f"  {folder.best_model}   {best}  after {rival.num_timesteps:,} steps")
    else:
        with checking():
            model.save(folder.best_model)
    where = shlex.quote(str(folder.folder))
    video = f" --video {shlex.quote(str(folder.folder / 'agent.mp4'))}" if scoring.can_be_filmed(env) else ""
    print("Next")
    print(f"  {PROGRAM} evaluate {where}{video}")
    print(f"  {PROGRAM} plot {where}")
    print(f"  {PROGRAM} export {where} {shlex.quote(str(folder.folder / 'agent.onnx'))}")
    print(f"  {PROGRAM} train --out {where} --steps {2 * settings.steps}")
