"""Train an agent, or resume a run.

The same command again resumes, and so does `train --out FOLDER` alone. Under mpirun, all ranks train one agent.
"""

import argparse
import difflib
import inspect
import shlex
import textwrap
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from .. import logger
from .._engine import checks
from .._engine.parallel.errors import CheckpointError, NonFiniteError, RankMismatchError, StallError
from .._engine.parallel.group import Group, join
from .._engine.rollout.survey import survey
from .._engine.training.advice import advise
from ..common.callbacks import EvalCallback
from ..common.schedules import PolynomialDecay
from ..common.vec_env import VecEnv, VecNormalize
from . import building, catalogue, loading, scoring
from .mistakes import PROGRAM, Failure, Mistake, checking, on_all_ranks
from .runs import Run
from .settings import Settings, differences, read, read_over

_EVALUATIONS = 10
# Evaluations during training choose the best model, so they must not see the episodes that score it afterwards.
_SELECTION_SEED_OFFSET = 1_000_003


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [ALGORITHM] [ENV] [--recommended] [--settings FILE] [--out FOLDER] [--SETTING VALUE ...]"
    parser.add_argument(
        "algorithm", nargs="?", metavar="ALGORITHM", help=f"{', '.join(catalogue.ALGORITHMS)}; by default the first"
    )
    parser.add_argument(
        "env", nargs="?", metavar="ENV", help="an id such as CartPoleNoVelocity-v1, module:id, or module:factory"
    )
    parser.add_argument("--settings", type=Path, metavar="FILE", help="a TOML file of settings; flags override it")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="the run's folder (a new one under runs/)")
    parser.add_argument(
        "--recommended", action="store_true", help="start from the settings that we advise for a task that needs memory"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    parser.set_defaults(overrides={})
    parser.epilog = _settings_help()


def run(arguments: argparse.Namespace) -> None:
    try:
        group = join()
    except RuntimeError as error:
        raise Failure(error) from error
    chosen: Any = None
    with on_all_ranks(group), checking():
        if group.rank == 0:
            chosen = _choose(arguments)
    settings, folder, earlier = group.broadcast(chosen)
    with ExitStack() as stack:
        # Whatever is wrong with the settings shows here, before a folder is made for them.
        with on_all_ranks(group):
            evaluation_env = stack.enter_context(closing(scoring.make_evaluation_env(settings)))
            _try_out(settings, evaluation_env, group)
        with on_all_ranks(group), checking():
            if group.rank == 0:
                stack.enter_context(folder.claimed(group.size))
                folder.write_settings(settings)
                _announce(settings, folder, earlier, group)
        with on_all_ranks(group), checking():
            formats = ["log", "csv", *(["stdout"] if settings.arguments.get("verbose") else [])]
            stack.enter_context(logger.ScopedConfigure(folder.logs, formats if group.rank == 0 else []))
            env = stack.enter_context(closing(building.make_env(settings, monitor_dir=folder.logs)))
            model: Any = building.make_model(settings, env)
        try:
            model.learn(
                settings.steps,
                _evaluator(settings, folder, evaluation_env, group),
                checkpoint_dir=folder.checkpoints,
                checkpoint_interval=settings.checkpoint_interval,
                progress_bar=not arguments.quiet,
                stall_timeout=settings.stall_timeout,
            )
        except CheckpointError as error:
            if earlier is not None and group.rank == 0:
                folder.write_settings(earlier)
            raise Mistake(str(error).replace("checkpoint_dir", "--out")) from error
        except (NonFiniteError, RankMismatchError, StallError) as error:
            raise Failure(error) from error
        if group.rank == 0:
            _conclude(model, settings, folder, evaluation_env)


def _choose(arguments: argparse.Namespace) -> tuple[Settings, Run, Settings | None]:
    """The settings, the folder, and the settings that it was last trained with, if it has been."""
    named, file = _named(arguments), arguments.settings
    folder = None if arguments.out is None else Run(arguments.out)
    if folder is not None and file is None and "env" not in named | arguments.overrides:
        if not folder.exists:
            raise Mistake(f"{folder.folder} holds no run to resume; name an environment to start one")
        file = folder.settings_file
    settings = read(file, **(named | arguments.overrides))
    if arguments.recommended:
        settings = _advised(settings, partial(read_over, path=file, overrides=named | arguments.overrides))
    folder = folder or Run.for_settings(settings)
    if not folder.exists or folder.newest_checkpoint is None:
        if folder.exists and folder.final_model.exists():
            raise Mistake(f"{folder.folder} holds a finished run, but no checkpoint to resume; choose another --out")
        return settings, folder, None
    earlier = folder.settings()
    for name, (old, new) in differences(earlier, settings).items():
        if name in ("algorithm", "env", "seed"):
            raise Mistake(f"{folder.folder} holds a run whose {name} is {old}, not {new}; choose another --out")
    return settings, folder, earlier


def _advised(given: Settings, over: Callable[[dict[str, Any]], Settings]) -> Settings:
    """What `recommended` chooses, spelled out, so that the run's file shows it and a resumed run keeps it."""
    with closing(building.make_raw_env(given)) as env:
        advice = advise(survey(env))
    kind = catalogue.ALGORITHMS[given.algorithm]
    envs = over({"envs": kind._advised_environments(advice)}).envs
    chosen = kind._advised_arguments(
        advice, envs, {x: given.arguments[x] for x in [kind._horizon_name] if x in given.arguments}
    )
    return over(
        {"envs": envs} | {name: asdict(x) if isinstance(x, PolynomialDecay) else x for name, x in chosen.items()}
    )


def _named(arguments: argparse.Namespace) -> dict[str, str]:
    """The algorithm and the environment. Either may stand alone."""
    first = arguments.algorithm
    if first is None:
        return {}
    if first.lower().endswith(".toml") or Run(Path(first)).exists:
        option = "--out" if Path(first).is_dir() else "--settings"
        raise Mistake(f"got {first} for the algorithm; did you mean {option} {shlex.quote(first)}?")
    if arguments.env is not None:
        return {"algorithm": first, "env": arguments.env}
    return {"algorithm" if difflib.get_close_matches(first.upper(), catalogue.ALGORITHMS) else "env": first}


def _try_out(settings: Settings, env: VecEnv, group: Group) -> None:
    with checking():
        checks.number("checkpoint_interval", settings.checkpoint_interval)
        if settings.stall_timeout is not None:
            checks.number("stall_timeout", settings.stall_timeout, high=1e9, above=True)
        settings.to_toml()
    model = building.make_model(settings, env)
    with checking():
        model._check_size(settings.envs)
    if model._conventions.rounds_down and settings.steps < (rollout := model.n_batch * settings.envs * group.size):
        raise Mistake(
            f"steps is {settings.steps:,}, and {settings.algorithm} rounds it down to whole rollouts; "
            f"give {rollout:,} or more"
        )


def _evaluator(settings: Settings, folder: Run, env: VecEnv, group: Group) -> EvalCallback | None:
    if settings.eval_every == 0 or group.rank > 0:
        return None
    env.seed(settings.seed + _SELECTION_SEED_OFFSET)
    every = settings.eval_every or settings.steps // _EVALUATIONS
    return EvalCallback(
        VecNormalize(env, training=False, norm_reward=False) if settings.normalize else env,
        n_eval_episodes=settings.eval_episodes,
        eval_freq=max(every // (settings.envs * group.size), 1),
        log_path=folder.logs,
        best_model_save_path=folder.folder,
        deterministic=settings.eval_deterministic,
        verbose=settings.arguments.get("verbose", 0),
    )


def _announce(settings: Settings, folder: Run, earlier: Settings | None, group: Group) -> None:
    ranks = f" on {group.size} ranks" if group.size > 1 else ""
    verb = "Training" if earlier is None else "Resuming"
    print(f"{verb} {settings.algorithm} on {settings.env} for {settings.steps:,} steps{ranks}, in {folder.folder}")
    for name, (old, new) in differences(earlier or settings, settings).items():
        print(f"  {name} was {old}, and is now {new}")
    print(end="", flush=True)  # before the bar, also through a pipe


def _conclude(model: Any, settings: Settings, folder: Run, env: VecEnv) -> None:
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


def _settings_help() -> str:
    lines = ["settings, as flags or as keys of the file (defaults in brackets):"]
    for setting in fields(Settings):
        if setting.metadata:
            default = "" if setting.default is None else f" ({_in_words(setting.default)})"
            lines.append(f"  --{setting.name.replace('_', '-'):<21}{setting.metadata['meaning']}{default}")
    lines.append(f"  --{'env-kwargs.NAME':<21}an argument of the environment")
    lines.append(f"  --{'reward-streams.NAME.':<21}gamma, weight, use_terminal_states, or reward as module:function")
    own = {name: catalogue.algorithm_parameters(name) for name in catalogue.ALGORITHMS}
    shared = {name: one for name, one in own["PPO1"].items() if all(other.get(name) == one for other in own.values())}
    groups = {"the policy": catalogue.policy_parameters(), "every algorithm": shared}
    groups |= {title: {name: one[name] for name in one if name not in shared} for title, one in own.items()}
    for title, parameters in groups.items():
        lines += ["", f"of {title}:", _listing(parameters)]
    lines += ["", "A step size, clip range or entropy weight may be a schedule: '{initial=1e-3, final=1e-5, power=1}'."]
    return "\n".join(lines)


def _listing(parameters: Mapping[str, inspect.Parameter]) -> str:
    shown = {name: one.default for name, one in parameters.items() if name != "reward_streams"}
    flags = [
        f"--{name.replace('_', '-')}" + ("" if default is None or callable(default) else f"={_in_words(default)}")
        for name, default in shown.items()
    ]
    return textwrap.fill("  ".join(flags), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _in_words(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
