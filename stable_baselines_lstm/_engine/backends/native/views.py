"""Arrays that need no work yet: strided views of memory, and elementwise formulas on such views."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .graph import Shape, replaced


@dataclass(frozen=True, eq=False)
class Buffer:
    """Scratch memory, unless it is one of the program's arguments and results, or a constant."""

    size: int
    dtype: np.dtype
    position: int | None = None
    content: bytes | None = None


class Lookup(NamedTuple):
    """Adds `stride` times an index that is read from memory. As in XLA, it is clamped, so no access leaves a buffer."""

    indices: "View"
    stride: int
    last: int


class NeedsCopy(Exception):
    """No strides give the view that shape."""


@dataclass(frozen=True)
class View:
    """Offsets and strides count elements. The indices of each lookup have the view's own shape."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    lookups: tuple[Lookup, ...] = ()

    @classmethod
    def whole(cls, buffer: Buffer, shape: Shape) -> "View":
        return cls(buffer, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def last(self) -> int:
        """The offset of the furthest element that it may reach."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + sum(lookup.last * lookup.stride for lookup in self.lookups)

    def may_overlap(self, other: "View") -> bool:
        """If both lay in one buffer."""
        return self.offset <= other.last and other.offset <= self.last

    def with_its_indices(self) -> list["View"]:
        return [self, *(view for lookup in self.lookups for view in lookup.indices.with_its_indices())]

    def stride_along(self, axis: int) -> int | None:
        """None where the elements are not evenly spaced."""
        return None if any(one.indices.stride_along(axis) != 0 for one in self.lookups) else self.strides[axis]

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return self._as(shape, strides, lambda indices: indices.transposed(order))

    def broadcast(self, shape: Shape, axes: Sequence[int]) -> "View":
        strides = {axis: stride for axis, size, stride in zip(axes, self.shape, self.strides, strict=True) if size > 1}
        spread = tuple(strides.get(axis, 0) for axis in range(len(shape)))
        return self._as(shape, spread, lambda indices: indices.broadcast(shape, axes))

    def sliced(self, starts: Sequence[int], shape: Shape) -> "View":
        moved = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return replace(self._as(shape, self.strides, lambda indices: indices.sliced(starts, shape)), offset=moved)

    def part(self, axis: int, start: int, size: int) -> "View":
        return self.sliced(replaced([0] * len(self.shape), axis, start), replaced(self.shape, axis, size))

    def taken(self, axis: int, indices: "View") -> "View":
        """As `np.take`."""
        rank = len(indices.shape)
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], *[0] * rank, *self.strides[axis + 1 :])
        view = self._as(shape, strides, lambda own: own.taken(axis, indices))
        if self.strides[axis] == 0:
            return view
        lookup = Lookup(indices.broadcast(shape, range(axis, axis + rank)), self.strides[axis], self.shape[axis] - 1)
        return replace(view, lookups=(*view.lookups, lookup))

    def reshaped(self, shape: Shape) -> "View":
        """Raises NeedsCopy."""
        old = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        strides: list[int] = []
        # The evenly spaced elements that are yet to be shared out among the new axes:
        run = 1
        step = 0
        for size in reversed(shape):
            while run % size:
                more, stride = old.pop()
                if run > 1 and stride != run * step:
                    raise NeedsCopy
                run, step = run * more, step if run > 1 else stride
            strides.insert(0, step if size > 1 else 0)
            run = run // size
            step = step * size
        return self._as(shape, tuple(strides), lambda indices: indices.reshaped(shape))

    def _as(self, shape: Shape, strides: Shape, change: Callable[["View"], "View"]) -> "View":
        lookups = tuple(lookup._replace(indices=change(lookup.indices)) for lookup in self.lookups)
        return View(self.buffer, shape, strides, self.offset, lookups)


@dataclass(frozen=True, eq=False)
class Formula:
    op: str
    dtype: np.dtype
    operands: tuple["Term", ...]


Term = View | Formula | np.generic


def fold(term: Term, of_leaf: Callable[[Any], Any], of_formula: Callable[[Formula, list[Any]], Any]) -> Any:
    """Work a term out from its leaves up. A part that occurs twice is visited once."""
    known: dict[int, Any] = {}

    def visit(part: Term) -> Any:
        if id(part) not in known:
            if isinstance(part, Formula):
                known[id(part)] = of_formula(part, [visit(operand) for operand in part.operands])
            else:
                known[id(part)] = of_leaf(part)
        return known[id(part)]

    return visit(term)


def rearranged(term: Term, change: Callable[[View], View]) -> Term:
    """Elementwise operations commute with any rearrangement, so it is done to the views at the leaves."""
    return fold(
        term,
        lambda leaf: change(leaf) if isinstance(leaf, View) else leaf,
        lambda formula, operands: Formula(formula.op, formula.dtype, tuple(operands)),
    )


def parts_of(terms: Iterable[Term]) -> list[Term]:
    parts: list[Term] = []
    for term in terms:
        fold(term, parts.append, lambda formula, _: parts.append(formula))
    return parts


def views_in(*terms: Term) -> list[View]:
    views = (view for part in parts_of(terms) if isinstance(part, View) for view in part.with_its_indices())
    return list(dict.fromkeys(views))
