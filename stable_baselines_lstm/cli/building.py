"""Models and callbacks from settings."""

from collections.abc import Mapping
from typing import Any

from .._engine.aliases import Arguments
from ..common.base_class import BaseRLModel
from ..common.callbacks import _as_callback
from ..common.schedules import PolynomialDecay
from ..common.vec_env import VecEnv, VecNormalize
from . import catalogue, importing
from .environments import make_env
from .errors import UsageError, checking
from .noises import add_noise
from .settings import Settings


def make_callbacks(settings: Settings) -> list[Any]:
    """A class is made, with its arguments, and so is whatever a function with arguments returns."""
    callbacks = []
    for part in settings.callbacks or ():
        with checking("callbacks"):
            maker, arguments = importing.part(part)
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
            return add_noise(kind(env=env, **arguments), settings)
    with checking(settings.start_from):
        unsaid: Arguments = {"policy": Settings.policy, "policy_kwargs": {}, "reward_streams": None}
        given = {name: value for name, value in arguments.items() if name not in unsaid or value != unsaid[name]}
        model = kind.load(settings.start_from, **given)
        scales_observations = isinstance(env, VecNormalize) and env.norm_obs
        if scales_observations and not model._trainer.bound.transform.normalization.observations:
            raise UsageError("it was trained on raw observations; leave out normalize")
        model.set_env(env)
        return add_noise(model, settings)


def users_code(settings: Settings) -> Arguments:
    """Those of the constructor's arguments that hold a `module:name`, with what it names in its place."""
    given = {name: getattr(settings, name) for name in ("policy", "policy_kwargs", "reward_streams")}
    return {name: imported for name, value in given.items() if (imported := importing.imported(value)) != value}


def _scheduled(name: str, value: object) -> Any:
    with checking(name):
        return PolynomialDecay(**value) if isinstance(value, Mapping) else value
