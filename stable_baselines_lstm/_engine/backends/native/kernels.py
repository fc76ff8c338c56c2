"""The loops of an elementwise step and of a reduction. `lanes` is how many floats a register holds."""

import math
from collections.abc import Sequence
from contextlib import suppress
from operator import methodcaller
from typing import Any

import numpy as np

from .access import Access, Position, in_vectors, widest_vector
from .arithmetic import ELEMENTWISE, REDUCTIONS
from .graph import replaced
from .steps import Assign, Reduce, Together
from .views import NeedsCopy, Term, View, parts_of, rearranged, views_in
from .writer import Value, type_of

# A formula or a sum is a chain of dependent operations, so it takes several registers at once to keep a core busy.
_REGISTERS = 4


def with_fewest_axes(step: Assign) -> Assign:
    """Neighbouring axes become one wherever all views allow it."""
    target, term = step
    for axis in reversed(range(len(target.shape) - 1)):
        shape = (*target.shape[:axis], math.prod(target.shape[axis : axis + 2]), *target.shape[axis + 2 :])
        with suppress(NeedsCopy):
            reshaped = methodcaller("reshaped", shape)
            target, term = reshaped(target), rearranged(term, reshaped)  # both, or neither
    return Assign(target, term)


def assign(access: Access, step: Assign, lanes: int) -> None:
    target, term = step
    if axes := _turned_axes(step, lanes):
        return _transpose(access, step, axes[0], axes[1], lanes)
    widths = _widths(target.shape, [target, term], lanes)

    def piece(at: Position, axis: int, width: int) -> None:
        access.write(target, at, axis, access.value(term, at, axis, width))

    _cover(access, target.shape, _cheapest_axis([target, term], widths, lanes), widths, piece)


def together(access: Access, step: Together, lanes: int) -> None:
    def piece(start: Any, width: int) -> None:
        for target, term in step.parts:
            access.write(target, [start], 0, access.value(term, [start], 0, width))

    access.in_pieces(in_vectors(step.parts[0].target.shape[0], lanes * _REGISTERS), piece)


def _turned_axes(step: Assign, lanes: int) -> list[int] | None:
    """Those along which a copy reads, and writes, elements that lie side by side; if they differ."""
    source = step.term
    target = step.target
    if not isinstance(source, View) or source.lookups or target.lookups or target.dtype != np.float32:
        return None
    fitting = [axis for axis, size in enumerate(target.shape) if size % lanes == 0]
    read, written = ([axis for axis in fitting if view.strides[axis] == 1][:1] for view in (source, target))
    return read + written if read and written and read != written else None


def _transpose(access: Access, step: Assign, read: int, written: int, lanes: int) -> None:
    """In square tiles. Interleaving the two halves of a tile's rows log₂(lanes) times turns it round."""
    sizes = [size // lanes if axis in (read, written) else size for axis, size in enumerate(step.target.shape)]
    halves = [[first + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for first in (0, lanes // 2)]

    def tile(at: Position) -> None:
        at = [index * lanes if axis in (read, written) else index for axis, index in enumerate(at)]
        rows = [access.value(step.term, replaced(at, written, at[written] + i), read, lanes) for i in range(lanes)]
        for _ in range(lanes.bit_length() - 1):
            rows = [x.shuffled(half, y) for x, y in zip(rows, rows[lanes // 2 :], strict=False) for half in halves]
        for i, row in enumerate(rows):
            access.write(step.target, replaced(at, read, at[read] + i), written, row)

    access.nest(sizes, tile)


def reduce(access: Access, step: Reduce, lanes: int) -> None:
    target, term, op, reduced = step
    combine = ELEMENTWISE[op]
    kept = len(target.shape)
    widths = [*_widths(target.shape, [term], lanes), *(math.gcd(size, lanes) for size in reduced)]
    axis = _cheapest_axis([term], widths, lanes)

    def total(at: Position, width: int) -> Value:
        pieces = [size // width if kept + index == axis else size for index, size in enumerate(reduced)]

        def add(inner: Position, so_far: Value) -> list[Value]:
            position = [one * width if index == axis >= kept else one for index, one in enumerate([*at, *inner])]
            return [combine(so_far, access.value(term, position, axis, width))]

        start = access.writer.literal(REDUCTIONS[op](target.dtype), type_of(target.dtype), width)
        return access.nest(pieces, add, start)[0]

    def across_lanes(at: Position) -> None:
        value = total(at, widths[axis])
        while half := value.lanes // 2:
            value = combine(value.shuffled(range(half)), value.shuffled(range(half, 2 * half)))
        access.write(target, at, 0, value)

    if widths and axis >= kept:
        access.nest(target.shape, across_lanes)
    else:
        _cover(
            access, target.shape, axis, widths, lambda at, _, width: access.write(target, at, axis, total(at, width))
        )


def _cover(access: Access, shape: Sequence[int], axis: int, widths: Sequence[int], piece: Any) -> None:
    """`piece(position, axis, width)` for vectors along `axis` that cover `shape`."""
    if not shape:
        piece((), 0, 1)
        return

    def line(at: Position) -> None:
        runs = in_vectors(shape[axis], widths[axis])
        access.in_pieces(runs, lambda start, width: piece([*at[:axis], start, *at[axis:]], axis, width))

    access.nest([*shape[:axis], *shape[axis + 1 :]], line)


def _widths(shape: Sequence[int], terms: list[Term], lanes: int) -> list[int]:
    """The length of a vector along each axis. A scattered one stays short, since each lane is code to compile."""
    views = views_in(*terms)
    return [
        widest_vector(size, lanes * _REGISTERS if all(view.stride_along(axis) in (0, 1) for view in views) else lanes)
        for axis, size in enumerate(shape)
    ]


def _cheapest_axis(terms: list[Term], widths: Sequence[int], lanes: int) -> int:
    """By instructions for each element: an operation takes one for a register, and a scattered view one a lane."""
    parts = parts_of(terms)

    def cost(axis: int) -> float:
        scattered = sum(isinstance(part, View) and part.stride_along(axis) not in (0, 1) for part in parts)
        return len(parts) / min(widths[axis], lanes) + scattered

    return min(reversed(range(len(widths))), key=cost, default=0)
