"""Ready-made environments and argument parsers for training scripts."""

import argparse
import os
from collections.abc import Callable
from functools import partial

import gymnasium
from gymnasium.wrappers import FilterObservation, FlattenObservation

from .. import logger
from .._engine.aliases import Arguments, Env
from .._engine.envs.gym_compat import make_env
from .._engine.parallel.launcher import launcher_rank
from ..bench.monitor import Monitor
from .atari_wrappers import make_atari, wrap_deepmind
from .misc_util import mpi_rank_or_zero, set_global_seeds
from .vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

__all__ = [
    "arg_parser",
    "atari_arg_parser",
    "make_atari_env",
    "make_mujoco_env",
    "make_robotics_env",
    "make_vec_env",
    "mpi_rank_or_zero",
    "mujoco_arg_parser",
    "robotics_arg_parser",
]

_SEEDS_PER_RANK = 10_000
_Folder = str | os.PathLike[str] | None


def make_vec_env(
    env_id: str | Callable[..., Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: _Folder = None,
    wrapper_class: Callable[[Env], Env] | None = None,
    env_kwargs: Arguments | None = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: Arguments | None = None,
) -> VecEnv:
    """`n_envs` monitored environments, made from an id, a class or a function, with `env_kwargs`.

    They are numbered from `start_index`. Number i gets the seed `seed + i + 10000 · rank`, and writes
    `i.monitor.csv` (`i.rank001.monitor.csv` on rank 1) if there is a `monitor_dir`. `wrapper_class` goes around each
    Monitor. `vec_env_cls`, by default DummyVecEnv, is called with `vec_env_kwargs`.
    """
    if not (isinstance(env_id, str) or callable(env_id)):
        raise TypeError(f"got {env_id!r}; expected an id, or a class or function that makes a new environment")
    make = partial(_maker(env_id) if isinstance(env_id, str) else env_id, **(env_kwargs or {}))
    vectorize = partial(vec_env_cls or DummyVecEnv, **(vec_env_kwargs or {}))
    return _vectorized(make, wrapper_class, vectorize, n_envs, start_index, seed, monitor_dir)


def make_atari_env(
    env_id: str,
    num_env: int,
    seed: int | None,
    wrapper_kwargs: Arguments | None = None,
    start_index: int = 0,
    allow_early_resets: bool = True,
    start_method: str | None = None,
    use_subprocess: bool = False,
) -> VecEnv:
    """`num_env` Atari games under `wrap_deepmind(**wrapper_kwargs)`, seeded and numbered as by `make_vec_env`.

    Their Monitors count whole games and unclipped scores, and write to the logger's folder if it has one.
    """
    set_global_seeds(_on_this_rank(seed))
    wrap = partial(wrap_deepmind, **(wrapper_kwargs or {}))
    vectorize = partial(SubprocVecEnv, start_method=start_method) if use_subprocess and num_env > 1 else DummyVecEnv
    make = partial(make_atari, env_id)
    return _vectorized(make, wrap, vectorize, num_env, start_index, seed, logger.get_dir(), allow_early_resets)


def make_mujoco_env(env_id: str, seed: int, allow_early_resets: bool = True) -> Monitor:
    """One seeded environment, whose Monitor writes to the logger's folder if it has one."""
    env = _seeded(make_env(env_id), _on_this_rank(seed))
    return Monitor(env, _monitor_file(logger.get_dir(), 0), allow_early_resets)


def make_robotics_env(env_id: str, seed: int, rank: int = 0, allow_early_resets: bool = True) -> Monitor:
    """As `make_mujoco_env`, for a goal task: it sees `observation` and `desired_goal` flat, and logs `is_success`."""
    env = _seeded(FlattenObservation(FilterObservation(make_env(env_id), ["observation", "desired_goal"])), seed)
    return Monitor(env, _monitor_file(logger.get_dir(), rank), allow_early_resets, info_keywords=("is_success",))


def _maker(env_id: str) -> Callable[..., Env]:
    """A spec, unlike its id, also works in a worker that has not seen the registration."""
    spec = gymnasium.registry.get(env_id)
    return partial(make_env, env_id) if spec is None else partial(gymnasium.make, spec)


def _vectorized(
    make: Callable[[], Env],
    wrap: Callable[[Env], Env] | None,
    vectorize: Callable[..., VecEnv],
    count: int,
    start_index: int,
    seed: int | None,
    folder: _Folder,
    allow_early_resets: bool = True,
) -> VecEnv:
    if count < 1:
        raise ValueError(f"asked for {count} environments; expected 1 or more")
    first_seed = _on_this_rank(seed)

    def build(index: int, file: str | None) -> Env:
        env = Monitor(make(), file, allow_early_resets)
        if first_seed is not None and hasattr(env.action_space, "seed"):
            env.action_space.seed(first_seed + index)
        return env if wrap is None else wrap(env)

    indices = range(start_index, start_index + count)
    venv = vectorize([partial(build, index, _monitor_file(folder, index)) for index in indices])
    if first_seed is not None:
        venv.seed(first_seed + start_index)
        venv.action_space.seed(first_seed + start_index)
    return venv


def _on_this_rank(seed: int | None) -> int | None:
    return None if seed is None else int(seed) + _SEEDS_PER_RANK * launcher_rank()


def _seeded(env: Env, seed: int | None) -> Env:
    set_global_seeds(seed)
    env.reset(seed=seed)
    return env


def _monitor_file(folder: _Folder, index: int) -> str | None:
    if folder is None:
        return None
    os.makedirs(folder, exist_ok=True)
    rank = launcher_rank()
    return os.path.join(folder, f"{index}.rank{rank:03d}.{Monitor.EXT}" if rank else f"{index}.{Monitor.EXT}")


def arg_parser() -> argparse.ArgumentParser:
    """An empty parser whose help shows the defaults."""
    return argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)


def atari_arg_parser() -> argparse.ArgumentParser:
    """A parser of --env, --seed and --num-timesteps."""
    return _training_parser("BreakoutNoFrameskip-v4", 10_000_000)


def mujoco_arg_parser() -> argparse.ArgumentParser:
    """A parser of --env, --seed, --num-timesteps and --play."""
    parser = _training_parser("Reacher-v2", 1_000_000)
    parser.add_argument("--play", action="store_true", help="watch the agent afterwards")
    return parser


def robotics_arg_parser() -> argparse.ArgumentParser:
    """A parser of --env, --seed and --num-timesteps."""
    return _training_parser("FetchReach-v0", 1_000_000)


def _training_parser(env_id: str, steps: int) -> argparse.ArgumentParser:
    parser = arg_parser()
    parser.add_argument("--env", default=env_id, help="the environment's id")
    parser.add_argument("--seed", type=int, default=0, help="the random seed")
    parser.add_argument("--num-timesteps", type=int, default=steps, help="how many steps to train for")
    return parser
