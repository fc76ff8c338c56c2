"""A saved agent in the environment that a command's options choose."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from ..common.base_class import BaseRLModel
from ..common.vec_env import VecEnv
from . import flags, loading, scoring
from .errors import UsageError, checking
from .settings import Settings, env_arguments


def add_arguments(parser: argparse.ArgumentParser, episodes: str) -> None:
    loading.add_arguments(parser)
    add = parser.add_argument
    add("--env", help="an id, module:id or module:factory (the run's)")
    add("--env-kwargs", metavar="TABLE", help="arguments of the environment, such as '{length=20}' (the run's)")
    add("--episodes", type=flags.count(1), metavar="N", help=f"episodes to play ({episodes})")
    add("--seed", type=flags.count(0), metavar="N", help="chooses the episodes (the run's, or 0)")
    add("--max-length", type=flags.count(1), metavar="N", help="cut episodes here (the time limit, or 10000)")
    add("--deterministic", action=argparse.BooleanOptionalAction, help="take the likeliest actions, or sample them")


@contextmanager
def staged(
    arguments: argparse.Namespace, in_workers: bool = False
) -> Iterator[tuple[BaseRLModel, Path, Settings, VecEnv]]:
    """The model, its file, the settings and the environment."""
    model, path, saved = loading.load(arguments.source, arguments.vec_normalize, arguments.allow_pickle)
    settings = _settings(arguments, saved)
    with closing(scoring.make_evaluation_env(settings, in_workers)) as env:
        with checking(f"{path} cannot play {settings.env}"):
            model.set_env(env)
        if arguments.video is not None:
            scoring.check_video(arguments.video, env, settings)
        yield model, path, settings, env


def _settings(arguments: argparse.Namespace, saved: Settings | None) -> Settings:
    if saved is None and arguments.env is None:
        raise UsageError(f"{arguments.source} is not in a run's folder, so its environment is unknown; give --env")
    settings = (saved or Settings()).for_evaluation()
    env_kwargs = settings.env_kwargs if arguments.env in (None, settings.env) else {}
    given = {
        "env": arguments.env,
        "env_kwargs": env_kwargs | env_arguments(arguments.env_kwargs),
        "seed": arguments.seed,
        "eval_episodes": arguments.episodes,
        "eval_deterministic": arguments.deterministic,
        "eval_max_length": arguments.max_length,
    }
    return replace(settings, **{name: value for name, value in given.items() if value is not None})
