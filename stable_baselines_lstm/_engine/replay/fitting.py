"""Whether steps from elsewhere are ones that a network can learn from."""

import math
from collections.abc import Mapping

import numpy as np
from gymnasium import Space, spaces

from ..aliases import Tree
from ..network.definition import Network
from ..network.leaves import PREVIOUS_REWARD, check_range
from .buffer import BOOKKEEPING_BYTES


class UnfitError(ValueError):
    """Its message continues a sentence about a buffer."""


def slot_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """Of one slot, in the columns that the network needs."""
    shapes = {leaf.name: leaf.shape for leaf in network.leaves} | {"actions": (network.distribution.action_size,)}
    shapes |= {PREVIOUS_REWARD: (1,)} if network.architecture.previous_reward else {}
    return shapes | ({"states": (network.state_size,)} if network.state_size else {})


def column_types(network: Network) -> dict[str, np.dtype]:
    """Of the observations: the space's own, unless the network's is smaller."""
    return {
        leaf.name: leaf.dtype if leaf.is_list else min(leaf.dtype, leaf.space.dtype, key=lambda dtype: dtype.itemsize)
        for leaf in network.leaves
    }


def slot_bytes(network: Network) -> int:
    item_sizes = {name: dtype.itemsize for name, dtype in column_types(network).items()} | {"states": 2}
    sizes = (math.prod(shape) * item_sizes.get(name, 4) for name, shape in slot_shapes(network).items())
    return BOOKKEEPING_BYTES + sum(sizes)


def spaces_of(network: Network) -> Tree:
    """What gives the stored numbers their meaning. An action is stored as an index, or as a share of its bounds."""
    described = {leaf.name: _meaning(leaf.space, with_bounds=False) for leaf in network.leaves}
    return described | {"action": _meaning(network.architecture.action_space, with_bounds=True)}


def check_spaces(saved: Tree, network: Network) -> None:
    for name, own in spaces_of(network).items():
        if saved.get(name, own) != own:
            raise UnfitError(f"its {name} is {saved[name]}, and this model's is {own}")


def check_columns(columns: Mapping[str, np.ndarray], network: Network) -> None:
    for name, shape in slot_shapes(network).items():
        if (found := np.shape(columns[name])[1:] if name in columns else None) != shape:
            raise UnfitError(f"its {name} has the shape {found}, and this model's has {shape}")
    steps = {name: column[columns["is_step"]] for name, column in columns.items()}
    for name, column in steps.items():
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise UnfitError(f"its {name} holds {column[~np.isfinite(column)].flat[0]}; expected finite numbers")
    actions = steps["actions"]
    choices = network.distribution.mask_size
    is_inside = (actions >= 0) & (actions < choices) if choices else abs(actions) <= 1
    if (actions.dtype.kind == "f") == bool(choices) or not is_inside.all():
        raise UnfitError(f"its actions are not those of {network.architecture.action_space}")
    if choices and "illegal" in steps and steps["illegal"].shape[1:] != (choices,):
        raise UnfitError(f"its action masks have {steps['illegal'].shape[1]} entries, and this model's have {choices}")
    try:
        for leaf in network.leaves:
            check_range(leaf, steps[leaf.name])
        network.check_ids(steps)
    except ValueError as error:
        raise UnfitError(f"its {error}") from None


def _meaning(space: Space, with_bounds: bool) -> str:
    if not isinstance(space, spaces.Box):
        return str(space)
    bounds = f" from {space.low.astype(np.float32).tolist()} to {space.high.astype(np.float32).tolist()}"
    return f"a Box of shape {space.shape}{bounds if with_bounds else ''}"
