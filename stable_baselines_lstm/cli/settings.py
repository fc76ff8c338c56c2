"""What a run is: read from a TOML file and from flags, checked, and written back."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import NoneType
from typing import Any, Literal

import tomli_w

from .._engine import checks
from .._engine.aliases import Arguments, GivenArguments
from .._engine.config.settings import Count, CountOrZero, NonNegative, Setting, setting, settings_of
from .._engine.rollout.streams import RewardStream
from .._engine.trainer.options import StallTimeout
from ..common.schedules import PolynomialDecay
from . import catalogue, zoo
from .errors import PROGRAM, UsageError, checking
from .values import NONE, literal, name_of, read_toml, whole

EnvType = Literal["atari", "compiled", "self_play", "team_play", "team_play_with_state"]
NoiseType = Literal["normal", "lin_normal", "ornstein-uhlenbeck", "adaptive-param"]
LogFormat = Literal["json", "tensorboard", "wandb", "mlflow"]

TABLES = ("policy_kwargs", "env_kwargs", "eval_env_kwargs", "reward_streams")
SEARCH = "search"  # the table that only `tune` reads
_PARTS = ("wrappers", "callbacks")
_SPELLINGS = {
    "True or False": "true or false",
    "None": f'"{NONE}"',
    "a function of the remaining share of training": "a schedule",
}


@dataclass(frozen=True)
class Settings:
    """Plain values only. `building` and `environments` turn them into objects."""

    algorithm: str = "PPO1"
    env: str = ""
    policy: str = setting("LstmPolicy", "a policy's name, such as MlpPolicy, or module:Class")
    steps: Count = setting(100_000, "steps to train for, over all environments and ranks")
    envs: Count = setting(1, "environments on each rank")
    seed: CountOrZero = setting(0, "the random seed")
    env_type: EnvType | None = setting(None, "atari, compiled, self_play, team_play or team_play_with_state")
    normalize: bool | Literal["observations", "rewards"] = setting(
        False, "scale observations and rewards with VecNormalize, or only one of them"
    )
    frame_stack: Count | None = setting(None, "show the policy this many of the latest observations")
    noise_type: NoiseType | None = setting(None, "normal, lin_normal, ornstein-uhlenbeck or adaptive-param")
    noise_std: NonNegative | None = setting(None, "the size of that noise")
    noise_std_final: NonNegative | None = setting(None, "what lin_normal falls to (0)")
    subprocesses: bool = setting(False, "step each environment in a process of its own")
    wrappers: Sequence[Any] | None = setting(None, 'around each environment: module:Class, or {use="module:Class", …}')
    callbacks: Sequence[Any] | None = setting(None, "of training, given like wrappers")
    start_from: str | None = setting(None, "a saved model, or a run's folder, to go on from")
    eval_env: str | None = setting(None, "another environment to evaluate in")
    eval_every: CountOrZero | None = setting(None, "steps between evaluations; 0 for none (a tenth of the run)")
    eval_episodes: Count = setting(10, "episodes in an evaluation")
    eval_deterministic: bool = setting(True, "evaluate with the likeliest actions")
    eval_max_length: Count | None = setting(None, "cut evaluation episodes here (the time limit, or 10000)")
    log_formats: Sequence[LogFormat] | None = setting(None, "more outputs of the log: json, tensorboard, wandb, mlflow")
    checkpoint_interval: NonNegative = setting(60, "seconds between checkpoints")
    stall_timeout: StallTimeout | None = setting(
        None, "end the run if an environment takes this many seconds to answer"
    )
    arguments: Arguments = field(default_factory=dict)  # of the algorithm's constructor
    policy_kwargs: Arguments = field(default_factory=dict)
    env_kwargs: Arguments = field(default_factory=dict)
    eval_env_kwargs: Arguments = field(default_factory=dict)
    reward_streams: dict[str, Arguments] = field(default_factory=dict)

    def as_table(self) -> Arguments:
        """In the layout of the file."""
        own = {name: value for name in own_settings() if (value := getattr(self, name)) is not None}
        return {**own, **self.arguments, **{name: table for name in TABLES if (table := getattr(self, name))}}

    def to_toml(self, **more: Any) -> str:
        return tomli_w.dumps(_without_none(self.as_table() | more))

    def for_evaluation(self) -> "Settings":
        """With the evaluation's environment as `env`. Another environment inherits no arguments."""
        inherited = self.env_kwargs if self.eval_env in (None, self.env) else {}
        env = self.eval_env or self.env
        arguments = inherited | self.eval_env_kwargs
        return replace(self, env=env, env_kwargs=arguments, eval_env=None, eval_env_kwargs={})


def read(path: str | os.PathLike[str] | None = None, /, **overrides: object) -> Settings:
    """The settings in the file `path`, if there is one, under `overrides`, which have the same names.

    Raises:
        UsageError: with one line for the user.
    """
    return read_over({}, path, overrides)


def read_over(defaults: GivenArguments, path: str | os.PathLike[str] | None, overrides: GivenArguments) -> Settings:
    """The same, on top of `defaults`, which are in the layout of the file."""
    with checking(path):
        in_file = _arranged(_in_file(path, overrides))
        in_file.pop(SEARCH, None)
        algorithm = catalogue.algorithm_named(in_file.get("algorithm", defaults.get("algorithm", Settings.algorithm)))
    with checking():
        given = _arranged(overrides)
        algorithm = catalogue.algorithm_named(given.get("algorithm", algorithm))
    with checking(path):
        in_file = _checked(in_file, algorithm)
    with checking():
        table = {**_merged(_merged(defaults, in_file), _checked(given, algorithm)), "algorithm": algorithm}
        own = {name: table.pop(name) for name in (*own_settings(), *TABLES) if name in table}
        if not own.get("env"):
            raise UsageError(f"no environment is given; name one, as in `{PROGRAM} train {algorithm} Cue-v0`")
        for name, value in table.items():
            if isinstance(value, dict) and "initial" not in value:
                raise UsageError(f"the schedule of {name} lacks `initial`; expected {{initial=…, final=…, power=…}}")
        return Settings(**own, arguments=table)


def given_in(path: str | os.PathLike[str] | None, overrides: GivenArguments) -> Arguments:
    """What the file and the overrides say, unchecked, with the policy's arguments under their own names too."""
    table = _merged(_arranged(_in_file(path, overrides)), _arranged(overrides))
    return table["policy_kwargs"] | table


def own_settings() -> dict[str, Setting]:
    """The settings that belong to the run, and not to a constructor."""
    return {name: one for name, one in settings_of(Settings).items() if name not in ("arguments", *TABLES)}


def differences(before: Settings, after: Settings) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each setting that has changed. Naming a default changes nothing."""
    old, new = (_in_full(settings) for settings in (before, after))
    return {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}


def env_arguments(table: Any) -> Arguments:
    """An environment's arguments keep their case and their types, which only the environment knows."""
    arguments = _renamed(_table("env_kwargs", table), lambda key: key.replace("-", "_"))
    if arguments.get("max_episode_steps") is not None:
        arguments["max_episode_steps"] = whole(arguments["max_episode_steps"])
    return {name: None if isinstance(value, str) and value == NONE else value for name, value in arguments.items()}


def _in_file(path: str | os.PathLike[str] | None, overrides: GivenArguments) -> Arguments:
    if path is None:
        return {}
    if Path(path).suffix.lower() in zoo.SUFFIXES:
        return zoo.read(Path(path), overrides.get("env"), overrides.get("algorithm"))
    return read_toml(Path(path))


def _in_full(settings: Settings) -> Arguments:
    parameters = catalogue.algorithm_settings(settings.algorithm) | catalogue.policy_settings()
    table: Arguments = {name: whole(one.default) for name, one in parameters.items()} | settings.as_table()
    nested = {f"{name}.{key}": value for name in TABLES[1:] for key, value in (table.pop(name, None) or {}).items()}
    policy_kwargs = table.pop("policy_kwargs", {})
    return table | policy_kwargs | nested


def _arranged(given: GivenArguments) -> Arguments:
    """Each name in its one spelling, and the policy's arguments in their table."""
    table = _renamed(given)
    tables = {name: _table(name, table.pop(name, None)) for name in TABLES}
    policy_kwargs = _renamed(tables["policy_kwargs"])
    for name in [name for name in table if name in catalogue.policy_settings()]:
        if name in policy_kwargs:
            raise UsageError(f"{name} is given both in policy_kwargs and outside it; keep one")
        policy_kwargs[name] = table.pop(name)
    return {**table, **tables, "policy_kwargs": policy_kwargs}


def _checked(table: Arguments, algorithm: str) -> Arguments:
    parameters = own_settings() | catalogue.algorithm_settings(algorithm)
    for name in table:
        if name not in parameters and name not in TABLES:
            raise _unknown(name, algorithm, [*parameters, *TABLES, *catalogue.policy_settings()])
    checked = {name: _typed(value, parameters[name]) for name, value in table.items() if name not in TABLES}
    checked |= {name: _parts(name, checked[name]) for name in _PARTS if name in checked}
    policy_settings = catalogue.policy_settings()
    policy_kwargs = table["policy_kwargs"]
    for name in policy_kwargs:
        if name in parameters:
            raise UsageError(f"{name} is in policy_kwargs, but is not the policy's; move it above the first [table]")
    streams = table["reward_streams"]
    return checked | {
        # The policy refuses those that neither it nor its encoder takes.
        "policy_kwargs": {name: _typed(value, policy_settings.get(name)) for name, value in policy_kwargs.items()},
        "env_kwargs": env_arguments(table["env_kwargs"]),
        "eval_env_kwargs": env_arguments(table["eval_env_kwargs"]),
        "reward_streams": {name: _fields(f"reward_streams.{name}", streams[name], RewardStream) for name in streams},
    }


def _parts(name: str, given: Sequence[object] | None) -> list[Any] | None:
    for part in given or ():
        reference = part.get("use") if isinstance(part, Mapping) else part
        if not isinstance(reference, str) or ":" not in reference:
            raise UsageError(
                f'{name} holds {part!r}; expected "module:Class", or {{use = "module:Class", argument = 1}}'
            )
    return list(given) if given else None


def _unknown(name: str, algorithm: str, known: list[str]) -> UsageError:
    same = [other for names in catalogue.SYNONYMS if name in names for other in names if other in known]
    owners = [other for other in catalogue.ALGORITHMS if name in catalogue.algorithm_settings(other)]
    hint = checks.suggestion(name, known)
    if same:
        hint = f" (did you mean {same[0]!r}?)"
    elif owners:
        hint = f", which belongs to {' and '.join(owners)}"
    return UsageError(f"{algorithm} has no setting {name!r}{hint}; `{PROGRAM} train --help` lists them")


def _typed(value: object, declared: Setting | None) -> Any:
    """`value`, which may be text, as the setting's annotation allows it."""
    if declared is None:
        return value
    kinds = declared.kinds
    typed = _parsed(value, kinds) if isinstance(value, str) else value
    if Callable in kinds and isinstance(typed, Mapping):
        return _fields(f"the schedule of {declared.name}", typed, PolynomialDecay)
    if Sequence in kinds and declared.name not in _PARTS:
        typed = whole(typed)
    if not checks.allows(declared.annotation, typed):
        expected = checks.expected(declared.annotation)
        for python, toml in _SPELLINGS.items():
            expected = expected.replace(python, toml)
        raise ValueError(f"{declared.name} is {typed!r}; expected {expected}")
    # The file keeps a number as it was written, unless it must be whole.
    return typed if float in kinds else checks.checked(declared.name, typed, declared.annotation)


def _parsed(text: str, kinds: set[object]) -> object:
    if Sequence in kinds and text.lstrip().startswith("{"):
        return [literal(text)]
    if Sequence in kinds and not text.lstrip().startswith(("[", "(")):
        items = [literal(item) for item in text.replace(",", " ").split()]
        return None if items == [None] else items
    value = literal(text)
    stays_text = str in kinds and not kinds & {float, Sequence} and not (value is None and NoneType in kinds)
    return text if stays_text else value


def _fields(subject: str, given: object, kind: type) -> Arguments:
    """A table of a dataclass's fields."""
    table = _renamed(_table(subject, given))
    parameters = settings_of(kind)
    for name in table:
        if name not in parameters:
            raise checks.unknown(f"part of {subject}:", name, parameters)
    # A reward is a function, which a file gives by name.
    return {name: value if name == "reward" else _typed(value, parameters[name]) for name, value in table.items()}


def _table(name: str, value: object) -> GivenArguments:
    table = literal(value) if isinstance(value, str) else value
    if not isinstance(table, Mapping | None):
        raise UsageError(f"{name} is {value!r}; expected a table, such as {{name = 1}}")
    return table or {}


def _renamed(table: GivenArguments, spell: Callable[[str], str] = name_of) -> Arguments:
    keys: dict[str, str] = {}
    for key in table:
        if (other := keys.setdefault(spell(str(key)), key)) != key:
            raise UsageError(f"{other} and {key} are the same setting; keep one")
    return {name: table[key] for name, key in keys.items()}


def _merged(below: GivenArguments, above: GivenArguments) -> Arguments:
    merged = dict(below)
    for name, value in above.items():
        both_tables = isinstance(value, dict) and isinstance(below.get(name), dict)
        merged[name] = _merged(below[name], value) if both_tables else value
    return merged


def _without_none(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_none(item) for key, item in value.items()}
    return NONE if value is None else value
