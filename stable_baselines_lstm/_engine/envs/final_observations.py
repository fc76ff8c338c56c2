"""Whether the last observation of an episode has gone through the same wrappers as all the others.

A vector environment that resets within a step hands that observation on in `info`. Upstream's algorithms never read it,
so wrappers written for them transform the batch and leave it as it was.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..aliases import Env, Observation
from .gym_compat import layers

_TRUSTED = ("stable_baselines_lstm.", "gymnasium.wrappers.vector.common")

Result = Sequence[Any]  # of a step
Note = Callable[[Env, Result], Result]  # is shown a layer and its result, which it passes on


class _Output(NamedTuple):
    layer: str
    observations: Observation
    finals: dict[int, Observation]


class FinalObservationCheck:
    """Steps a stack of wrappers, and compares what goes into each of them with what comes out.

    To see between two wrappers without changing either, it steps a stack of stand-ins that share their attributes.

    Args:
        method: The one that a wrapper calls on the layer below.
        finals_in: Finds the last observations in that method's result.

    Attributes:
        culprit: A wrapper that has left the latest step's final observations behind.
    """

    def __init__(self, env: Env, method: str, finals_in: Callable[[Result], dict[int, Observation]]) -> None:
        self._env = env
        self._method = method
        self._finals_in = finals_in
        self._layers = list(layers(env))
        self._is_needed = any(not type(layer).__module__.startswith(_TRUSTED) for layer in self._layers[:-1])
        self._stand_in: Env = None
        self._outputs: list[_Output] = []  # of the latest step, the innermost first
        # By depth. They are remembered, since a wrapper may leave some values as they are, as one that clips does.
        self._changes_batches: set[int] = set()
        self._changes_finals: set[int] = set()
        self.has_warned = False
        self.culprit: str | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_stand_in": None}

    def step(self, actions: np.ndarray) -> Result:
        if not self._is_needed:
            return self._env.step(actions)
        if self._stand_in is None:
            self._stand_in = self._stack_of_stand_ins()
        self._outputs = []
        result = self._note(self._env, self._stand_in.step(actions))
        self.culprit = None
        # A wrapper that repeats actions steps the layers below several times. The last of those counts.
        latest = self._outputs[-len(self._layers) :]
        for depth, (below, above) in enumerate(pairwise(latest), start=-len(latest)):
            self._compare(depth, below, above)
        return result

    def _stack_of_stand_ins(self) -> Env:
        outermost, *between, below = self._layers
        stand_in: Env = _Forwarder(below, self._note)
        for wrapper in reversed(between):
            stand_in = _twin(wrapper, below, stand_in, {self._method: _noting(wrapper, self._method, self._note)})
            below = wrapper
        return _twin(outermost, below, stand_in, {})

    def _note(self, layer: Env, result: Result) -> Result:
        # Copies, since the next wrapper may work in place.
        self._outputs.append(_Output(type(layer).__name__, _copied(result[0]), _copied(self._finals_in(result))))
        return result

    def _compare(self, depth: int, below: _Output, above: _Output) -> None:
        if depth not in self._changes_batches and not _equal(below.observations, above.observations):
            self._changes_batches.add(depth)
        if any(not _equal(below.finals.get(index), final) for index, final in above.finals.items()):
            self._changes_finals.add(depth)
        if depth in self._changes_batches and depth not in self._changes_finals:
            self.culprit = self.culprit or above.layer


def _twin(wrapper: Env, below: Env, stand_in: Env, methods: dict[str, Callable[..., Result]]) -> Env:
    """An instance of a subclass, with the wrapper's own `__dict__`, but with `stand_in` in place of `below`."""
    own = vars(wrapper)
    name = "venv" if "venv" in own else "env"
    inner = property(
        lambda _: stand_in if own[name] is below else own[name],
        lambda _, value: setattr(wrapper, name, value),
    )
    members = {name: inner, "__del__": lambda _: None, **methods}
    twin: Env = object.__new__(type(type(wrapper).__name__, (type(wrapper),), members))
    object.__setattr__(twin, "__dict__", own)
    return twin


def _noting(wrapper: Env, method: str, note: Note) -> Callable[..., Result]:
    return lambda twin, *arguments: note(wrapper, getattr(type(wrapper), method)(twin, *arguments))


class _Forwarder:
    """Stands in for the innermost environment, which may be native code with no `__dict__` to share."""

    def __init__(self, env: Env, note: Note) -> None:
        object.__setattr__(self, "_target", (env, note))

    def __getattribute__(self, name: str) -> object:
        env, note = object.__getattribute__(self, "_target")
        found = getattr(env, name)
        return (lambda *arguments: note(env, found(*arguments))) if name in ("step", "step_wait") else found

    def __setattr__(self, name: str, value: object) -> None:
        env, _ = object.__getattribute__(self, "_target")
        setattr(env, name, value)


def _copied(value: Observation) -> Observation:
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)


def _has_items_of_any_shape(value: Observation) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object)


def _equal(one: Observation, other: Observation) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if _has_items_of_any_shape(one) and _has_items_of_any_shape(other):
        return len(one) == len(other) and all(map(_equal, one, other))
    # As the network would see them.
    try:
        return np.array_equal(np.asarray(one, np.float32), np.asarray(other, np.float32), equal_nan=True)
    except (TypeError, ValueError):
        return one is other or (isinstance(one, str) and one == other)
