"""What a `module:name` in the settings stands for."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from .._engine import checks
from .._engine.aliases import Arguments
from .errors import UsageError
from .values import NONE


def part(given: Any) -> tuple[Callable[..., Any], Arguments]:
    """A wrapper or a callback, and its arguments."""
    arguments = dict(given) if isinstance(given, Mapping) else {"use": given}
    return named(arguments.pop("use")), {name: None if x == NONE else x for name, x in arguments.items()}


def imported(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: imported(item) for key, item in value.items()}
    return named(value) if isinstance(value, str) and ":" in value else value


def named(reference: str) -> Callable[..., Any]:
    module_name, _, name = reference.rpartition(":")
    module = module_named(module_name)
    found: object = module
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    if not callable(found):
        hint = checks.suggestion(name, [*(other for other in dir(module) if other != name), *gymnasium.registry])
        raise UsageError(f"{reference}: {module_name} has no class or function {name!r}{hint}")
    return found


def module_named(name: str) -> ModuleType:
    """A console script, unlike `python -m`, does not look in the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module = ".".join(Path(name.removesuffix(".py")).parts)
    try:
        if all(module.split(".")) and not Path(name).is_absolute():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
    raise UsageError(f"there is no module {name!r}; install it, or run the command in the folder that holds it")
