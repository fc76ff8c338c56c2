"""Whether an environment's spaces are those of a model."""

from functools import partial

import numpy as np
from gymnasium import Space, spaces

from ..network.leaves import leaves_of

_UNBOUNDED = 1e30


def same_space(given: Space, own: Space, may_be_narrower: bool = False) -> bool:
    """Old files say 3.4e38 where gymnasium now says infinity, and float32 where an environment may say float64.

    With `may_be_narrower`, `given` may have bounds where `own` has none, as the successors of several old tasks do.
    """
    if isinstance(given, spaces.Box) and isinstance(own, spaces.Box):
        if given.shape != own.shape or given.dtype.kind != own.dtype.kind:
            return False
        theirs, ours = (np.array([box.low, box.high], float).clip(-_UNBOUNDED, _UNBOUNDED) for box in (given, own))
        return bool(np.all(np.isclose(theirs, ours) | (may_be_narrower & (abs(ours) == _UNBOUNDED))))
    if isinstance(given, spaces.Dict) and isinstance(own, spaces.Dict):
        return set(given) == set(own) and all(same_space(given[key], own[key], may_be_narrower) for key in own)
    if isinstance(given, spaces.Tuple) and isinstance(own, spaces.Tuple):
        return len(given) == len(own) and all(map(partial(same_space, may_be_narrower=may_be_narrower), given, own))
    if isinstance(given, spaces.Sequence) and isinstance(own, spaces.Sequence):
        return same_space(given.feature_space, own.feature_space, may_be_narrower)
    return bool(given == own)


def _is_integer_box(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind != "f"


def same_once_normalized(given: Space, own: Space, is_normalized: bool) -> bool:
    """Leaf by leaf. A VecNormalize makes a space of integers one of floats, and a model can do that itself."""
    theirs = {leaf.name: leaf.space for leaf in leaves_of(given)}
    ours = {leaf.name: leaf.space for leaf in leaves_of(own)}
    return theirs.keys() == ours.keys() and all(
        same_space(space, ours[name], may_be_narrower=True)
        or (is_normalized and _is_integer_box(space) and space.shape == ours[name].shape)
        for name, space in theirs.items()
    )
