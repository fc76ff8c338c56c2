"""Convolutions and their gradients, as products with a view of the image's windows. No window is ever copied."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .access import in_vectors
from .graph import Shape
from .products import Packer, in_panels, widest_tile
from .steps import Assign, Multiply, Step
from .views import Buffer, View


class _Axis(NamedTuple):
    """A loop, and how far each of its steps moves in the three arrays."""

    size: int
    left: int
    right: int
    target: int


def windows(images: View, places: Shape, window: Shape, strides: Shape, dilations: Shape = (1, 1)) -> View:
    """[B, H, W, C] as [B, *places, *window, C]."""
    batch, *sides, channels = images.strides
    spacing = (batch, *np.multiply(sides, strides).tolist(), *np.multiply(sides, dilations).tolist(), channels)
    return View(images.buffer, (images.shape[0], *places, *window, images.shape[3]), spacing, images.offset)


def convolution(seen: View, kernel: View, packed: Packer, lanes: int) -> tuple[View, list[Step]]:
    """The result [B, H, W, F] for the windows `seen`, and its steps.

    A kernel's gradient is one too, whose channels are the batch. So all loops follow the order of the image in memory.
    """
    shape = (*seen.shape[:3], kernel.shape[3])
    order = [*sorted(range(3), key=lambda i: -seen.strides[i]), 3]
    in_order = View.whole(Buffer(int(np.prod(shape)), seen.dtype), tuple(shape[axis] for axis in order))
    target = in_order.transposed(np.argsort(order).tolist())
    kernel = kernel if kernel.strides[3] <= 1 else packed(1, kernel)
    *rows, row = _merged([_Axis(shape[i], seen.strides[i], 0, target.strides[i]) for i in range(3)])
    sums = _merged([_Axis(seen.shape[3 + i], seen.strides[3 + i], kernel.strides[i], 0) for i in range(3)])
    # A sum over whole images goes outermost, so that each is fetched once.
    blocks = [axis for axis in sums[:-1] if axis.left > max(one.left for one in (*rows, row))]
    steps: list[Step] = [Assign(in_order, np.float32(0))] if blocks else []
    for run in in_vectors(shape[3], widest_tile(row.size, lanes)):
        outer = [*blocks, _Axis(len(run), 0, run.step, run.step), *rows]
        column = _Axis(run.step, 0, 1, 1)
        inner = sums[len(blocks) :]
        steps.append(
            Multiply(
                _along(target, "target", [*outer, row, column], run.start),
                _along(seen, "left", [*outer, row, *inner], 0),
                _along(kernel, "right", [*outer, *inner, column], run.start),
                adds=bool(blocks),
            )
        )
    return target, steps


def transposed_convolution(
    target: View, images: View, kernel: View, strides: Shape, packed: Packer, lanes: int
) -> Iterator[Step]:
    """Each pixel of `images` [B, H, W, F], times `kernel` [h, w, C, F], is added to its window of `target`."""
    batch, height, width, filters = images.shape
    tall, wide, channels, _ = kernel.shape
    lines = windows(target, (height, width), (tall, wide), strides).reshaped((*images.shape[:3], tall, wide * channels))
    kernel = packed(1, kernel).reshaped((tall, wide * channels, filters)).transposed((0, 2, 1))
    yield Assign(target, np.float32(0))
    for run in in_vectors(wide * channels, widest_tile(width, lanes)):
        outer = (batch, len(run), tall, height)
        yield Multiply(
            in_panels(lines, run).transposed((1, 0, 4, 2, 3, 5)),
            images.broadcast((*outer, width, filters), (0, 3, 4, 5)),
            packed(1, in_panels(kernel, run)).broadcast((*outer, filters, run.step), (1, 2, 4, 5)),
            adds=True,
        )


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """In the left factor's order. Neighbours become one where all arrays allow it."""
    merged: list[_Axis] = []
    for axis in sorted((one for one in axes if one.size > 1), key=lambda one: -one.left):
        if merged and merged[-1][1:] == tuple(stride * axis.size for stride in axis[1:]):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return merged or [_Axis(1, 0, 0, 0)]


def _along(view: View, role: str, axes: Sequence[_Axis], start: int) -> View:
    shape, strides = zip(*((axis.size, getattr(axis, role)) for axis in axes), strict=True)
    return View(view.buffer, shape, strides, view.offset + start)
