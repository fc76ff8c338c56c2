"""Matrix products, as in Goto and van de Geijn 2008: a tile of the result stays in registers while its sum runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from .access import Access, in_vectors
from .steps import Multiply
from .views import View
from .writer import FLOAT, Value

# Six rows of two registers, the right factor's two and one for the left: 15 of the 16 that AVX2 has.
_TILE_ROWS = 6
_ROWS_WORTH_PACKING = 32


def multiplications(
    target: View, factors: Sequence[View], is_reused: Sequence[bool], packed: Callable[[int, View], View], lanes: int
) -> Iterator[Multiply]:
    """`is_reused` says which factors stay the same throughout a loop. `packed(factor, view)` is a contiguous copy."""
    (left, right), which = factors, 1
    if len(target.shape) == 3:  # a stack of products, which take the place of the panels
        for run in in_vectors(target.shape[2], 2 * lanes):
            for start in run:
                into, panels = (view.part(2, start, run.step) for view in (target, right))
                yield Multiply(into, left, packed(which, panels) if panels.strides[2] > 1 else panels)
        return
    rows, columns = target.shape
    if columns < min(rows, 2 * lanes) and (left.strides[0] == 1 or is_reused[0]):
        # Too few columns to fill the registers, so the transposed product is faster.
        target, left, right = (view.transposed((1, 0)) for view in (target, right, left))
        rows, columns, which = columns, rows, 0
    # Eight independent sums hide the latency of an addition.
    widest = lanes * (2 if rows >= 4 else 4 if rows >= 2 else 8)
    for run in in_vectors(columns, widest):
        into, panels = (_in_panels(view, run) for view in (target, right))
        if panels.strides[2] > 1 or (columns > run.step and (is_reused[which] or rows >= _ROWS_WORTH_PACKING)):
            panels = packed(which, panels)
        yield Multiply(into, left.broadcast((len(run), *left.shape), (1, 2)), panels)


def _in_panels(view: View, run: range) -> View:
    columns = view.part(1, run.start, run.stop - run.start)
    return columns.reshaped((view.shape[0], len(run), run.step)).transposed((1, 0, 2))


def multiply(access: Access, step: Multiply, _lanes: int) -> None:
    target, left, right = step
    panels, rows, width = target.shape

    def tile(panel: Any, first: Any, height: int) -> None:
        tops = [first + row for row in range(height)]

        def add(k: Any, *sums: Value) -> list[Value]:
            across = access.value(right, (panel, k, 0), 2, width)
            factors = (access.writer.joined([access.value(left, (panel, row, k), 0, 1)] * width) for row in tops)
            return [factor.intrinsic("fmuladd", across, one) for factor, one in zip(factors, sums, strict=True)]

        sums = access.writer.loop(range(left.shape[2]), add, *[access.writer.literal(0, FLOAT, width)] * height)
        for row, one in zip(tops, sums, strict=True):
            access.write(target, (panel, row, 0), 2, one)

    whole = rows - rows % _TILE_ROWS
    runs = [range(0, whole, _TILE_ROWS), range(whole, rows, rows - whole or 1)]
    access.nest([panels], lambda at: access.in_pieces(runs, partial(tile, at[0])))
