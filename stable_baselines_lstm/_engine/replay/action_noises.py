"""A user's action noise, kept apart for each environment."""

import copy
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ..rollout.drift import Drift
from .noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

_CONTAINERS = (np.ndarray, list, dict, deque)


class ActionNoises:
    """One environment draws from the user's own object. Of several, each has a copy, which follows changes to it."""

    def __init__(self, noise: Callable[[], np.ndarray], environments: int) -> None:
        self.noise = noise
        self._members: list[Any] = [noise] if environments == 1 else [_twin(noise) for _ in range(environments)]
        self._as_last_seen = _twin(noise)

    def __len__(self) -> int:
        return len(self._members)

    def open_rollout(self, carried: dict[str, np.ndarray]) -> None:
        """`carried` has the `noise_prev` of each episode that is under way."""
        if self._members[0] is not self.noise:
            self._follow_changes()
        for index, member in enumerate(self._members):
            if (previous := carried.get(f"action_noise{index}")) is None:
                self.reset(index)
            elif hasattr(member, "noise_prev"):
                member.noise_prev = previous.copy()

    def close_rollout(self, carried: dict[str, np.ndarray]) -> None:
        for index, member in enumerate(self._members):
            carried[f"action_noise{index}"] = np.array(getattr(member, "noise_prev", 0.0), np.float64)

    def reset(self, index: int) -> None:
        if (reset := getattr(self._members[index], "reset", None)) is not None:  # a plain function serves too
            reset()

    def draw(self, index: int, size: int) -> np.ndarray:
        drawn = np.ravel(self._members[index]())
        _check_size(len(drawn), size)
        return drawn

    @property
    def can_draw_ahead(self) -> bool:
        """A user's own noise may depend on anything."""
        return type(self.noise) in (NormalActionNoise, OrnsteinUhlenbeckActionNoise)

    def draw_ahead(self, count: int, into: Drift) -> np.ndarray:
        """The pushes [count, 1 or action size] of so many draws. It fills in the rest of the recurrence."""
        decay, first, pushes = self._members[0]._recurrence(count)
        size = math.prod(pushes.shape[1:])
        _check_size(size, len(into.first))
        into.decay[:] = decay
        into.first[:] = np.ravel(first)
        into.latest[:] = [np.ravel(getattr(member, "noise_prev", 0.0)) for member in self._members]
        return pushes.reshape(count, size)

    def catch_up(self, drift: Drift, ended: np.ndarray) -> None:
        """After the steps that were drawn ahead, of which the last has `ended` [N] some episodes."""
        for index, member in enumerate(self._members):
            if ended[index]:
                self.reset(index)
            elif isinstance(member, OrnsteinUhlenbeckActionNoise):
                member.noise_prev = np.resize(drift.latest[index], np.shape(member.noise_prev)).astype(np.float64)

    def _follow_changes(self) -> None:
        """Scripts anneal the noise by setting its attributes."""
        for member in self._members:
            _apply_changes(self.noise, self._as_last_seen, member)
        self._as_last_seen = _twin(self.noise)


def _check_size(drawn: int, size: int) -> None:
    if drawn not in (1, size):
        raise ValueError(f"action_noise gave {drawn} numbers; expected one for each of {size} actions")


def _is_noise(value: object) -> bool:
    """An environment or a model that a noise refers to is not a part of it."""
    return hasattr(value, "reset") and not hasattr(value, "step")


def _twin(noise: object) -> Any:
    """With state of its own. A random generator stays shared, or all copies would draw the same numbers."""
    twin = copy.copy(noise)
    for name, value in () if twin is noise else getattr(noise, "__dict__", {}).items():
        vars(twin)[name] = _own_copy(value)
    return twin


def _own_copy(value: object) -> Any:
    if type(value) is list:
        return list(map(_own_copy, value))
    return _twin(value) if _is_noise(value) else copy.copy(value) if isinstance(value, _CONTAINERS) else value


def _apply_changes(now: object, before: object, member: object) -> None:
    for name, value in getattr(now, "__dict__", {}).items():
        earlier = vars(before).get(name)
        if _is_noise(value) and type(earlier) is type(value):
            _apply_changes(value, earlier, vars(member)[name])
        elif not _is_same(value, earlier):
            vars(member)[name] = _own_copy(value)


def _is_same(value: Any, earlier: Any) -> bool:
    if value is earlier or _is_noise(value):
        return True
    if isinstance(value, list | deque) and type(earlier) is type(value):
        return len(value) == len(earlier) and all(map(_is_same, value, earlier))
    if isinstance(value, dict) and isinstance(earlier, dict):
        return value.keys() == earlier.keys() and all(_is_same(value[key], earlier[key]) for key in value)
    return isinstance(value, np.ndarray) and np.array_equal(value, earlier)
