"""Environments from settings."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium

from .._engine.aliases import Env, GivenArguments
from .._engine.envs import gym_compat
from ..common.atari_wrappers import make_atari, wrap_deepmind
from ..common.cmd_util import make_vec_env
from ..common.games import SelfPlay, TeamPlay
from ..common.vec_env import CompiledVecEnv, SubprocVecEnv, VecEnv, VecFrameStack, VecNormalize
from . import catalogue, importing
from .errors import UsageError, checking
from .settings import Settings

Wrapper = Callable[[Env], Env]

_GYMNAX = "gymnax:"


def make_env(settings: Settings, monitor_dir: Path | None = None) -> VecEnv:
    """This rank's environments for training. Their episodes go to files only if there is a `monitor_dir`."""
    env = make_raw_env(settings, monitor_dir)
    return normalized(env, settings)


def normalized(env: VecEnv, settings: Settings) -> VecEnv:
    if not settings.normalize:
        return env
    default = catalogue.algorithm_settings(settings.algorithm)["gamma"].default
    return VecNormalize(
        env,
        norm_obs=settings.normalize != "rewards",
        norm_reward=settings.normalize != "observations",
        gamma=settings.arguments.get("gamma", default),
    )


def make_raw_env(settings: Settings, monitor_dir: Path | None = None, outermost: Sequence[Wrapper] = ()) -> VecEnv:
    """With no normalisation. `monitor_dir` and `outermost` concern gymnasium's environments alone."""
    with checking(settings.env):
        if is_single(settings):
            env = _singles(settings, monitor_dir, outermost)
        else:
            env = _batch(settings)
            env.seed(settings.seed)
        return VecFrameStack(env, settings.frame_stack) if settings.frame_stack else env


def alone(settings: Settings) -> Settings:
    """For one environment, or one game, in this process."""
    return replace(settings, envs=1, subprocesses=False)


def is_single(settings: Settings) -> bool:
    """Whether the task is an environment of gymnasium's, of which a VecEnv holds several."""
    return settings.env_type in (None, "atari") and not settings.env.startswith(_GYMNAX)


def is_compiled(settings: Settings) -> bool:
    return settings.env_type == "compiled" or settings.env.startswith(_GYMNAX)


def in_whole_games(settings: Settings, envs: int) -> int:
    """Each seat of a team is one environment."""
    if not _is_team(settings):
        return envs
    with checking(settings.env), closing(_game(settings)) as game:
        seats = len(getattr(game, "possible_agents", ())) or 1
    return -(-envs // seats) * seats


def _singles(settings: Settings, monitor_dir: Path | None, outermost: Sequence[Wrapper]) -> VecEnv:
    """The wrappers go around the Monitor, so scores stay in the environment's own units."""
    is_atari = settings.env_type == "atari"
    make = partial(make_atari, settings.env) if is_atari else partial(_make_one, settings.env, settings.env_kwargs)
    return make_vec_env(
        make,
        settings.envs,
        settings.seed,
        monitor_dir=monitor_dir,
        wrapper_class=partial(_wrapped, [wrap_deepmind] * is_atari, settings.wrappers, outermost),
        vec_env_cls=SubprocVecEnv if settings.subprocesses else None,
    )


def _batch(settings: Settings) -> VecEnv:
    if settings.subprocesses:
        raise UsageError("compiled environments and games step in this process; leave out subprocesses")
    if is_compiled(settings):
        arguments = dict(settings.env_kwargs)
        limit = arguments.pop("max_episode_steps", None)
        if settings.env.startswith(_GYMNAX):
            rules = importing.module_named("gymnax").make(settings.env.removeprefix(_GYMNAX), **arguments)
        else:
            rules = _factory(settings)(**arguments)
        return CompiledVecEnv(_wrapped((), settings.wrappers, (), rules), settings.envs, max_episode_steps=limit)
    make = partial(_game, settings)
    if not _is_team(settings):
        return SelfPlay(make, settings.envs)
    games = -(-settings.envs // in_whole_games(settings, 1))
    return TeamPlay(make, games, with_state=settings.env_type == "team_play_with_state")


def _is_team(settings: Settings) -> bool:
    return settings.env_type in ("team_play", "team_play_with_state")


def _game(settings: Settings) -> Env:
    return _wrapped((), settings.wrappers, (), _factory(settings)(**settings.env_kwargs))


def _factory(settings: Settings) -> Callable[..., Env]:
    if ":" not in settings.env:
        raise UsageError(f"env_type is {settings.env_type}, so expected module:factory")
    return importing.named(settings.env)


def _make_one(name: str, arguments: GivenArguments) -> Env:
    """Takes a name, not an object, so that a worker process can import the module for itself."""
    module, _, env_id = name.rpartition(":")
    if module:
        importing.module_named(module)
        if env_id not in gymnasium.registry and "-" not in env_id and "/" not in env_id:
            return importing.named(name)(**arguments)
    return gym_compat.make_env(env_id, **arguments)


def _wrapped(first: Sequence[Wrapper], parts: Sequence[object] | None, last: Sequence[Wrapper], env: Env) -> Env:
    for wrapper in first:
        env = wrapper(env)
    for wrapper, arguments in map(importing.part, parts or ()):
        env = wrapper(env, **arguments)
    for wrapper in last:
        env = wrapper(env)
    return env
