"""From the words of `train` and `tune` to settings that are known to work."""

import argparse
import difflib
import shlex
import textwrap
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from .._compat.reading import read_model
from .._engine.aliases import Arguments, GivenArguments
from .._engine.config.recommendation import advise
from .._engine.config.settings import Setting
from .._engine.rollout.survey import survey
from ..common import _recommending
from ..common.base_class import BaseRLModel
from ..common.schedules import PolynomialDecay
from ..common.vec_env import VecEnv
from . import building, catalogue, environments, loading, zoo
from .errors import UsageError, checking
from .runs import Run
from .settings import Settings, given_in, own_settings, read_over
from .values import NONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "algorithm", nargs="?", metavar="ALGORITHM", help=f"{', '.join(catalogue.ALGORITHMS)}; by default the first"
    )
    parser.add_argument(
        "env",
        nargs="?",
        metavar="ENV",
        help="an id such as CartPoleNoVelocity-v1, module:id, module:factory or gymnax:id",
    )
    parser.add_argument(
        "--settings", type=Path, metavar="FILE", help="a TOML file, or one of rl-baselines-zoo's; flags override it"
    )
    parser.add_argument(
        "--recommended", action="store_true", help="start from the settings that we advise for a task that needs memory"
    )
    parser.set_defaults(overrides={})
    parser.epilog = _settings_help()


def settings_from(file: Path | None, overrides: GivenArguments, recommended: bool, inherits: bool = True) -> Settings:
    """They go on top of our advice, or of what the model to start from was trained with."""
    settings = _layered(file, overrides, recommended, inherits)
    return replace(settings, envs=environments.in_whole_games(settings, settings.envs))


def _layered(file: Path | None, overrides: GivenArguments, recommended: bool, inherits: bool) -> Settings:
    over = partial(read_over, path=file, overrides=overrides)
    with checking(file):
        start = given_in(file, overrides).get("start_from")
    if start in (None, NONE) or not inherits:
        return _advised(over({}), over) if recommended else over({})
    if recommended:
        raise UsageError(
            "start_from has its network already, so --recommended cannot choose one; leave one of them out"
        )
    path = loading.file_of(Path(str(start)))
    with checking():
        saved = read_model(path)
    earlier = loading.settings_of(path)
    algorithm = {"algorithm": saved.algorithm or "PPO2"}
    inherited = algorithm if earlier is None else earlier.as_table()
    chosen = over(inherited)
    if earlier is not None and chosen.algorithm != earlier.algorithm:
        chosen = over(replace(earlier, arguments={}).as_table())
    if (saved.inputs["normalization"] or {}).get("observations") and chosen.normalize in (False, "rewards"):
        chosen = replace(chosen, normalize=True)
    return replace(chosen, start_from=str(path))


def named_in(arguments: argparse.Namespace) -> dict[str, str]:
    """The algorithm and the environment. Either may stand alone."""
    first = arguments.algorithm
    if first is None:
        return {}
    if first.lower().endswith((".toml", *zoo.SUFFIXES)) or Run(Path(first)).exists:
        option = "--out" if Path(first).is_dir() else "--settings"
        raise UsageError(f"got {first} for the algorithm; did you mean {option} {shlex.quote(first)}?")
    if arguments.env is not None:
        return {"algorithm": first, "env": arguments.env}
    return {"algorithm" if difflib.get_close_matches(first.upper(), catalogue.ALGORITHMS) else "env": first}


def names_a_task(file: Path | None, given: GivenArguments) -> bool:
    """A command that names none resumes what is in its folder."""
    return file is not None or bool(given.keys() & {"env", "start_from"})


def try_out(settings: Settings, env: VecEnv, ranks: int = 1) -> BaseRLModel:
    """A model, or a UsageError. `env` is the evaluation's."""
    with checking():
        settings.to_toml()
    building.make_callbacks(settings)
    if settings.for_evaluation() == settings:
        model = building.make_model(settings, environments.normalized(env, settings))
    else:
        with closing(environments.make_env(environments.alone(settings))) as own:
            model = building.make_model(settings, own)
        with checking(f"the model cannot be evaluated in {settings.for_evaluation().env}"):
            model.set_env(environments.normalized(env, settings))
    with checking():
        model._trainer.check_size(settings.envs)
    if model._conventions.rounds_down and settings.steps < (rollout := model.n_batch * settings.envs * ranks):
        raise UsageError(
            f"steps is {settings.steps:,}, and {settings.algorithm} rounds it down to whole rollouts; "
            f"give {rollout:,} or more"
        )
    return model


def _advised(given: Settings, over: Callable[[Arguments], Settings]) -> Settings:
    """What `recommended` chooses, spelled out, so that the run's file shows it and a resumed run keeps it."""
    print(_recommending.PROBING)
    with checking(), closing(environments.make_raw_env(environments.alone(given))) as env:
        recommendation = advise(survey(env), given.policy_kwargs.get("ignore_keys") or ())
    config_class = catalogue.ALGORITHMS[given.algorithm].config_class
    envs = environments.in_whole_games(given, over({"envs": config_class.recommended_n_envs(recommendation)}).envs)
    chosen = config_class.recommended(recommendation, envs, given.arguments)
    table = {name: asdict(x) if isinstance(x, PolynomialDecay) else x for name, x in chosen.items()}
    wants_workers = environments.is_single(given) and _recommending.pays_to_use_workers(recommendation, envs)
    settings = over(table | {"envs": envs, "subprocesses": wants_workers})
    network = _recommending.merged_policy_kwargs(chosen["policy_kwargs"], settings.policy_kwargs)
    settings = replace(settings, policy_kwargs=network)
    arguments = settings.arguments | {"policy_kwargs": network}
    print(*_recommending.explanation(recommendation, arguments, envs, settings.subprocesses), sep="\n")
    return settings


@cache
def _settings_help() -> str:
    lines = ["settings, as flags or as keys of the file (defaults in brackets):"]
    for name, setting in own_settings().items():
        if setting.help:
            default = "" if setting.default is None else f" ({_in_words(setting.default)})"
            lines.append(f"  --{name.replace('_', '-'):<21}{setting.help}{default}")
    lines.append(f"  --{'env-kwargs.NAME':<21}an argument of the environment")
    lines.append(f"  --{'eval-env-kwargs.NAME':<21}one that differs in evaluations")
    lines.append(f"  --{'reward-streams.NAME.':<21}gamma, weight, use_terminal_states, or reward as module:function")
    own = {name: catalogue.algorithm_settings(name) for name in catalogue.ALGORITHMS}
    shared = {
        name: one
        for name, one in own["PPO1"].items()
        if all(name in other and other[name].default == one.default for other in own.values())
    }
    groups = {"the policy": catalogue.policy_settings(), "every algorithm": shared}
    groups |= {title: {name: one[name] for name in one if name not in shared} for title, one in own.items()}
    for title, parameters in groups.items():
        lines += ["", f"of {title}:", _listing(parameters)]
    lines += [
        "",
        "A learning rate, clip range or entropy weight may be a schedule: '{initial=1e-3, final=1e-5, power=1}'.",
    ]
    return "\n".join(lines)


def _listing(parameters: Mapping[str, Setting]) -> str:
    shown = {name: one.default for name, one in parameters.items() if name != "reward_streams"}
    flags = [
        f"--{name.replace('_', '-')}" + ("" if default in (None, ()) or callable(default) else f"={_in_words(default)}")
        for name, default in shown.items()
    ]
    return textwrap.fill("  ".join(flags), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _in_words(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
