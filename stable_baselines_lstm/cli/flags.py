"""Options, and among them settings: any --name VALUE that a command has not declared."""

import argparse
from collections import deque
from collections.abc import Callable, Sequence

from .._engine import checks
from .._engine.aliases import Arguments
from .._engine.config.settings import Setting
from . import catalogue
from .errors import UsageError
from .settings import own_settings
from .values import literal, name_of


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """If the parser has a default for `overrides`, that gets the settings, with a dotted name as a nested table."""
    declared = parser._option_string_actions
    overrides: Arguments = {}
    waiting = deque(words)
    rest = []
    while waiting:
        word = waiting.popleft()
        if not word.startswith("--") or word == "--":
            rest.append(word)
            continue
        flag, has_value, value = word.partition("=")
        option = "--" + name_of(flag[2:]).replace("_", "-")
        if option in declared:
            rest.append(option + has_value + value)
        elif parser.get_default("overrides") is None or _is_misspelt_option(option, list(declared)):
            parser.error(f"unknown option {flag}{checks.suggestion(option, declared)}")
        else:
            _take_setting(flag, value if has_value else None, waiting, overrides)
    arguments = parser.parse_intermixed_args(rest)
    arguments.overrides = overrides
    return arguments


def count(least: int) -> Callable[[str], int]:
    """An option's type: a whole number, also as 1e5 or 100k."""

    def convert(text: str) -> int:
        try:
            return checks.count("the value", literal(text), least)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _take_setting(flag: str, text: str | None, waiting: deque[str], overrides: Arguments) -> None:
    first, *keys = flag[2:].split(".")
    name = name_of(first)
    parameters = _parameters()
    if name.startswith("no_") and text is None and bool in _kinds(parameters.get(name[3:])):
        name = name[3:]
        text = "false"
    kinds = _kinds(None if keys else parameters.get(name))
    if text is None and bool in kinds:
        text = waiting.popleft() if waiting and not isinstance(literal(waiting[0]), str) else "true"
    elif text is None and waiting and not waiting[0].startswith("--"):
        text = waiting.popleft()
        while Sequence in kinds and waiting and _goes_on(name, waiting[0]):
            text += f" {waiting.popleft()}"
    elif text is None and (keys or name in parameters):
        raise UsageError(f"{flag} has no value; expected {flag} VALUE")
    *tables, last = [name, *keys]
    for key in tables:
        overrides = overrides.setdefault(key, {})
        if not isinstance(overrides, dict):
            raise UsageError(f"{flag} is a part of {key}, which is also given whole; keep one of them")
    # A setting that the catalogue knows is read by its type, later.
    overrides[last] = text if text is None or (name in parameters and not keys) else literal(text)


def _goes_on(name: str, word: str) -> bool:
    """Whether `word` is one more item of a list, and not the algorithm or the environment."""
    if name in ("wrappers", "callbacks", "info_keys"):
        return not word.startswith("--")
    return word.isdigit() or word == "lstm"


def _is_misspelt_option(option: str, declared: list[str]) -> bool:
    settings = [f"--{name}".replace("_", "-") for name in _parameters()]
    return bool(hint := checks.suggestion(option, declared)) and hint == checks.suggestion(
        option, [*declared, *settings]
    )


def _parameters() -> dict[str, Setting]:
    parameters = own_settings() | catalogue.policy_settings()
    for algorithm in catalogue.ALGORITHMS:
        parameters |= catalogue.algorithm_settings(algorithm)
    return parameters


def _kinds(declared: Setting | None) -> set[object]:
    return set() if declared is None else declared.kinds
