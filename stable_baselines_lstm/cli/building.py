"""Environments and models from settings."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from .._engine import checks
from .._engine.aliases import Arguments, Env, GivenArguments
from .._engine.envs import gym_compat
from ..common.base_class import BaseRLModel
from ..common.callbacks import _as_callback
from ..common.cmd_util import make_vec_env
from ..common.schedules import PolynomialDecay
from ..common.vec_env import SubprocVecEnv, VecEnv, VecNormalize
from . import catalogue
from .errors import UsageError, checking
from .settings import Settings
from .values import NONE


def make_env(settings: Settings, monitor_dir: Path | None = None) -> VecEnv:
    """This rank's environments for training. Their episodes go to files only if there is a `monitor_dir`."""
    vectorize = SubprocVecEnv if settings.subprocesses else None
    env = make_raw_env(settings, n_envs=settings.envs, monitor_dir=monitor_dir, vec_env_cls=vectorize)
    if not settings.normalize:
        return env
    default = catalogue.algorithm_settings(settings.algorithm)["gamma"].default
    return VecNormalize(env, gamma=settings.arguments.get("gamma", default))


def make_raw_env(settings: Settings, *outermost: Callable[[Env], Env], **options: Any) -> VecEnv:
    """Environments with no normalisation; one, unless the `options` of `make_vec_env` say otherwise.

    The wrappers go around the Monitor, so scores stay in the environment's own units.
    """
    make = partial(_make_one, settings.env, settings.env_kwargs)
    wrap = partial(_wrapped, settings.wrappers, outermost)
    with checking(settings.env):
        return make_vec_env(make, seed=settings.seed, wrapper_class=wrap, **options)


def make_callbacks(settings: Settings) -> list[Any]:
    """A class is made, with its arguments, and so is whatever a function with arguments returns."""
    callbacks = []
    for part in settings.callbacks or ():
        with checking("callbacks"):
            maker, arguments = _part(part)
            callbacks.append(_as_callback(maker(**arguments) if arguments or isinstance(maker, type) else maker))
    return callbacks


def make_model(settings: Settings, env: VecEnv | None = None) -> BaseRLModel:
    """A new model, or the one to start from; by default on `make_env(settings)`. It writes nothing."""
    with checking():
        arguments = {name: _scheduled(name, value) for name, value in settings.arguments.items()}
        arguments |= {"policy": settings.policy, "policy_kwargs": settings.policy_kwargs, "seed": settings.seed}
        arguments |= {"reward_streams": settings.reward_streams or None, **users_code(settings)}
        kind = catalogue.ALGORITHMS[settings.algorithm]
        env = make_env(settings) if env is None else env
        if settings.start_from is None:
            return kind(env=env, **arguments)
    with checking(settings.start_from):
        unsaid: Arguments = {"policy": Settings.policy, "policy_kwargs": {}, "reward_streams": None}
        given = {name: value for name, value in arguments.items() if name not in unsaid or value != unsaid[name]}
        model = kind.load(settings.start_from, **given)
        if isinstance(env, VecNormalize) and not model._trainer.bound.transform.normalization.observations:
            raise UsageError("it was trained on raw observations; leave out normalize")
        model.set_env(env)
    return model


def users_code(settings: Settings) -> Arguments:
    """Those of the constructor's arguments that hold a `module:name`, with what it names in its place."""
    given = {name: getattr(settings, name) for name in ("policy", "policy_kwargs", "reward_streams")}
    return {name: imported for name, value in given.items() if (imported := _imported(value)) != value}


def _make_one(name: str, arguments: GivenArguments) -> Env:
    """Takes a name, not an object, so that a worker process can import the module for itself."""
    module, _, env_id = name.rpartition(":")
    if module:
        _import(module)
        if env_id not in gymnasium.registry and "-" not in env_id and "/" not in env_id:
            return _named(name)(**arguments)
    return gym_compat.make_env(env_id, **arguments)


def _wrapped(parts: Sequence[object] | None, outermost: Sequence[Callable[[Env], Env]], env: Env) -> Env:
    for wrapper, arguments in [*map(_part, parts or ()), *((one, {}) for one in outermost)]:
        env = wrapper(env, **arguments)
    return env


def _part(part: Any) -> tuple[Callable[..., Any], Arguments]:
    arguments = dict(part) if isinstance(part, Mapping) else {"use": part}
    return _named(arguments.pop("use")), {name: None if x == NONE else x for name, x in arguments.items()}


def _scheduled(name: str, value: object) -> Any:
    with checking(name):
        return PolynomialDecay(**value) if isinstance(value, Mapping) else value


def _imported(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _imported(item) for key, item in value.items()}
    return _named(value) if isinstance(value, str) and ":" in value else value


def _named(reference: str) -> Callable[..., Any]:
    module_name, _, name = reference.rpartition(":")
    module = _import(module_name)
    found: object = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        hint = checks.suggestion(name, [*(other for other in dir(module) if other != name), *gymnasium.registry])
        raise UsageError(f"{reference}: {module_name} has no class or function {name!r}{hint}")
    return found


def _import(name: str) -> ModuleType:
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
