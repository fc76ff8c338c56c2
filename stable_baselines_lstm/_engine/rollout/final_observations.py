"""Whether the last observation of an episode has gone through the same wrappers as all the others.

A vector environment that resets within a step hands that observation on in `info`. Upstream's algorithms never read it,
so wrappers written for them transform the batch and leave it as it was.
"""

import copy
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .gym_compat import layers

_TRUSTED = ("stable_baselines_lstm.", "gymnasium.wrappers.vector.common")


class _Seen(NamedTuple):
    layer: str
    observations: Any
    finals: dict[int, Any]


class Audit:
    """Steps a stack of wrappers, and compares what goes into each of them with what comes out.

    `method` is the one that a wrapper calls on the layer below. `finals_in` finds the last observations in its result.
    """

    def __init__(self, env: Any, method: str, finals_in: Callable[[Any], dict[int, Any]]) -> None:
        self._env = env
        self._method = method
        self._finals_in = finals_in
        stack = list(layers(env))
        is_foreign = any(not type(layer).__module__.startswith(_TRUSTED) for layer in stack[:-1])
        self._inner = stack[1:] if is_foreign else []
        # By depth. They are remembered, since a wrapper may leave some values as they are, as one that clips does.
        self._changes_batches: set[int] = set()
        self._changes_finals: set[int] = set()
        self.has_warned = False
        self.culprit: str | None = None  # a wrapper that has left the latest step's final observations behind

    def step(self, actions: np.ndarray) -> Any:
        if not self._inner:
            return self._env.step(actions)
        seen: list[_Seen] = []
        own = [vars(layer).get(self._method) for layer in self._inner]
        for layer in self._inner:
            vars(layer)[self._method] = self._noting(layer, getattr(layer, self._method), seen)
        try:
            result = self._noting(self._env, self._env.step, seen)(actions)
        finally:
            for layer, method in zip(self._inner, own, strict=True):
                vars(layer).update({self._method: method}) if method else vars(layer).pop(self._method)
        self.culprit = None
        # A wrapper that repeats actions steps the layers below several times. The last of those counts.
        for depth, (below, above) in enumerate(pairwise(seen), start=-len(seen)):
            if depth >= -len(self._inner) - 1:
                self._compare(depth, below, above)
        return result

    def _noting(self, layer: Any, method: Callable[..., Any], seen: list[_Seen]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            result = method(*arguments)
            # Copies, since the next wrapper may work in place.
            seen.append(_Seen(type(layer).__name__, _copied(result[0]), _copied(self._finals_in(result))))
            return result

        return call

    def _compare(self, depth: int, below: _Seen, above: _Seen) -> None:
        if depth not in self._changes_batches and not _equal(below.observations, above.observations):
            self._changes_batches.add(depth)
        if any(not _equal(below.finals.get(index), final) for index, final in above.finals.items()):
            self._changes_finals.add(depth)
        if depth in self._changes_batches and depth not in self._changes_finals:
            self.culprit = self.culprit or above.layer


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_equal, one, other))
    # As the network would see them.
    try:
        return np.array_equal(np.asarray(one, np.float32), np.asarray(other, np.float32), equal_nan=True)
    except (TypeError, ValueError):
        return one is other or (isinstance(one, str) and one == other)
