"""The replay buffer's storage: a circular array of slots, each with one observation and the step taken there.

A slot points to the one that came next. The last observation of an episode has a slot too, with no step. So each
observation is stored once, any number of environments share the storage, and a sequence can start at any slot.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..aliases import Tree
from ..network.transform import LARGE_READING
from ..rollout.segment import Segment
from .infos import pack_infos, unpack_infos
from .priorities import Priorities

_BYTES_IN_A_PIECE = 2**25
_LARGEST_HALF = np.finfo(np.float16).max
# Zeros mean nothing done, all legal, and no next slot. `onward` and `opened` are distances in slots: to the next one,
# and back to the episode's first.
_TYPES = {"rewards": np.float32, "states": np.float16, "onward": np.int32, "opened": np.int32}
BOOKKEEPING_BYTES = 16
INFOS = "infos"  # a column of objects, which only hindsight asks for
_LOST = np.iinfo(np.int32).min  # as `opened`, in a slot whose piece could not be read: it belongs to no episode
_OF_A_STEP = ("is_step", "valid", "actions", "rewards", "terminated", "onward")
_FAR_BACK = 2**30
_MOST_REDRAWS = 64
_RARE = 0.01  # of the slots


def as_half(states: np.ndarray) -> np.ndarray:
    """Within the range of the column "states"."""
    return states.clip(-_LARGEST_HALF, _LARGEST_HALF)


@dataclass
class _Journal:
    """What takes the storage back to an earlier moment."""

    attributes: Tree
    highest_priority: float
    slots: list[tuple[np.ndarray, dict[str, np.ndarray]]] = field(default_factory=list)
    priorities: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)


class ReplayStorage:
    """A slot's serial number never changes. Its index in the columns is that modulo `capacity`."""

    def __init__(self, capacity: int, types: Tree | None = None) -> None:
        self.capacity = capacity
        self._types = _TYPES | dict(types or {})
        self.clear()

    def clear(self) -> None:
        # Each of the others is made when it is first written to.
        self.columns: dict[str, np.ndarray] = {"is_step": np.zeros(self.capacity, bool)}
        self.oldest = self.count = 0
        self.steps = 0  # of the slots, those in which something was done
        self.collected = 0  # steps that were ever added, also those that are gone
        self.open = np.zeros(0, np.int64)  # for each environment, the slot of the observation that it waits at
        self.priorities: Priorities | None = None
        self.unsaved = 0  # no slot before this one has changed since the last checkpoint
        self.files: list[Any] = []  # the pieces which that checkpoint needs
        self.is_incomplete = False  # a checkpoint had more steps than could be read
        self.is_of_format_2 = False
        self._journal: _Journal | None = None
        self._episode_ends: dict[int, int] = {}  # by the serial number of an episode's first slot, that of its newest
        self._indexed = 0  # the slots before this one are in `_episode_ends`

    def __len__(self) -> int:
        return self.count - self.oldest

    def after(self, indices: np.ndarray) -> np.ndarray:
        """The next slots. One that has none is its own."""
        return (indices + self.columns["onward"][indices]) % self.capacity

    def consecutive_indices(self, first: np.ndarray, length: int) -> np.ndarray:
        """[length, B]: the slots `first` [B], and those that follow each in its environment."""
        indices = np.empty((length, len(first)), np.int64)
        indices[0] = first
        for t in range(1, length):
            indices[t] = self.after(indices[t - 1])
        return indices

    def indices(self) -> np.ndarray:
        return np.arange(self.oldest, self.count) % self.capacity

    def serials(self, indices: np.ndarray) -> np.ndarray:
        return self.oldest + (indices - self.oldest) % self.capacity

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Indices of steps, sampled uniformly. Any that is still no step after many tries counts for nothing."""
        indices = rng.integers(self.oldest, self.count, count) % self.capacity
        for _ in range(_MOST_REDRAWS):
            if not len(again := np.flatnonzero(~self.columns["is_step"][indices])):
                break
            indices[again] = rng.integers(self.oldest, self.count, len(again)) % self.capacity
        return indices

    def episode_ends(self, openings: np.ndarray) -> np.ndarray:
        """The serial number of the newest slot of each episode, from that of its first."""
        new = np.arange(max(self._indexed, self.oldest), self.count)
        self._episode_ends.update(
            zip((new - self.columns["opened"][new % self.capacity]).tolist(), new.tolist(), strict=True)
        )
        self._indexed = self.count
        if len(self._episode_ends) > 2 * self.capacity:
            self._episode_ends = {first: last for first, last in self._episode_ends.items() if last >= self.oldest}
        return np.array([self._episode_ends[first] for first in openings.tolist()], np.int64)

    def add(self, segment: Segment, **more: np.ndarray) -> np.ndarray:
        """Returns the indices [T, N] of the steps. `more` are further columns, [T, N, ...].

        It needs room for four times the segment's observations.
        """
        ends = segment.terminated | segment.truncated
        steps, environments = segment.valid.shape
        is_new = np.ones((steps + 1, environments), bool)
        waiting = opened = np.zeros(environments, np.int64)
        if len(self.open) == environments and self.open.min() >= max(self.oldest, self.count - self.capacity // 2):
            waiting = self.open
            indices = self.open % self.capacity
            is_new[0] = segment.starts[0] & ~self.columns["starts"][indices]
            opened = self.columns["opened"][indices]
        sizes = is_new.astype(np.int64)
        sizes[:-1] += ends
        firsts = self.count + np.cumsum(sizes).reshape(sizes.shape) - sizes
        serials = np.where(is_new, firsts, waiting)
        lasts = (firsts + is_new)[:-1]
        openings = np.maximum.accumulate(np.where(segment.starts, serials, serials[0] - opened * ~is_new[0]))
        played = {name: getattr(segment, name) for name in ("actions", "valid", "terminated")} | segment.observations
        played |= {"rewards": segment.rewards[..., 0], "starts": segment.starts[:-1], "is_step": ~segment.idle}
        played |= {"onward": np.where(ends, lasts, serials[1:]) - serials[:-1], "opened": (serials - openings)[:-1]}
        if segment.states is not None:
            played["states"] = as_half(segment.states)
        if segment.legal is not None:
            played["illegal"] = ~segment.legal
        if segment.is_reward_as_shown is not None and segment.is_reward_as_shown.any():
            played["reward_as_shown"] = segment.is_reward_as_shown
        if segment.infos is not None:
            played[INFOS] = segment.infos
            played["environment"] = np.broadcast_to(np.arange(environments, dtype=np.int32), ends.shape)
        self.write(serials[:-1], played | more)
        if ends.any():
            # After an episode's true end nothing has checked the observation, and nothing is learned from it.
            seen = {name: np.nan_to_num(x, posinf=0, neginf=0) for name, x in segment.last_observations().items()}
            if (legal := segment.last_legal()) is not None:
                seen["illegal"] = ~legal
            self.write(
                lasts[ends], seen | {"onward": (serials[1:] - lasts)[ends], "opened": (lasts - openings[:-1])[ends]}
            )
        following = segment.following | {"starts": segment.starts[-1], "opened": (serials - openings)[-1]}
        if segment.following_legal is not None:
            following["illegal"] = ~segment.following_legal
        self.write(serials[-1], following)
        self.open = serials[-1]
        self.collected += segment.valid.size
        return serials[:-1] % self.capacity

    def write(self, serials: np.ndarray, values: Tree) -> None:
        """Columns that are not given get zeros."""
        indices = serials % self.capacity
        for name, given in values.items():
            if name not in self.columns or name.startswith("observation"):
                self._make_room(name, np.asarray(given), serials.ndim)
        self._note(indices.ravel())
        self.steps -= int(np.count_nonzero(self.columns["is_step"][indices]))
        for name, column in self.columns.items():
            column[indices] = values.get(name, 0)
        self.steps += int(np.count_nonzero(self.columns["is_step"][indices]))
        self.count = max(self.count, int(serials.max()) + 1)
        self.unsaved = min(self.unsaved, int(serials.min()))
        self.oldest = max(self.oldest, self.count - self.capacity)
        if self.priorities is not None:
            self.set_priorities(indices.ravel(), self.priorities.highest * self.columns["is_step"][indices.ravel()])

    def set_priorities(self, indices: np.ndarray, values: np.ndarray) -> None:
        assert self.priorities is not None
        if self._journal is not None:
            self._journal.priorities.append((indices, self.priorities.at(indices)))
        self.priorities.set(indices, values)

    def _make_room(self, name: str, given: np.ndarray, leading_axes: int) -> None:
        """Observations are kept as float32, but for readings so large that it would lose their variation."""
        column = self.columns.get(name)
        dtype = np.dtype(self._types.get(name, given.dtype)) if column is None else column.dtype
        may_lose = dtype != given.dtype and dtype == np.float32 and name.startswith("observation")
        if may_lose and not np.can_cast(given.dtype, dtype) and np.abs(given).max(initial=0) >= LARGE_READING:
            dtype = given.dtype if column is None else np.dtype(np.float64)
        if column is None:
            self.columns[name] = np.zeros((self.capacity, *given.shape[leading_axes:]), dtype)
        elif column.dtype != dtype:
            self.columns[name] = column.astype(dtype)

    # Going back

    @contextmanager
    def undoing_failures(self) -> Iterator[None]:
        self.mark()
        try:
            yield
        except BaseException:
            self.undo()
            raise
        self.commit()

    def mark(self) -> None:
        """`undo` will come back to this moment."""
        names = ("oldest", "count", "steps", "collected", "open")
        highest = 1.0 if self.priorities is None else self.priorities.highest
        self._journal = _Journal({name: getattr(self, name) for name in names}, highest)

    def commit(self) -> None:
        self._journal = None

    def undo(self) -> None:
        journal = self._journal
        self._journal = None
        if journal is None:
            return
        for indices, columns in reversed(journal.slots):
            for name, column in self.columns.items():
                column[indices] = columns.get(name, 0)
        vars(self).update(journal.attributes)
        self.unsaved = min(self.unsaved, self.count)
        self._episode_ends = {}
        self._indexed = 0
        if self.priorities is not None:
            for indices, values in reversed(journal.priorities):
                self.priorities.set(indices, values)
            unused = np.concatenate([indices for indices, _ in journal.slots] or [np.zeros(0, int)])
            unused = unused[~self.columns["is_step"][unused]] if len(unused) else unused
            self.priorities.set(unused, np.zeros(len(unused)))
            self.priorities.highest = journal.highest_priority

    def _note(self, indices: np.ndarray) -> None:
        if self._journal is not None:
            self._journal.slots.append((indices, {name: x.take(indices, axis=0) for name, x in self.columns.items()}))

    # Losing steps

    def drop_absurd(self, limit: float) -> int:
        """Forget the few steps that hold a number of that size or more, or lead to one. Returns how many.

        Where such numbers are common they are the task's own, and stay.
        """
        indices = self.indices()
        before = self.steps
        for name, column in list(self.columns.items()):
            if column.dtype != np.float32 or not len(indices):
                continue
            rows = column.reshape(self.capacity, -1)
            absurd = indices[(np.maximum(rows.max(1), -rows.min(1)) >= limit)[indices]]
            if not 0 < len(absurd) <= max(_RARE * len(indices), 2):
                continue
            if name in _OF_A_STEP:
                self._forget_steps(absurd)
            else:
                self._lose(self.serials(absurd))
                self._disconnect_lost()
        return before - self.steps

    def _forget_steps(self, indices: np.ndarray) -> None:
        """Their observations stay, since they end the steps before."""
        kept = {name: column[indices] for name, column in self.columns.items() if name not in _OF_A_STEP}
        self.write(self.serials(indices), kept)

    def _lose(self, serials: np.ndarray) -> None:
        self.write(serials, {"opened": np.full(len(serials), _LOST, np.int32)})

    def _disconnect_lost(self) -> None:
        """A step whose next observation is lost is no step."""
        indices = self.indices()
        is_lost = self.columns["opened"] == _LOST
        cut = indices[is_lost[self.after(indices)] & ~is_lost[indices]]
        if len(cut):
            self._forget_steps(cut)
        if len(self.open) and is_lost[self.open % self.capacity].any():
            self.open = self.open[:0]
        self._episode_ends = {}
        self._indexed = 0

    def prioritize(self, is_wanted: bool) -> None:
        if not is_wanted:
            self.priorities = None
        elif self.priorities is None:
            self.priorities = Priorities(self.capacity)
            if len(self):
                self.priorities.renew(self.indices(), self.columns["is_step"][self.indices()])

    # Saving

    def spans(self, first: int = 0) -> list[tuple[int, int]]:
        """The slots from `first` on, in pieces that take little memory."""
        size = max(1, _BYTES_IN_A_PIECE // max(1, sum(column[:1].nbytes for column in self.columns.values())))
        return [(start, min(start + size, self.count)) for start in range(max(first, self.oldest), self.count, size)]

    def piece(self, first: int, end: int) -> Tree:
        indices = np.arange(first, end) % self.capacity
        columns = {name: column[indices] for name, column in self.columns.items()}
        infos = {INFOS: pack_infos(columns.pop(INFOS))} if INFOS in columns else {}
        return {"first": first, "columns": columns, **infos}

    def pieces(self) -> Iterator[Tree]:
        return (self.piece(*span) for span in self.spans())

    def take(self, piece: Tree) -> None:
        """Pieces come in order, and may overlap. The slots of a gap between two are lost."""
        columns = dict(piece["columns"]) | ({INFOS: unpack_infos(piece[INFOS])} if INFOS in piece else {})
        serials = piece["first"] + np.arange(len(columns["onward"]))
        self._lose_up_to(int(serials[0]))
        self.write(serials[-self.capacity :], {name: x[-self.capacity :] for name, x in columns.items()})
        self._episode_ends = {}
        self._indexed = 0

    def summary(self) -> Tree:
        """All but the pieces."""
        priorities = None if self.priorities is None else self.priorities.state_dict(self.indices())
        counters = {name: getattr(self, name) for name in ("oldest", "count", "collected", "open")}
        return {**counters, "priorities": priorities}

    def take_summary(self, summary: Tree) -> None:
        """After the pieces."""
        self.priorities = None
        self._lose_up_to(summary["count"])
        gone = np.arange(self.oldest, min(summary["oldest"], self.count)) % self.capacity
        self.columns["is_step"][gone] = False
        self.oldest = max(self.oldest, summary["oldest"])
        self.open = summary["open"]
        if len(self) and (self.columns["opened"][self.indices()] == _LOST).any():
            self._disconnect_lost()
        self.steps = int(np.count_nonzero(self.columns["is_step"]))
        self.is_of_format_2 = "collected" not in summary
        self.collected = self.steps if self.is_incomplete else summary.get("collected", self.steps + self.oldest)
        if summary["priorities"] is not None:
            self.priorities = Priorities(self.capacity)
            self.priorities.load_state_dict(summary["priorities"], self.indices())
            unused = self.indices()[~self.columns["is_step"][self.indices()]]
            self.priorities.set(unused, np.zeros(len(unused)))

    def absorb(self, other: "ReplayStorage") -> None:
        """Add another storage's newest slots, as many as there is room for."""
        first = max(other.oldest, other.count - (self.capacity - len(self)))
        shift = self.count - first
        before = self.steps
        for start, end in other.spans(first):
            indices = np.arange(start, end) % other.capacity
            columns = {name: column[indices] for name, column in other.columns.items()}
            # An episode whose beginning stays behind must not seem to open among our own slots.
            columns["opened"][columns["opened"] > np.arange(start, end) - first] += _FAR_BACK
            self.write(np.arange(start, end) + shift, columns)
        self.collected += self.steps - before

    def resized(self, capacity: int) -> "ReplayStorage":
        other = ReplayStorage(capacity, self._types)
        for first, end in self.spans():
            indices = np.arange(first, end) % self.capacity
            other.take({"first": first, "columns": {name: column[indices] for name, column in self.columns.items()}})
        other.take_summary(self.summary())
        return other

    def _lose_up_to(self, serial: int) -> None:
        if serial <= self.count:
            return
        if len(self):
            self._lose(np.arange(max(self.count, serial - self.capacity), serial))
        else:
            self.oldest = self.count = serial
