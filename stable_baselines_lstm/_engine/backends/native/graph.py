"""A computation on arrays of fixed shapes, as a graph. Its operations, and their names, are a subset of XLA's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]


def replaced(values: Sequence[object], axis: int, value: object) -> tuple[Any, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


class Unsupported(Exception):
    """The computation needs something that this compiler lacks."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An array. An elementwise `op` has no `detail`; that of the others is:

    - argument: its position. constant: its bytes. unknown: XLA's name for it, and its axes.
    - slice: each axis's start. transpose: the axes' order. broadcast: where each axis goes.
    - concatenate, gather: the axis. reduce: the operation and the axes.
    - convolution: the strides and the kernel's dilations. transposed_convolution: the strides. Neither pads.
    - loop: a `Loop`. carried, which is a part of its state: a number of its own. result: a position in that state.
    - reshape, dot, undefined, and update, which overwrites one entry along the first axis: None.
    """

    op: str
    shape: Shape
    dtype: np.dtype
    operands: tuple["Node", ...]
    detail: Any
    scope: object  # the loop on whose state it depends, or None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> np.ndarray:
        """Of a constant."""
        return np.frombuffer(self.detail, self.dtype).reshape(self.shape)


class Loop(NamedTuple):
    scope: object
    iterations: int
    carried: tuple[Node, ...]
    initial: tuple[Node, ...]
    updated: tuple[Node, ...]


class Graph:
    """Makes each distinct node once, so that nothing is computed twice."""

    def __init__(self) -> None:
        self.arguments: list[Node] = []
        self._nodes: dict[object, Node] = {}  # each after its operands

    def node(
        self, op: str, shape: Iterable[int], dtype: DTypeLike, operands: Sequence[Node], detail: object = None
    ) -> Node:
        scopes = {operand.scope for operand in operands} - {None}
        return self._made(op, tuple(shape), np.dtype(dtype), tuple(operands), detail, scopes.pop() if scopes else None)

    def argument(self, shape: Iterable[int], dtype: DTypeLike) -> Node:
        self.arguments.append(self.node("argument", shape, dtype, (), len(self.arguments)))
        return self.arguments[-1]

    def constant(self, array: np.ndarray) -> Node:
        return self.node("constant", array.shape, array.dtype, (), array.tobytes())

    def apply(self, op: str, *operands: Node) -> Node:
        """An elementwise operation that keeps the type. Scalars are broadcast."""
        shape = max(operand.shape for operand in operands)
        return self.node(op, shape, operands[0].dtype, [self.broadcast(one, shape) for one in operands])

    def broadcast(self, x: Node, shape: Shape, axes: Sequence[int] = ()) -> Node:
        return x if x.shape == shape else self.node("broadcast", shape, x.dtype, [x], tuple(axes))

    def reshape(self, x: Node, shape: Shape) -> Node:
        if x.op == "constant":
            return self.constant(x.value.reshape(shape))
        if x.op == "broadcast" and not x.operands[0].shape:
            return self.broadcast(x.operands[0], shape)
        x = x.operands[0] if x.op == "reshape" else x
        return x if x.shape == shape else self.node("reshape", shape, x.dtype, [x])

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        if list(order) == sorted(order):
            return x
        return self.node("transpose", [x.shape[axis] for axis in order], x.dtype, [x], tuple(order))

    def slice(self, x: Node, starts: Sequence[int], shape: Shape) -> Node:
        if x.op == "constant":
            return self.constant(x.value[tuple(map(slice, starts, np.add(starts, shape)))])
        if x.op == "broadcast" and not x.operands[0].shape:
            return self.broadcast(x.operands[0], shape)
        return x if x.shape == shape else self.node("slice", shape, x.dtype, [x], tuple(starts))

    def concatenate(self, parts: Sequence[Node], axis: int, shape: Shape) -> Node:
        parts = [part for part in parts if part.shape[axis]] or parts
        return parts[0] if len(parts) == 1 else self.node("concatenate", shape, parts[0].dtype, parts, axis)

    def overlay(self, x: Node, patch: Node, starts: Sequence[int], axis: int = 0) -> Node:
        """`x` with `patch` in the place that begins at `starts`."""
        if x.shape == patch.shape:
            return patch
        cuts = pairwise([0, starts[axis], starts[axis] + patch.shape[axis], x.shape[axis]])
        before, middle, after = (
            self.slice(x, replaced([0] * len(starts), axis, start), replaced(x.shape, axis, stop - start))
            for start, stop in cuts
        )
        return self.concatenate([before, self.overlay(middle, patch, starts, axis + 1), after], axis, x.shape)

    def carried(self, like: Node, scope: object) -> Node:
        return self._made("carried", like.shape, like.dtype, (), len(self._nodes), scope)

    def loop(self, loop: Loop) -> list[Node]:
        """What is carried when the loop ends."""
        whole = self._made("loop", (), np.dtype(bool), (*loop.initial, *loop.updated), loop, None)
        return [self.node("result", one.shape, one.dtype, [whole], index) for index, one in enumerate(loop.carried)]

    def needed_for(self, results: Iterable[Node]) -> list[Node]:
        """Each after its operands. A loop carries only what something needs."""
        loops = [node for node in self._nodes.values() if node.op == "loop"]
        feeds = {one: (loop, *more) for loop in loops for one, *more in zip(*loop.detail[2:], strict=True)}
        needed = set()
        waiting = list(results)
        while waiting:
            if (node := waiting.pop()) not in needed:
                needed.add(node)
                if node.op == "result":
                    waiting.append(node.operands[0].detail.carried[node.detail])
                elif node.op != "loop":
                    waiting += feeds.get(node, node.operands)
        return [node for node in self._nodes.values() if node in needed]

    def _made(self, *fields: Any) -> Node:
        if fields not in self._nodes:
            self._nodes[fields] = Node(*fields)
        return self._nodes[fields]
