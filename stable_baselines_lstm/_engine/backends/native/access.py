"""A kernel's reads and writes: from a position in a view to an address, and from there to a vector."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from .arithmetic import ELEMENTWISE, convert, maximum, minimum
from .graph import replaced
from .views import Formula, Term, View, fold
from .writer import INDEX, Value, Writer, type_of

Position = Sequence[Value | int]


def in_vectors(size: int, widest: int) -> Iterator[range]:
    """Runs that cover `size`, in steps that are powers of two: LLVM takes a vector of any other length apart."""
    start = 0
    while start < size:
        width = widest_vector(size - start, widest)
        yield range(start, start := size - (size - start) % width, width)


def widest_vector(size: int, widest: int) -> int:
    return min(widest, 1 << size.bit_length() - 1)


class Access:
    """The kernel is passed a pointer to the first element of each of `views`."""

    def __init__(self, views: list[View]) -> None:
        self.writer = Writer(len(views))
        self._pointers = dict(zip(views, self.writer.pointers, strict=True))

    def value(self, term: Term, at: Position, axis: int, lanes: int) -> Value:
        """`lanes` elements from `at` on, along `axis`."""

        def of_leaf(leaf: Any) -> Value:
            if isinstance(leaf, View):
                return self._read(leaf, at, axis, lanes)
            return self.writer.literal(leaf, type_of(leaf.dtype), lanes)

        def of_formula(formula: Formula, operands: list[object]) -> Value:
            if formula.op.endswith("convert"):
                return ELEMENTWISE[formula.op](*operands, type_of(formula.dtype))
            return ELEMENTWISE[formula.op](*operands)

        return fold(term, of_leaf, of_formula)

    def write(self, view: View, at: Position, axis: int, value: Value) -> None:
        if value.lanes == 1 or view.stride_along(axis) == 1:
            self.writer.store(self._address(view, at), value)
            return
        for lane, address in enumerate(self._addresses(view, at, axis, value.lanes)):
            self.writer.store(address, value.lane(lane))

    def add(self, view: View, at: Position, _axis: int, value: Value) -> None:
        """To elements that lie side by side."""
        address = self._address(view, at)
        self.writer.store(address, self.writer.reload(address, value.element, value.lanes) + value)

    def nest(self, sizes: Sequence[int], body: Callable[..., object], *state: Value, at: Position = ()) -> Any:
        """`state = body(position, *state)` at each position in an array of the shape `sizes`."""
        if not sizes:
            return body(at, *state)
        return self.writer.loop(
            range(sizes[0]), lambda index, *now: self.nest(sizes[1:], body, *now, at=[*at, index]), *state
        )

    def in_pieces(self, runs: Iterable[range], body: Callable[[object, int], None]) -> None:
        """`body(start, length)` for each step of each run."""
        for run in runs:
            self.writer.loop(run, partial(lambda length, start: body(start, length), run.step))

    def _read(self, view: View, at: Position, axis: int, lanes: int) -> Value:
        element = type_of(view.dtype)
        if lanes == 1 or view.stride_along(axis) == 1:
            return self.writer.load(self._address(view, at), element, lanes)
        return self.writer.joined([self.writer.load(one, element) for one in self._addresses(view, at, axis, lanes)])

    def _addresses(self, view: View, at: Position, axis: int, lanes: int) -> list[Value]:
        if (stride := view.stride_along(axis)) is not None:
            first = self._address(view, at)
            return [self.writer.moved(first, type_of(view.dtype), lane * stride) for lane in range(lanes)]
        return [self._address(view, replaced(at, axis, at[axis] + lane)) for lane in range(lanes)]

    def _address(self, view: View, at: Position) -> Value:
        moves = [index * stride for index, stride in zip(at, view.strides, strict=True) if stride]
        for indices, stride, last in view.lookups:
            index = self._read(indices, at, 0, 1)
            moves.append(minimum(maximum(index if index.element == INDEX else convert(index, INDEX), 0), last) * stride)
        address = self._pointers[view]
        # Those that vary least come first, so that the partial sums stay outside the inner loops.
        for move in sorted(moves, key=lambda one: getattr(one, "depth", 0)):
            address = self.writer.moved(address, type_of(view.dtype), move)
        return address
