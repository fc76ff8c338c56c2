"""From a graph to steps: which arrays are ever stored, and where. All others are fused into what reads them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np

from . import convolutions
from .arithmetic import ELEMENTWISE
from .graph import Graph, Loop, Node, Shape, Unsupported
from .products import multiplications
from .steps import Assign, Reduce, Repeat, Step, in_fewer_passes, terms_of
from .views import Buffer, Formula, NeedsCopy, Term, View, rearranged, views_in

_REARRANGEMENTS = ("reshape", "transpose", "broadcast", "slice", "gather")
_PRODUCTS = ("dot", "convolution", "transposed_convolution")
_MANY_TIMES = "many times"  # stands for a reader that reads each element more than once


def schedule(graph: Graph, results: list[Node], lanes: int, in_place: Mapping[int, int]) -> list[Step]:
    """The program's buffers are the graph's arguments, then the results. Raises Unsupported.

    `in_place` gives, for some results, the argument whose memory they will share.
    """
    nodes = _numbers_first(graph.needed_for(results))
    first = len(graph.arguments)
    if any(node.size == 0 for node in nodes):
        raise Unsupported("an empty array")
    targets = [_fresh(node.shape, node.dtype, position=first + index) for index, node in enumerate(results)]
    late: set[int] = set()  # results that wait in scratch memory, since they would overwrite what is still needed
    while True:
        early = [index for index in range(len(results)) if index not in late]
        homes = _homes(nodes, {results[index]: targets[index] for index in early})
        scheduler = _Scheduler(_readers(nodes, results), homes, lanes)
        for node in nodes:
            scheduler.add(node)
        for index in sorted(late):
            scheduler.move(results[index], _fresh(results[index].shape, results[index].dtype))
        for index in [*early, *sorted(late)]:
            scheduler.copy(results[index], targets[index], scope=None)
        steps = scheduler.steps[None]
        clashing = {index for index in in_place if _clashes(steps, first + index, in_place[index])} - late
        if not clashing:
            return in_fewer_passes(steps)
        late |= clashing


def _numbers_first(nodes: list[Node]) -> list[Node]:
    """Single numbers that follow from the arguments alone would otherwise come between passes that could be one."""
    early: set[Node] = set()
    for node in nodes:
        is_number = node.size == 1 and node.scope is None and node.op != "loop"
        if node.op == "argument" or (is_number and early.issuperset(node.operands)):
            early.add(node)
    return sorted(nodes, key=lambda node: node not in early)


def _clashes(steps: list[Step], result: int, argument: int) -> bool:
    """Whether the argument is read after the result has been written, other than element for element."""
    written_before: list[View] = []
    for step in steps:
        views = views_in(*terms_of(step))
        read, written = ([view for view in views if view.buffer.position == place] for place in (argument, result))
        for view in read:
            in_step = isinstance(step, Assign) and _spacing(view) == _spacing(step.target)
            if any(view.may_overlap(other) for other in written_before + ([] if in_step else written)):
                return True
        written_before += written
    return False


def _fresh(shape: Shape, dtype: np.dtype, **origin: Any) -> View:
    return View.whole(Buffer(math.prod(shape), dtype, **origin), shape)


def _readers(nodes: list[Node], results: list[Node]) -> dict[Node, set[Any]]:
    """The kernels that read each node, also through nodes that are fused into them."""
    readers: dict[Node, set[Any]] = defaultdict(set)
    needed = set(nodes)
    for index, node in enumerate(results):
        readers[node].add(index)
    for node in reversed(nodes):
        for position, operand in enumerate(node.operands):
            if node.op == "loop" and node.detail.carried[position % len(node.detail.carried)] not in needed:
                continue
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
    return is_spread or node.op in _PRODUCTS or (node.scope is not None and operand.scope is None)


def _is_fused(node: Node, readers: set[object]) -> bool:
    return node.op in ELEMENTWISE and (len(readers) == 1 or _is_scaling(node)) and _MANY_TIMES not in readers


def _is_scaling(node: Node) -> bool:
    """An argument times a number, which is cheaper to work out again than to store."""
    return node.op == "multiply" and [one.op for one in node.operands] == ["argument", "broadcast"]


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
    axis = concatenation.detail
    start = 0
    for part in concatenation.operands:
        yield part, target.part(axis, start, part.shape[axis])
        start += part.shape[axis]


class _Scheduler:
    def __init__(self, readers: dict[Node, set[object]], homes: dict[Node, View], lanes: int) -> None:
        self._readers = readers
        self._homes = homes
        self._lanes = lanes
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
            self.move(node, self._home(node))
        return self._terms[node]

    def move(self, node: Node, target: View) -> None:
        self.copy(node, target, node.scope)
        self._terms[node] = target

    def _home(self, node: Node) -> View:
        return self._homes.get(node) or _fresh(node.shape, node.dtype)

    def _rearranged(self, node: Node) -> Term:
        source = node.operands[0]
        shape = node.shape
        detail = node.detail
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
            self.move(source, _fresh(source.shape, source.dtype))
            return change(self._terms[source])

    def _unknown(self, node: Node) -> NoReturn:
        raise Unsupported(f"the operation {node.detail[0]}")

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
        (source,) = node.operands
        op, axes = node.detail
        target = self._home(node)
        order = sorted(range(len(source.shape)), key=axes.__contains__)
        term = rearranged(self._terms[source], lambda view: view.transposed(order))
        self.steps[node.scope].append(Reduce(target, term, op, tuple(source.shape[axis] for axis in sorted(axes))))
        return target

    def _dot(self, node: Node) -> View:
        target = self._home(node)
        factors = [self._stored(one) for one in node.operands]
        is_reused = [one.scope is not node.scope for one in node.operands]
        products = list(multiplications(target, factors, is_reused, partial(self._packed, node), self._lanes))
        self.steps[node.scope] += products
        return target

    def _convolution(self, node: Node) -> View:
        images, kernel = map(self._stored, node.operands)
        seen = convolutions.windows(images, node.shape[1:3], kernel.shape[:2], *node.detail)
        target, steps = convolutions.convolution(seen, kernel, partial(self._packed, node), self._lanes)
        self.steps[node.scope] += steps
        return target

    def _transposed_convolution(self, node: Node) -> View:
        target = _fresh(node.shape, node.dtype)
        factors = map(self._stored, node.operands)
        arguments = (target, *factors, node.detail, partial(self._packed, node), self._lanes)
        steps = list(convolutions.transposed_convolution(*arguments))  # type: ignore[arg-type]
        self.steps[node.scope] += steps
        return target

    def _packed(self, product: Node, which: int, view: View) -> View:
        key = scope, _ = product.operands[which].scope, view  # after a loop, the same view holds another value
        if key not in self._copies:
            self._copies[key] = _fresh(view.shape, view.dtype)
            self.steps[scope].append(Assign(self._copies[key], view))
        return self._copies[key]

    def _carried(self, node: Node) -> View:
        return _fresh(node.shape, node.dtype)

    _undefined = _carried

    def _update(self, node: Node) -> View:
        stack, entry, index = node.operands
        if stack.op != "carried" or self._readers[stack] != {(node, 0)}:
            raise Unsupported("an update that cannot be made in place")
        self.copy(entry, self._terms[stack].taken(0, self._stored(index).reshaped((1,))), node.scope)
        return self._terms[stack]

    def _loop(self, node: Node) -> list[View | None]:
        whole: Loop = node.detail
        kept = [parts for parts in zip(*whole[2:], strict=True) if parts[0] in self._terms]
        loop = Loop(whole.scope, whole.iterations, *zip(*kept, strict=True))
        places = [self._terms[one] for one in loop.carried]
        for first, place in zip(loop.initial, places, strict=True):
            if first.op != "undefined":
                self.copy(first, place, scope=None)
        # All of the next state is worked out before any of the present one is overwritten.
        for last, place in zip(loop.updated, places, strict=True):
            if self._stored(last) != place and any(self._terms[last].buffer is other.buffer for other in places):
                self.move(last, _fresh(last.shape, last.dtype))
        for last, place in zip(loop.updated, places, strict=True):
            self.copy(last, place, loop.scope)
        self.steps[None].append(Repeat(loop.iterations, self.steps[loop.scope]))
        return list(map(dict(zip(loop.carried, places, strict=True)).get, whole.carried))

    def _result(self, node: Node) -> View:
        return self._terms[node.operands[0]][node.detail]


def _spacing(view: View) -> Any:
    return (
        view.offset,
        view.lookups,
        [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1],
    )
