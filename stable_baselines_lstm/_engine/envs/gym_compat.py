"""Old gym, gymnasium and duck-typed environments, seen through gymnasium's conventions."""

import importlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from numpy.typing import DTypeLike

from ..aliases import Env, Info, Observation


def convert_space(space: Space) -> spaces.Space:
    """gymnasium's equal of one of gym's spaces, or of a class that only looks like one."""
    if isinstance(space, spaces.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if isinstance(getattr(space, "spaces", None), Mapping):
        return spaces.Dict([(key, convert_space(part)) for key, part in space.spaces.items()])
    if isinstance(getattr(space, "spaces", None), tuple | list):
        return spaces.Tuple([convert_space(part) for part in space.spaces])
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(np.asarray(space.nvec), start=getattr(space, "start", None))
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if hasattr(space, "low") and hasattr(space, "high"):
        dtype: DTypeLike = np.dtype(getattr(space, "dtype", np.float32))
        shape = getattr(space, "shape", np.shape(space.low))
        low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (space.low, space.high))
        return spaces.Box(low, high, dtype=dtype)
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    raise TypeError(f"got the space {space!r}; expected a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple")


def make_env(env_id: str, **kwargs: Any) -> Env:
    """Make a registered environment. A retired id gives its successor, with a warning."""
    module, _, bare_id = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    if bare_id in gymnasium.registry:
        return gymnasium.make(bare_id, **kwargs)
    namespace, name, version = parse_env_id(bare_id)
    newest = find_highest_version(namespace, name)
    if version is not None and newest is not None and version < newest:
        successor = get_env_id(namespace, name, newest)
        warnings.warn(f"{env_id} is retired; using {successor}, whose scores may differ", stacklevel=2)
        return gymnasium.make(successor, **kwargs)
    old_gym: Any = sys.modules.get("gym")
    registry = getattr(getattr(old_gym, "envs", None), "registry", ())
    if newest is None and bare_id in getattr(registry, "env_specs", registry):  # up to gym 0.23 it is no mapping
        if hasattr(old_gym.spec(bare_id), "disable_env_checker"):  # the checker uses names that NumPy 2 removed
            kwargs = {"disable_env_checker": True, **kwargs}
        return old_gym.make(bare_id, **kwargs)
    return gymnasium.make(bare_id, **kwargs)


def is_gym_vector(env: Env) -> bool:
    """gymnasium's, or old gym's, whose spaces describe the whole batch."""
    return any(kind.__name__ == "VectorEnv" for kind in type(env).__mro__) and hasattr(env, "single_action_space")


def is_vec_env(env: Env) -> bool:
    return hasattr(env, "num_envs") and hasattr(env, "step_wait") and not is_gym_vector(env)


def is_vector(env: Env) -> bool:
    return is_vec_env(env) or is_gym_vector(env)


def instantiate(env: Env) -> Env:
    """An id, a class or a function gives a new environment. Anything else stays as it is."""
    if isinstance(env, str):
        return make_env(env)
    return env() if isinstance(env, type) or (callable(env) and not hasattr(env, "step")) else env


def is_reset_pair(result: object, space: spaces.Space) -> bool:
    """Whether `result` is `(observation, info)`, and not an observation that happens to be a pair."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return False
    if isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict):
        return set(result[1]) != set(space[1].keys())
    return True


def split_reset(result: Any, space: spaces.Space) -> tuple[Observation, Info]:
    return result if is_reset_pair(result, space) else (result, {})


def split_step(result: Any) -> tuple[Observation, float, bool, bool, Info]:
    """`(observation, reward, terminated, truncated, info)` from either form of `step`."""
    if len(result) == 5:
        return result
    if len(result) != 4:
        raise ValueError(f"the environment's step returned {len(result)} values; expected 5, or old gym's 4")
    observation, reward, done, info = result
    info = {} if info is None else info
    truncated = bool(done and info.get("TimeLimit.truncated", False))
    return observation, reward, bool(done) and not truncated, truncated, info


def layers(env: Env) -> Iterator[Env]:
    """An environment's wrappers, outermost first, and then the environment itself."""
    seen = set()
    while hasattr(env, "reset") and id(env) not in seen:
        yield env
        seen.add(id(env))
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("venv", attributes.get("env"))


def calm_old_checker(env: Env) -> None:
    """Old gym's check of a step uses a name that NumPy 2 removed."""
    for layer in layers(env):
        if type(layer).__module__ == "gym.wrappers.env_checker":
            layer.checked_step = True
