"""Matrix products, as in Goto and van de Geijn 2008: a tile of the result stays in registers while its sum runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .access import Access, Position, in_vectors
from .steps import Assign, Multiply, Step
from .views import View
from .writer import FLOAT, Value

Packer = Callable[[int, View], View]  # a contiguous copy of a view of that factor
_TALLEST_TILE = 12
_ROWS_WORTH_PACKING = 32
_BEYOND_THE_CACHE = 2**17  # elements
_BLOCK = 32  # rows of a right factor that is beyond it


def multiplications(
    target: View, factors: Sequence[View], is_reused: Sequence[bool], packed: Packer, lanes: int
) -> Iterator[Step]:
    """`is_reused` says which factors stay the same throughout a loop."""
    left, right = factors
    which = 1
    if len(target.shape) == 3:  # a stack of products, which take the place of the panels
        for run in in_vectors(target.shape[2], 2 * lanes):
            for start in run:
                into, panels = (view.part(2, start, run.step) for view in (target, right))
                yield Multiply(into, left, packed(which, panels) if panels.strides[2] > 1 else panels)
        return
    rows, columns = target.shape
    inner = left.shape[1]
    has_few_columns = columns < min(rows, 2 * lanes) and (left.strides[0] == 1 or is_reused[0])
    # Turning the left factor and the result round may move fewer numbers, one by one, than turning the right one.
    is_dear_to_turn = right.strides[1] > 1 and rows >= lanes and 2 * rows * (inner + columns) < inner * columns
    if has_few_columns or (is_dear_to_turn and not is_reused[1]):
        target, left, right = (view.transposed((1, 0)) for view in (target, right, left))
        rows, columns = columns, rows
        which = 0
    is_huge = inner * columns > _BEYOND_THE_CACHE and inner % _BLOCK == 0 and not is_reused[which]
    if in_blocks := is_huge and right.strides[1] == target.strides[1] == 1 and rows * columns < _BEYOND_THE_CACHE:
        yield Assign(target, np.float32(0))
    for run in in_vectors(columns, widest_tile(rows, lanes)):
        into, panels = (in_panels(view, run) for view in (target, right))
        if in_blocks:  # it is read once, in the order in which it lies
            shape = (inner // _BLOCK, len(run), rows)
            yield Multiply(
                into.broadcast((*shape, run.step), (1, 2, 3)),
                left.reshaped((rows, shape[0], _BLOCK)).broadcast((*shape, _BLOCK), (2, 0, 3)),
                panels.reshaped((len(run), shape[0], _BLOCK, run.step)).transposed((1, 0, 2, 3)),
                adds=True,
            )
            continue
        if panels.strides[2] > 1 or (columns > run.step and (is_reused[which] or rows >= _ROWS_WORTH_PACKING)):
            panels = packed(which, panels)
        yield Multiply(into, left.broadcast((len(run), *left.shape), (1, 2)), panels)


def widest_tile(rows: int, lanes: int) -> int:
    """Eight independent sums hide the latency of an addition. AVX-512 has room for wider tiles, which load less."""
    return lanes * (8 if rows < 2 else 4 if rows < 4 or lanes == 16 else 2)


def in_panels(view: View, run: range) -> View:
    """[..., columns] as [panels, ..., the run's step]."""
    last = len(view.shape) - 1
    columns = view.part(last, run.start, run.stop - run.start)
    return columns.reshaped((*view.shape[:last], len(run), run.step)).transposed((last, *range(last), last + 1))


def multiply(access: Access, step: Multiply, lanes: int) -> None:
    target, left, right, adds = step
    *outer, rows, width = target.shape

    def tile(at: Position, first: Any, height: int) -> None:
        tops = [first + row for row in range(height)]

        def add(k: Position, *sums: Value) -> list[Value]:
            across = access.value(right, (*at, *k, 0), len(right.shape) - 1, width)
            factors = (access.writer.joined([access.value(left, (*at, row, *k), 0, 1)] * width) for row in tops)
            return [factor.intrinsic("fmuladd", across, one) for factor, one in zip(factors, sums, strict=True)]

        sums = access.nest(left.shape[len(at) + 1 :], add, *[access.writer.literal(0, FLOAT, width)] * height)
        for row, one in zip(tops, sums, strict=True):
            (access.add if adds else access.write)(target, (*at, row, 0), len(at) + 1, one)

    # The sums, a row of the right factor and a number of the left must all fit in the registers.
    per_row = -(-width // lanes)
    tallest = max(1, min(_TALLEST_TILE, ((32 if lanes == 16 else 16) - per_row - 1) // per_row))
    short, tall = divmod(rows, -(-rows // tallest))
    runs = [range(0, tall * (short + 1), short + 1), range(tall * (short + 1), rows, short)]
    access.nest(outer, lambda at: access.in_pieces(runs, partial(tile, at)))
