"""Gymnasium's spaces from the attributes of old gym's."""

import numpy as np
from gymnasium import spaces

from .._engine.aliases import Tree

SPACE_NAMES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def space_from_gym(name: str, attributes: Tree) -> spaces.Space:
    match name, attributes:
        case "Box", {"low": np.ndarray() | np.generic() as low, "high": np.ndarray() | np.generic() as high}:
            dtype = np.dtype(attributes.get("dtype", low.dtype)).type
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), low.shape, dtype)
        case "Discrete", {"n": n}:
            return spaces.Discrete(int(n), start=int(attributes.get("start", 0)))
        case "MultiDiscrete", {"nvec": np.ndarray() as nvec}:
            return spaces.MultiDiscrete(nvec.astype(np.int64))
        case "MultiBinary", {"n": n}:
            return spaces.MultiBinary(n)
        case "Dict", {"spaces": dict(parts)}:
            return spaces.Dict(list(parts.items()))
        case "Tuple", {"spaces": list(parts) | tuple(parts)}:
            return spaces.Tuple(parts)
    raise ValueError(f"a {name} space lacks its bounds or parts")
