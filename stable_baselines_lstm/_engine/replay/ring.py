"""A ring of slots, each with one observation and what was done there. A slot points to the one that came next.

The last observation of an episode has a slot too, in which nothing was done. So each observation is stored once, any
number of environments share the ring, and a sequence is found by following the pointers from any slot.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..rollout.segment import Segment
from .priorities import Priorities

_BYTES_IN_A_PIECE = 2**25
_LARGEST_HALF = np.finfo(np.float16).max
# Zeros mean nothing done, all legal, and no next slot. `onward` and `opened` are distances in slots: to the next one,
# and back to the episode's first.
_TYPES = {"rewards": np.float32, "states": np.float16, "onward": np.int32, "opened": np.int32}
BOOKKEEPING_BYTES = 16


class Ring:
    """A slot's serial number never changes. Its place in the columns is that modulo `capacity`."""

    def __init__(self, capacity: int, types: Mapping[str, Any] | None = None) -> None:
        self.capacity, self._types = capacity, _TYPES | dict(types or {})
        self.clear()

    def clear(self) -> None:
        self.columns: dict[str, np.ndarray] = {}  # each is made when it is first written to
        self.oldest = self.count = 0
        self.open = np.zeros(0, np.int64)  # for each environment, the slot of the observation that it waits at
        self.priorities: Priorities | None = None
        self.unsaved = 0  # no slot before this one has changed since the last checkpoint
        self.files: list[Any] = []  # the pieces which that checkpoint needs

    def __len__(self) -> int:
        return self.count - self.oldest

    def after(self, places: np.ndarray) -> np.ndarray:
        """The next slots. One that has none is its own."""
        return (places + self.columns["onward"][places]) % self.capacity

    def places(self) -> np.ndarray:
        return np.arange(self.oldest, self.count) % self.capacity

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Places, evenly. The few that are still no step after some tries count for nothing."""
        places = rng.integers(self.oldest, self.count, count) % self.capacity
        for _ in range(3):
            again = np.flatnonzero(~self.columns["is_step"][places])
            places[again] = rng.integers(self.oldest, self.count, len(again)) % self.capacity
        return places

    def add(self, segment: Segment) -> None:
        """It needs room for four times the segment's observations."""
        ends, (steps, environments) = segment.terminated | segment.truncated, segment.valid.shape
        is_new = np.ones((steps + 1, environments), bool)
        waiting = opened = np.zeros(environments, np.int64)
        if len(self.open) == environments and self.open.min() >= max(self.oldest, self.count - self.capacity // 2):
            waiting, places = self.open, self.open % self.capacity
            is_new[0], opened = segment.starts[0] & ~self.columns["starts"][places], self.columns["opened"][places]
        sizes = is_new.astype(np.int64)
        sizes[:-1] += ends
        firsts = self.count + np.cumsum(sizes).reshape(sizes.shape) - sizes
        serials, lasts = np.where(is_new, firsts, waiting), (firsts + is_new)[:-1]
        openings = np.maximum.accumulate(np.where(segment.starts, serials, serials[0] - opened * ~is_new[0]))
        played = {name: getattr(segment, name) for name in ("actions", "valid", "terminated")} | segment.observations
        played |= {"rewards": segment.rewards[..., 0], "starts": segment.starts[:-1], "is_step": ~segment.idle}
        played |= {"onward": np.where(ends, lasts, serials[1:]) - serials[:-1], "opened": (serials - openings)[:-1]}
        if segment.states is not None:
            played["states"] = segment.states.clip(-_LARGEST_HALF, _LARGEST_HALF)
        if segment.legal is not None:
            played["illegal"] = ~segment.legal
        self.write(serials[:-1], played)
        if ends.any():
            # After an episode's true end nothing has checked the observation, and nothing is learned from it.
            seen = {name: np.nan_to_num(x, posinf=0, neginf=0) for name, x in segment.last_observations().items()}
            self.write(
                lasts[ends], seen | {"onward": (serials[1:] - lasts)[ends], "opened": (lasts - openings[:-1])[ends]}
            )
        self.write(serials[-1], segment.following | {"starts": segment.starts[-1], "opened": (serials - openings)[-1]})
        self.open = serials[-1]

    def cut(self) -> None:
        """The next steps do not follow from the last."""
        self.open = self.open[:0]

    def write(self, serials: np.ndarray, values: Mapping[str, Any]) -> None:
        """Columns that are not given get zeros."""
        places = serials % self.capacity
        for name in values.keys() - self.columns.keys():
            given = np.asarray(values[name])
            self.columns[name] = np.zeros(
                (self.capacity, *given.shape[serials.ndim :]), self._types.get(name, given.dtype)
            )
        for name, column in self.columns.items():
            column[places] = values.get(name, 0)
        self.count, self.unsaved = max(self.count, int(serials.max()) + 1), min(self.unsaved, int(serials.min()))
        self.oldest = max(self.oldest, self.count - self.capacity)
        if self.priorities is not None:
            self.priorities.renew(places.ravel(), self.columns["is_step"][places.ravel()])

    def prioritize(self, is_wanted: bool) -> None:
        if not is_wanted:
            self.priorities = None
        elif self.priorities is None:
            self.priorities = Priorities(self.capacity)
            if len(self):
                self.priorities.renew(self.places(), self.columns["is_step"][self.places()])

    # Saving

    def spans(self, first: int = 0) -> list[tuple[int, int]]:
        """The slots from `first` on, in pieces that take little memory."""
        size = max(1, _BYTES_IN_A_PIECE // max(1, sum(column[0].nbytes for column in self.columns.values())))
        return [(start, min(start + size, self.count)) for start in range(max(first, self.oldest), self.count, size)]

    def piece(self, first: int, end: int) -> dict[str, Any]:
        places = np.arange(first, end) % self.capacity
        return {"first": first, "columns": {name: column[places] for name, column in self.columns.items()}}

    def pieces(self) -> Iterator[dict[str, Any]]:
        return (self.piece(*span) for span in self.spans())

    def take(self, piece: Mapping[str, Any]) -> None:
        """Pieces come in order, and may overlap. What lies before a gap is dropped."""
        serials = piece["first"] + np.arange(len(piece["columns"]["onward"]))
        if serials[0] > self.count:
            self.oldest = int(serials[0])
        self.write(serials[-self.capacity :], {name: x[-self.capacity :] for name, x in piece["columns"].items()})

    def summary(self) -> dict[str, Any]:
        """All but the pieces."""
        priorities = None if self.priorities is None else self.priorities.state_dict(self.places())
        return {"oldest": self.oldest, "count": self.count, "open": self.open, "priorities": priorities}

    def take_summary(self, summary: Mapping[str, Any]) -> None:
        """After the pieces."""
        if self.count != summary["count"]:  # the newest are missing, and the others point to them
            self.oldest = self.count = summary["count"]
        self.oldest, self.open, self.priorities = max(self.oldest, summary["oldest"]), summary["open"], None
        if summary["priorities"] is not None:
            self.priorities = Priorities(self.capacity)
            self.priorities.load_state_dict(summary["priorities"], self.places())

    def resized(self, capacity: int) -> "Ring":
        other = Ring(capacity, self._types)
        for piece in self.pieces():
            other.take(piece)
        other.take_summary(self.summary())
        return other
