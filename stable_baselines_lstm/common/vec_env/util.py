"""Helpers for writing a VecEnv of one's own. They see an observation as a dict, keyed by None if it is one array."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..._engine.aliases import Observation
from ..._engine.envs.gym_compat import convert_space

__all__ = ["copy_obs_dict", "dict_to_obs", "obs_space_info"]


def copy_obs_dict(obs: Mapping[Observation, np.ndarray]) -> OrderedDict[Any, np.ndarray]:
    """The same keys, with copies of the arrays."""
    return OrderedDict((key, np.array(obs[key])) for key in obs)


def dict_to_obs(space: Space, obs_dict: Mapping[Observation, np.ndarray]) -> Observation:
    """Arrays under the keys of `obs_space_info`, as the dict, tuple or array that `space` describes."""
    space = convert_space(space)
    keys = list(_parts(space))
    if set(obs_dict) != set(keys):
        raise ValueError(f"the observation has the keys {list(obs_dict)}, but {space} needs {keys}")
    if isinstance(space, spaces.Tuple):
        return tuple(obs_dict[key] for key in keys)
    return obs_dict if isinstance(space, spaces.Dict) else obs_dict[None]


def obs_space_info(obs_space: Space) -> tuple[list[Any], dict[Any, Any], dict[Any, Any]]:
    """The keys of a space's top-level parts, and the shape and the dtype under each key."""
    parts = _parts(convert_space(obs_space))
    return list(parts), {key: parts[key].shape for key in parts}, {key: parts[key].dtype for key in parts}


def _parts(space: spaces.Space) -> dict[Any, spaces.Space]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else {None: space}
