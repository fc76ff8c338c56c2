"""Gymnasium's spaces as trees that an archive can hold."""

import numpy as np
from gymnasium import spaces

from ..aliases import Tree
from .errors import UnreadableFileError

__all__ = ["space_from_tree", "space_to_tree"]


def space_to_tree(space: spaces.Space) -> Tree:
    match space:
        case spaces.Box():
            tree = {"type": "Box", "low": np.array(space.low), "high": np.array(space.high)}
            if space.low.dtype.kind == "i" and not space.is_bounded():
                # An integer cannot be infinite, so these bounds do not show where there are none.
                tree |= {"bounded_below": np.array(space.bounded_below), "bounded_above": np.array(space.bounded_above)}
            return tree
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": np.array(space.nvec), "start": np.array(space.start)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Dict():
            return {"type": "Dict", "spaces": [(key, space_to_tree(part)) for key, part in space.spaces.items()]}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [space_to_tree(part) for part in space.spaces]}
        case spaces.Sequence():
            return {"type": "Sequence", "space": space_to_tree(space.feature_space), "stack": bool(space.stack)}
    raise TypeError(
        f"cannot save {space!r}; expected a Box, Discrete, MultiDiscrete, MultiBinary, Sequence, Dict or Tuple"
    )


def space_from_tree(tree: Tree) -> spaces.Space:
    try:
        return _build(tree)
    except (AssertionError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UnreadableFileError(f"a saved space is damaged: {error}") from error


def _build(tree: Tree) -> spaces.Space:
    match tree:
        case {"type": "Box", "low": np.ndarray() as low, "high": np.ndarray() as high}:
            box = spaces.Box(low, high, low.shape, low.dtype.type)
            if "bounded_below" in tree:
                box.bounded_below = np.array(tree["bounded_below"], bool).reshape(low.shape)
                box.bounded_above = np.array(tree["bounded_above"], bool).reshape(low.shape)
            return box
        case {"type": "Discrete", "n": int(n), "start": int(start), "dtype": str(dtype)}:
            # Older releases of gymnasium take no dtype.
            options: Tree = {} if dtype == "int64" else {"dtype": np.dtype(dtype).type}
            return spaces.Discrete(n, start=start, **options)
        case {"type": "MultiDiscrete", "nvec": np.ndarray() as nvec, "start": np.ndarray() as start}:
            return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=start)
        case {"type": "MultiBinary", "n": int() | tuple() as n}:
            return spaces.MultiBinary(n)
        case {"type": "Dict", "spaces": list(parts)}:
            # Pairs keep their order, where a dict's keys would be sorted.
            return spaces.Dict([(key, _build(part)) for key, part in parts])
        case {"type": "Tuple", "spaces": list(parts)}:
            return spaces.Tuple([_build(part) for part in parts])
        case {"type": "Sequence", "space": dict(part), "stack": bool(stack)}:
            return spaces.Sequence(_build(part), stack=stack)
    raise ValueError(f"{tree!r:.200} describes no known space")
