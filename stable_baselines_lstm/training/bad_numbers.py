"""Finding a NaN or an infinity that an update has made, and the environment that is to blame."""

import math

import numpy as np

from ..parallel.group import Group
from ..rollout.segment import Fault, Segment, UpdateFault

# The square of a gradient that is quadratic in such a number is near the end of float32.
_HUGE = 1e9


def refuse_bad_weights(flat: np.ndarray) -> None:
    """No loss is computed after an update's last step. All ranks hold the same weights, so all raise."""
    if not math.isfinite(np.vdot(flat, flat)) and (bad := flat[~np.isfinite(flat)]).size:
        raise UpdateFault(Fault("a weight", float(bad[0])), rank=0)


def traced(error: UpdateFault, segment: Segment, group: Group) -> tuple[Fault, int, str]:
    """Collective. The fault, its rank, and words on its cause.

    One huge input spoils the pooled statistics, and with them the loss of every environment on every rank.
    """
    inputs = {"reward": segment.rewards, **segment.observations}
    own = max(_largest(name, array) for name, array in inputs.items() if array.dtype.kind == "f")
    (size, name, environment), rank = max((found, rank) for rank, found in enumerate(group.gather(own)))
    if size < _HUGE:
        return error.fault, error.rank, ""
    return error.fault._replace(environment=environment), rank, f", whose {name} reached a size of {size:.3g}"


def _largest(name: str, array: np.ndarray) -> tuple[float, str, int]:
    """Of an array [T, N, ...]."""
    by_environment = np.abs(array).reshape(*array.shape[:2], -1).max(axis=(0, 2), initial=0)
    return float(by_environment.max()), name, int(by_environment.argmax())
