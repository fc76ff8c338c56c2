"""The distribution of any action space, and its actions on the way to an environment."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from gymnasium import Space, spaces

from .. import numpy_ops
from ..aliases import Action
from ..ops import on_host
from ..trees import arrays_in, mapped, rebuilt, rows_of
from .composite import Composite
from .distributions import Categorical, Exploration, Gaussian, plain_distribution

Distribution = Categorical | Gaussian | Composite

_USUAL = Exploration()


def is_structured(space: Space) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def distribution_for(space: Space, exploration: Exploration = _USUAL) -> Distribution:
    has_box = any(isinstance(part, spaces.Box) for part in arrays_in(space))
    if not has_box and replace(exploration, autoregressive=False) != _USUAL:
        raise ValueError(f"log_std_init, squash_output and use_sde need a Box of actions, and the space is {space}")
    if is_structured(space) or (exploration.autoregressive and isinstance(space, spaces.MultiDiscrete)):
        return Composite(space, exploration)
    return plain_distribution(space, exploration)


def for_any_mask(space: Space) -> Distribution:
    """For code that meets a space's masks with no model. It takes those that depend on earlier choices too."""
    return distribution_for(space, Exploration(autoregressive=True))


def clipped(space: Space, actions: Action) -> Action:
    """What the environment gets."""
    if isinstance(space, spaces.Box):
        inside = np.minimum(np.maximum(actions, space.low), space.high)
        return (inside if space.dtype.kind == "f" else np.rint(inside)).astype(space.dtype, copy=False)
    return mapped(clipped, space, actions) if is_structured(space) else actions


def sender(distribution: Distribution, space: Space, size: int) -> Callable[[np.ndarray], Action]:
    """`clipped` after `to_space`, for the actions of `size` environments, with all that can be settled beforehand."""
    if isinstance(distribution, Categorical):
        return distribution.to_space
    if not (isinstance(distribution, Gaussian) and isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return lambda actions: clipped(space, distribution.to_space(actions))
    shape = (size, *space.shape)
    dtype = space.dtype
    # On small arrays, broadcasting takes most of NumPy's time.
    low = np.broadcast_to(space.low, shape).copy()
    high = np.broadcast_to(space.high, shape).copy()

    def send(actions: np.ndarray) -> np.ndarray:
        meant = on_host(distribution.meant(numpy_ops, actions)).reshape(shape)
        return np.minimum(np.maximum(meant, low), high).astype(dtype, copy=False)

    return send


def each_action(space: Space, actions: Action) -> Sequence[Action]:
    """One for each environment. A structured space's batch is nested like the space, or is such a list already."""
    if type(actions) is np.ndarray or isinstance(actions, list) or not is_structured(space):
        return actions
    batch = mapped(lambda _, part: np.asarray(part), space, actions)
    return [rows_of(batch, index) for index in range(len(arrays_in(batch)[0]))]


def stacked(space: Space, actions: Sequence[Action]) -> Action:
    """The inverse of `each_action`."""
    return mapped(lambda _, *parts: np.array(parts), space, *actions) if is_structured(space) else np.array(actions)


def packed(space: Space, actions: Sequence[Action]) -> np.ndarray | list[np.ndarray]:
    """As a file holds them."""
    return arrays_in(stacked(space, actions)) if is_structured(space) else np.array(actions)


def unpacked(space: Space, saved: np.ndarray | list[np.ndarray]) -> Sequence[Action]:
    return each_action(space, rebuilt(space, saved) if is_structured(space) else saved)
