"""A model's constructor, attributes and docstring, which all derive from its config."""

import inspect
import textwrap
from collections.abc import Callable
from types import FunctionType
from typing import Any, Generic, TypeVar, cast

from .._engine import checks
from .._engine.aliases import Agent
from .._engine.config.config import Config

Value = TypeVar("Value")

_POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_HELP = {
    "env": "An environment, an id, a list of those, a VecEnv, or a gymnasium vector environment; or a dataset.",
    "_init_setup_model": "If False, the network is built only by `setup_model`.",
}


def constructor(config_class: type[Config], positional: str) -> Callable[..., None]:
    """An `__init__` that takes a policy, an environment and the config's settings, the `positional` ones first."""
    signature = _signature(config_class, positional.split())

    def __init__(*args: object, **kwargs: object) -> None:
        for name in kwargs.keys() - signature.parameters.keys():
            hint = checks.suggestion(name, signature.parameters)
            raise TypeError(f"{type(args[0]).__name__} got an unexpected keyword argument {name!r}{hint}")
        arguments = signature.bind(*args, **kwargs).arguments
        arguments.pop("self")._start(**arguments)

    vars(__init__)["__signature__"] = signature
    return __init__


def _signature(config_class: type[Config], positional: list[str]) -> inspect.Signature:
    defaults = {name: one.default for name, one in config_class.settings().items() if name != "policy"}
    defaults["_init_setup_model"] = True
    return inspect.Signature(
        [
            *(inspect.Parameter(name, _POSITIONAL) for name in ("self", "policy", "env")),
            *(inspect.Parameter(name, _POSITIONAL, default=defaults[name]) for name in positional),
            *(inspect.Parameter(name, _KEYWORD, default=x) for name, x in defaults.items() if name not in positional),
        ]
    )


def documented(model_class: type, config_class: type[Config]) -> str:
    """The class's docstring, with each argument's meaning."""
    settings = config_class.settings()
    lines = []
    for name in dict.fromkeys([*inspect.signature(model_class).parameters, *settings]):
        if name in _HELP:
            lines.append(f"{name}: {_HELP[name]}")
        elif name in settings:
            lines.append(f"{name}: {settings[name].help}")
    arguments = textwrap.indent("\n".join(lines), "    ")
    errors = "    ValueError: If a setting is outside its range, or the model would not fit in memory."
    return f"{inspect.cleandoc(model_class.__doc__ or '')}\n\nArgs:\n{arguments}\n\nRaises:\n{errors}"


def with_defaults(function: Callable[..., object], **defaults: object) -> Callable[..., object]:
    """A copy of a function, with other defaults for some positional arguments. Unlike a partial, it keeps them so."""
    parameters = inspect.signature(function).parameters.values()
    optional = [one for one in parameters if one.kind is _POSITIONAL and one.default is not one.empty]
    values = tuple(defaults.get(one.name, one.default) for one in optional)
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, values)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotations__ = function.__annotations__
    return copy


class SettingAttribute:
    """A setting, as an attribute of the model. Setting it replaces the trainer's config."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: Agent, owner: Any) -> object:
        if model is None:
            return owner.config_class.settings()[self._name].default
        return getattr(model._trainer.config, self._name)

    def __set__(self, model: Agent, value: object) -> None:
        if (trainer := vars(model).get("_trainer")) is not None:  # until then, the constructor has yet to set it
            trainer.config = trainer.config.with_values(**{self._name: value})


class TrainerAttribute(Generic[Value]):
    """An attribute of the model that is its trainer's of the same name. It is None until the trainer has one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Agent, owner: type) -> Value:
        return cast(Value, self if model is None else getattr(model._trainer, self._name, None))

    def __set__(self, model: Agent, value: Value) -> None:
        if "_trainer" in vars(model):
            setattr(model._trainer, self._name, value)


class overwritable(Generic[Value]):
    """Like a property, but a script may store a value of its own under the name, as it could with upstream's."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, model: object, owner: type) -> Value:
        return cast(Value, self) if model is None else self._compute(model)
