"""Read an HLO module, the form into which TensorFlow or JAX lowers a function for XLA, as a graph."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...trees import arrays_in, mapped, rebuilt
from .arithmetic import ELEMENTWISE, REDUCTIONS
from .graph import Graph, Loop, Node, Unsupported

Tree = Any  # a node, or a tuple of trees
# By XLA's PrimitiveType: the type, and the field in which a literal holds it.
_TYPES: dict[int, tuple[Any, str]] = {
    1: (bool, "preds"),
    4: (np.int32, "s32s"),
    5: (np.int64, "s64s"),
    6: (np.uint8, "u8s"),
    8: (np.int32, "u32s"),
    9: (np.int64, "u64s"),
    11: (np.float32, "f32s"),
}
# Random numbers are made in these, which are read as their signed kin. That is right for the operations on bits alone.
_UNSIGNED = (8, 9)
_BLIND_TO_SIGN = {
    "add",
    "subtract",
    "multiply",
    "and",
    "or",
    "xor",
    "not",
    "select",
    "shift-left",
    "shift-right-logical",
}
_COUNTING = {"add": operator.add, "subtract": operator.sub, "LT": operator.lt, "and": operator.and_}
_LONGEST_LOOP = 2**20


def read(module: Any) -> tuple[Graph, list[Node]]:
    """The graph of an HloModuleProto, and its results. Raises Unsupported."""
    graph = Graph()
    computations = {one.id: one for one in module.computations}
    parameters = computations[module.entry_computation_id].program_shape.parameters
    arguments = [graph.argument(shape.dimensions, _type_of(shape)[0]) for shape in parameters]
    return graph, arrays_in(_Reader(graph, computations).call(module.entry_computation_id, arguments))


class _Reader:
    def __init__(self, graph: Graph, computations: dict[int, Any]) -> None:
        self._graph = graph
        self._computations = computations
        self._in_loop = False

    def call(self, identifier: int, arguments: list[Tree]) -> Tree:
        computation = self._computations[identifier]
        values: dict[int, Tree] = {}
        unsigned = {one.id for one in computation.instructions if one.shape.element_type in _UNSIGNED}
        for instruction in computation.instructions:
            operands = [values[one] for one in instruction.operand_ids]
            if unsigned.intersection(instruction.operand_ids) and _needs_sign(instruction, operands):
                values[instruction.id] = self._on_unsigned(instruction, operands)
            else:
                values[instruction.id] = self._value(instruction, operands, arguments)
        return values[computation.root_id]

    def _on_unsigned(self, instruction: Any, operands: list[Node]) -> Node:
        """In 64 bits, where they are all positive."""
        graph = self._graph
        dtype, _ = _type_of(instruction.shape)
        if instruction.opcode == "reduce" or any(one.dtype != np.int32 for one in operands):
            raise Unsupported(f"{instruction.opcode} of unsigned numbers")
        mask = graph.constant(np.array(2**32 - 1, np.int64))
        wide = [graph.apply("and", graph.node("convert", x.shape, np.int64, [x]), mask) for x in operands]
        if instruction.opcode in ("compare", "convert"):
            return self._array(instruction, wide)
        return graph.node("convert", instruction.shape.dimensions, dtype, [graph.apply(instruction.opcode, *wide)])

    def _value(self, instruction: Any, operands: list[Tree], arguments: list[Tree]) -> Tree:
        match instruction.opcode:
            case "parameter":
                return arguments[instruction.parameter_number]
            case "tuple":
                return tuple(operands)
            case "get-tuple-element":
                return operands[0][instruction.tuple_index]
            case "opt-barrier":
                return operands[0]
            case "call":
                return self.call(instruction.called_computation_ids[0], operands)
            case "conditional" if len(instruction.called_computation_ids) == 2:  # both sides, and then a choice
                sides = [
                    self.call(one, [x]) for one, x in zip(instruction.called_computation_ids, operands[1:], strict=True)
                ]
                return mapped(partial(self._chosen, operands[0]), *sides)
            case "while":
                body, condition = instruction.called_computation_ids
                return self._loop(body, condition, operands[0])
        return self._array(instruction, operands)

    def _array(self, instruction: Any, operands: list[Node]) -> Node:
        graph = self._graph
        op = instruction.opcode
        axes = tuple(instruction.dimensions)
        shape = tuple(instruction.shape.dimensions)
        dtype, field = _type_of(instruction.shape)
        match op:
            case "constant":
                return graph.constant(_literal(instruction.literal, field, dtype))
            case "iota":
                return graph.broadcast(graph.constant(np.arange(shape[axes[0]]).astype(dtype)), shape, axes)
            case "reshape":
                return graph.reshape(operands[0], shape)
            case "transpose":
                return graph.transpose(operands[0], axes)
            case "broadcast" if list(axes) == sorted(axes):
                return graph.broadcast(operands[0], shape, axes)
            case "concatenate":
                return graph.concatenate(operands, axes[0], shape)
            case "slice" if all(axis.stride == 1 for axis in instruction.slice_dimensions):
                return graph.slice(operands[0], [axis.start for axis in instruction.slice_dimensions], shape)
            case "pad" if all(_pads_edges(axis) for axis in instruction.padding_config.dimensions):
                starts = [axis.edge_padding_low for axis in instruction.padding_config.dimensions]
                return graph.overlay(graph.broadcast(operands[1], shape), operands[0], starts)
            case "dynamic-update-slice" if None not in (starts := [_count(one, {}) for one in operands[2:]]):
                inside = np.clip(starts, 0, np.subtract(shape, operands[1].shape)).tolist()
                return graph.overlay(operands[0], operands[1], inside)
            case "gather":
                return graph.node(op, shape, dtype, operands, _gathered_axis(instruction, *operands))
            case "dynamic-update-slice" if operands[1].shape == (1, *shape[1:]):
                return graph.node("update", shape, dtype, operands[:3])
            case "dot" if dtype is np.float32:
                return graph.reshape(self._product(operands[0], operands[1], instruction.dot_dimension_numbers), shape)
            case "convolution" if dtype is np.float32 and len(shape) == 4:
                return self._convolution(instruction, *operands)
            case "reduce":
                return self._reduction(instruction.called_computation_ids[0], operands[0], operands[1], shape, axes)
            case "compare" if instruction.comparison_type != "TOTALORDER":
                return graph.node(instruction.comparison_direction, shape, dtype, operands)
            case "convert" | "bitcast-convert" if operands[0].dtype == dtype:
                return operands[0]
            case "convert" if operands[0].dtype.kind == "f" and instruction.shape.element_type in _UNSIGNED:
                pass
            case "bitcast-convert" if operands[0].shape != shape:
                pass
            case _ if op in ELEMENTWISE:
                return graph.node(op, shape, dtype, [graph.broadcast(one, shape) for one in operands])
        return graph.node("unknown", shape, dtype, operands, (op, axes))  # it may turn out that nothing needs it

    def _chosen(self, which: Node, first: Node, second: Node) -> Node:
        """The first side is that of True, or of the number 0."""
        if which.dtype != bool:
            which = self._graph.node("EQ", (), bool, [which, self._graph.constant(np.zeros((), which.dtype))])
        return self._graph.node(
            "select", first.shape, first.dtype, [self._graph.broadcast(which, first.shape), first, second]
        )

    def _product(self, left: Node, right: Node, axes: Any) -> Node:
        """Of two matrices, or of two stacks of them."""
        graph = self._graph
        factors = list[Any]()
        for x, batch, summed in (
            (left, list(axes.lhs_batch_dimensions), list(axes.lhs_contracting_dimensions)),
            (right, list(axes.rhs_batch_dimensions), list(axes.rhs_contracting_dimensions)),
        ):
            free = [axis for axis in range(len(x.shape)) if axis not in batch + summed]
            groups = [summed, free] if factors else [free, summed]
            if batch:
                groups.insert(0, batch)
            turned = graph.transpose(x, [axis for group in groups for axis in group])
            factors.append(graph.reshape(turned, tuple(math.prod(x.shape[axis] for axis in group) for group in groups)))
        return graph.node("dot", (*factors[0].shape[:-1], factors[1].shape[-1]), left.dtype, factors)

    def _convolution(self, instruction: Any, images: Node, kernel: Node) -> Node:
        graph = self._graph
        axes = instruction.convolution_dimension_numbers
        window = instruction.window.dimensions
        given = [axes.input_batch_dimension, *axes.input_spatial_dimensions, axes.input_feature_dimension]
        made = [axes.output_batch_dimension, *axes.output_spatial_dimensions, axes.output_feature_dimension]
        sides = list(axes.kernel_spatial_dimensions)
        channels = axes.kernel_input_feature_dimension
        filters = axes.kernel_output_feature_dimension
        shape = [instruction.shape.dimensions[axis] for axis in made]
        strides, dilations, spread, low = zip(
            *((x.stride, x.window_dilation, x.base_dilation, x.padding_low) for x in window), strict=True
        )
        if max(instruction.feature_group_count, instruction.batch_group_count) > 1 or min(low) < 0:
            raise Unsupported("a convolution in groups")
        # An image's gradient comes as a convolution over gaps with the kernel reversed, most of whose work is on zeros.
        starts = [0, *(x.size - 1 - x.padding_low for x in window), 0]
        if kernel.detail == ("reverse", tuple(sides)) and strides == dilations == (1, 1) and min(starts) >= 0:
            images = graph.transpose(images, given)
            kernel = kernel.operands[0]
            covered = [(images.shape[1 + i] - 1) * spread[i] + window[i].size for i in range(2)]
            whole = np.maximum(np.add(starts, shape), [0, *covered, 0]).tolist()
            factors = [images, graph.transpose(kernel, [*sides, filters, channels])]
            result = graph.slice(
                graph.node("transposed_convolution", whole, np.float32, factors, spread), starts, tuple(shape)
            )
        elif spread == (1, 1):
            before, after = np.zeros((2, 4), int)
            before[given[1:3]] = low
            after[given[1:3]] = [max(x.padding_high, 0) for x in window]
            zeros = graph.broadcast(
                graph.constant(np.zeros((), np.float32)), tuple((before + images.shape + after).tolist())
            )
            images = graph.transpose(graph.overlay(zeros, images, before.tolist()), given)
            factors = [images, graph.transpose(kernel, [*sides, channels, filters])]
            result = graph.node("convolution", shape, np.float32, factors, (strides, dilations))
        else:
            raise Unsupported("a convolution over gaps")
        return graph.transpose(result, np.argsort(made).tolist())

    def _reduction(self, combiner: int, x: Node, start: Node, shape: tuple[int, ...], axes: tuple[int, ...]) -> Node:
        steps = [one.opcode for one in self._computations[combiner].instructions if one.opcode != "parameter"]
        if x.dtype == bool and steps in (["or"], ["and"]):  # any and all, as the extremes of zeros and ones
            graph = self._graph
            numbers = graph.node("convert", x.shape, np.int32, [x])
            extreme = graph.node(
                "reduce", shape, np.int32, [numbers], ("maximum" if steps == ["or"] else "minimum", axes)
            )
            one = graph.broadcast(graph.constant(np.array(1, np.int32)), shape)
            return graph.apply(steps[0], graph.node("GE", shape, bool, [extreme, one]), start)
        if x.dtype == bool or len(steps) != 1 or steps[0] not in REDUCTIONS:
            raise Unsupported(f"a reduction by {steps}")
        whole = self._graph.node("reduce", shape, x.dtype, [x], (steps[0], axes))
        if start.op == "constant" and start.value == REDUCTIONS[steps[0]](x.dtype):
            return whole
        return self._graph.apply(steps[0], whole, start)

    def _loop(self, body: int, condition: int, state: Tree) -> Tree:
        if self._in_loop:
            raise Unsupported("a loop inside a loop")
        self._in_loop = True
        scope = object()
        initial = arrays_in(state)
        # A first pass finds what the body hands on unchanged, so that work on that alone stays outside the loop.
        trial = [self._graph.carried(one, scope) for one in initial]
        handed_on = arrays_in(self.call(body, [rebuilt(state, trial)]))
        inside = [
            first if last in (one, first) else one for one, first, last in zip(trial, initial, handed_on, strict=True)
        ]
        tree = rebuilt(state, inside)
        goes_on = arrays_in(self.call(condition, [tree]))[0]
        updated = arrays_in(self.call(body, [tree]))
        changing = [index for index, one in enumerate(inside) if one is trial[index]]
        carried, firsts, lasts = (tuple(nodes[index] for index in changing) for nodes in (inside, initial, updated))
        rounds = _rounds(goes_on, carried, firsts, lasts)
        firsts = tuple(
            self._graph.node("undefined", one.shape, one.dtype, ()) if _fills(last, one, rounds) else first
            for one, first, last in zip(carried, firsts, lasts, strict=True)
        )
        final = dict(zip(changing, self._graph.loop(Loop(scope, len(rounds), carried, firsts, lasts)), strict=True))
        self._in_loop = False
        return rebuilt(state, (final.get(index, one) for index, one in enumerate(initial)))


def _needs_sign(instruction: Any, operands: list[Tree]) -> bool:
    if instruction.opcode == "convert":  # unless it only drops bits
        dtype = np.dtype(_type_of(instruction.shape)[0])
        return dtype.kind == "f" or dtype.itemsize > operands[0].dtype.itemsize
    return instruction.opcode in {"compare", "reduce", *ELEMENTWISE} - _BLIND_TO_SIGN - {"bitcast-convert"}


def _rounds(goes_on: Node, carried: Sequence[Node], initial: Sequence[Node], updated: Sequence[Node]) -> list[Any]:
    """The counters in each iteration. Only a loop that counts, up to a constant, is known."""
    rounds = [{one: _count(first, {}) for one, first in zip(carried, initial, strict=True)}]
    while len(rounds) <= _LONGEST_LOOP and (answer := _count(goes_on, rounds[-1])) is not None:
        if not answer:
            return rounds[:-1]
        rounds.append({x: _count(last, rounds[-1]) for x, last in zip(carried, updated, strict=True) if not x.shape})
    raise Unsupported("a loop whose length is not a constant")


def _fills(update: Node, stack: Node, rounds: list[Any]) -> bool:
    """Whether a loop overwrites every entry of the stack, whose first value then does not matter."""
    if update.op != "update" or update.operands[0] is not stack:
        return False
    return {_count(update.operands[2], known) for known in rounds} == set(range(stack.shape[0]))


def _count(node: Node, known: dict[Node, object]) -> Any:
    """The value of a whole number or a truth; None unless it follows from constants and from what is `known`."""
    if node.op == "constant" and node.size == 1 and node.dtype.kind != "f":
        return node.value.ravel()[0]
    operands = [_count(one, known) for one in node.operands] if node.op in _COUNTING and not node.shape else [None]
    if None in operands:
        return known.get(node)
    with np.errstate(over="ignore"):  # in the counter's own type, which wraps round
        return _COUNTING[node.op](*operands)


def _pads_edges(axis: Any) -> bool:
    return not axis.interior_padding and min(axis.edge_padding_low, axis.edge_padding_high) >= 0


def _type_of(shape: Any) -> tuple[Any, str]:
    if shape.element_type not in _TYPES or any(shape.is_dynamic_dimension):
        raise Unsupported(f"an array of dynamic size, or of XLA's type {shape.element_type}")
    return _TYPES[shape.element_type]


def _literal(literal: Any, field: str, dtype: Any) -> np.ndarray:
    order = list(literal.shape.layout.minor_to_major)[::-1]
    numbers = np.array(list(getattr(literal, field)), np.uint64 if field == "u64s" else None).astype(dtype)
    stored = numbers.reshape([literal.shape.dimensions[axis] for axis in order])
    return stored.transpose(np.argsort(order).tolist())


def _gathered_axis(instruction: Any, x: Node, indices: Node) -> int:
    """Only the gather that `np.take` does is known."""
    numbers = instruction.gather_dimension_numbers
    rank = len(indices.shape)
    axis = next(iter(numbers.start_index_map), 0)
    found = [list(one) for one in (numbers.start_index_map, numbers.collapsed_slice_dims, numbers.offset_dims)]
    found += [list(instruction.gather_slice_sizes), [numbers.index_vector_dim]]
    kept = [*range(axis), *range(axis + rank, len(x.shape) + rank - 1)]
    if found != [[axis], [axis], kept, [*x.shape[:axis], 1, *x.shape[axis + 1 :]], [rank]]:
        raise Unsupported("a gather along several axes")
    return axis
