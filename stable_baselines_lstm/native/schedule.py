"""From a graph to steps: which arrays are ever stored, and where. All others are fused into what reads them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from .arithmetic import ELEMENTWISE
from .graph import Graph, Loop, Node, Shape, Unsupported
from .products import multiplications
from .steps import Assign, Reduce, Repeat, Step
from .views import Buffer, Formula, NeedsCopy, Term, View, rearranged

_REARRANGEMENTS = ("reshape", "transpose", "broadcast", "slice", "gather")
_MANY_TIMES = "many times"  # stands for a reader that reads each element more than once


def schedule(graph: Graph, results: list[Node], lanes: int) -> list[Step]:
    """The program's buffers are the graph's arguments, then the results. Raises Unsupported."""
    nodes, first = graph.needed_for(results), len(graph.arguments)
    if any(node.size == 0 for node in nodes):
        raise Unsupported("an empty array")
    targets = [_fresh(node.shape, node.dtype, position=first + index) for index, node in enumerate(results)]
    scheduler = _Scheduler(_readers(nodes, results), _homes(nodes, dict(zip(results, targets, strict=True))), lanes)
    for node in nodes:
        scheduler.add(node)
    for node, target in zip(results, targets, strict=True):
        scheduler.copy(node, target, scope=None)
    return scheduler.steps[None]


def _fresh(shape: Shape, dtype: np.dtype, **origin: Any) -> View:
    return View.whole(Buffer(math.prod(shape), dtype, **origin), shape)


def _readers(nodes: list[Node], results: list[Node]) -> dict[Node, set[Any]]:
    """The kernels that read each node, also through nodes that are fused into them."""
    readers: dict[Node, set[Any]] = defaultdict(set)
    for index, node in enumerate(results):
        readers[node].add(index)
    for node in reversed(nodes):
        for position, operand in enumerate(node.operands):
            if _reads_many_times(node, position):
                readers[operand].add(_MANY_TIMES)
            elif node.op in _REARRANGEMENTS or _is_fused(node, readers[node]):
                readers[operand] |= readers[node]
            else:
                readers[operand].add(node if node.op in ELEMENTWISE else (node, position))
    return readers


def _reads_many_times(node: Node, position: int) -> bool:
    operand = node.operands[position]
    if node.op == "gather":
        return position == 1
    is_spread = node.op == "broadcast" and 1 < operand.size < node.size
    return is_spread or node.op == "dot" or (node.scope is not None and operand.scope is None)


def _is_fused(node: Node, readers: set[Any]) -> bool:
    return node.op in ELEMENTWISE and len(readers) == 1 and _MANY_TIMES not in readers


def _homes(nodes: list[Node], homes: dict[Node, View]) -> dict[Node, View]:
    """Where a node should be stored, if it is, so that it need not be copied into a result or a concatenation."""
    for node in reversed(nodes):
        if node.op == "concatenate":
            for part, place in _places(node, homes.setdefault(node, _fresh(node.shape, node.dtype))):
                if part.scope is node.scope:
                    homes.setdefault(part, place)
        elif node.op == "reshape" and node in homes:
            with suppress(NeedsCopy):
                homes.setdefault(node.operands[0], homes[node].reshaped(node.operands[0].shape))
    return homes


def _places(concatenation: Node, target: View) -> Iterator[tuple[Node, View]]:
    axis, start = concatenation.detail, 0
    for part in concatenation.operands:
        yield part, target.part(axis, start, part.shape[axis])
        start += part.shape[axis]


class _Scheduler:
    def __init__(self, readers: dict[Node, set[Any]], homes: dict[Node, View], lanes: int) -> None:
        self._readers, self._homes, self._lanes = readers, homes, lanes
        self._terms: dict[Node, Any] = {}
        self._copies: dict[tuple[object, View], View] = {}
        self.steps: dict[object, list[Step]] = defaultdict(list)  # by scope

    def add(self, node: Node) -> None:
        if node.op in ELEMENTWISE:
            self._terms[node] = Formula(node.op, node.dtype, tuple(self._terms[one] for one in node.operands))
            if not _is_fused(node, self._readers[node]):
                self._stored(node)
        elif node.op in _REARRANGEMENTS:
            self._terms[node] = self._rearranged(node)
        else:
            self._terms[node] = getattr(self, f"_{node.op}")(node)

    def copy(self, node: Node, target: View, scope: object) -> None:
        term = self._terms[node]
        if not isinstance(term, View) or term.buffer is not target.buffer or _spacing(term) != _spacing(target):
            self.steps[scope].append(Assign(target, term))

    def _stored(self, node: Node) -> View:
        """The node as a view with strides alone."""
        if not isinstance(self._terms[node], View) or self._terms[node].lookups:
            self._move(node, self._home(node))
        return self._terms[node]

    def _move(self, node: Node, target: View) -> None:
        self.copy(node, target, node.scope)
        self._terms[node] = target

    def _home(self, node: Node) -> View:
        return self._homes.get(node) or _fresh(node.shape, node.dtype)

    def _rearranged(self, node: Node) -> Term:
        source, shape, detail = node.operands[0], node.shape, node.detail
        indices: Any = self._stored(node.operands[1]) if node.op == "gather" else None
        change = {
            "reshape": lambda view: view.reshaped(shape),
            "transpose": lambda view: view.transposed(detail),
            "broadcast": lambda view: view.broadcast(shape, detail),
            "slice": lambda view: view.sliced(detail, shape),
            "gather": lambda view: view.taken(detail, indices),
        }[node.op]
        try:
            return rearranged(self._terms[source], change)
        except NeedsCopy:
            self._move(source, _fresh(source.shape, source.dtype))
            return change(self._terms[source])

    def _unknown(self, node: Node) -> NoReturn:
        raise Unsupported(f"the operation {node.detail}")

    def _argument(self, node: Node) -> View:
        return _fresh(node.shape, node.dtype, position=node.detail)

    def _constant(self, node: Node) -> Term:
        if node.size == 1:
            return node.value.ravel()[0]
        return _fresh(node.shape, node.dtype, content=node.detail)

    def _concatenate(self, node: Node) -> View:
        for part, place in _places(node, self._homes[node]):
            self.copy(part, place, node.scope)
        return self._homes[node]

    def _reduce(self, node: Node) -> View:
        (source,), (op, axes), target = node.operands, node.detail, self._home(node)
        order = sorted(range(len(source.shape)), key=axes.__contains__)
        term = rearranged(self._terms[source], lambda view: view.transposed(order))
        self.steps[node.scope].append(Reduce(target, term, op, tuple(source.shape[axis] for axis in sorted(axes))))
        return target

    def _dot(self, node: Node) -> View:
        target, factors = self._home(node), [self._stored(one) for one in node.operands]
        is_reused = [one.scope is not node.scope for one in node.operands]

        def packed(which: int, view: View) -> View:
            key = scope, _ = node.operands[which].scope, view  # after a loop, the same view holds another value
            if key not in self._copies:
                self._copies[key] = _fresh(view.shape, view.dtype)
                self.steps[scope].append(Assign(self._copies[key], view))
            return self._copies[key]

        products = list(multiplications(target, factors, is_reused, packed, self._lanes))
        self.steps[node.scope] += products
        return target

    def _carried(self, node: Node) -> View:
        return _fresh(node.shape, node.dtype)

    def _update(self, node: Node) -> View:
        stack, entry, index = node.operands
        if stack.op != "carried" or self._readers[stack] != {(node, 0)}:
            raise Unsupported("an update that cannot be made in place")
        self.copy(entry, self._terms[stack].taken(0, self._stored(index).reshaped((1,))), node.scope)
        return self._terms[stack]

    def _loop(self, node: Node) -> list[View]:
        loop: Loop = node.detail
        places = [self._terms[one] for one in loop.carried]
        for first, place in zip(loop.initial, places, strict=True):
            self.copy(first, place, scope=None)
        # All of the next state is worked out before any of the present one is overwritten.
        for last, place in zip(loop.updated, places, strict=True):
            if self._stored(last) != place and any(self._terms[last].buffer is other.buffer for other in places):
                self._move(last, _fresh(last.shape, last.dtype))
        for last, place in zip(loop.updated, places, strict=True):
            self.copy(last, place, loop.scope)
        self.steps[None].append(Repeat(loop.iterations, self.steps[loop.scope]))
        return places

    def _result(self, node: Node) -> View:
        return self._terms[node.operands[0]][node.detail]


def _spacing(view: View) -> Any:
    return (
        view.offset,
        view.lookups,
        [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1],
    )
