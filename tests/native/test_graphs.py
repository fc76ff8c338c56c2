"""Graphs against NumPy, with the registers of SSE or NEON, of AVX, and of AVX-512."""

import numpy as np
import pytest

from stable_baselines_lstm._engine.backends.native.graph import Graph, Loop
from stable_baselines_lstm._engine.backends.native.program import Program, code_for

from .support import run

pytestmark = pytest.mark.quick

SIDES = (1, 2, 3, 4, 7, 8, 12, 16, 33)
LANES = (4, 8, 16)
ON_NUMPY = {
    **{op: lambda node, _, *xs: getattr(np, node.op)(*xs) for op in ("add", "subtract", "maximum", "tanh", "dot")},
    "argument": lambda node, arguments: arguments[node.detail],
    "constant": lambda node, _: node.value,
    "reshape": lambda node, _, x: x.reshape(node.shape),
    "transpose": lambda node, _, x: x.transpose(node.detail),
    "broadcast": lambda node, _, x: np.broadcast_to(
        np.expand_dims(x, tuple({*range(x.ndim + 1)} - {*node.detail})), node.shape
    ),
    "slice": lambda node, _, x: x[tuple(map(slice, node.detail, np.add(node.detail, node.shape)))],
    "concatenate": lambda node, _, *xs: np.concatenate(xs, node.detail),
    "gather": lambda node, _, x, indices: np.take(x, indices, node.detail, mode="clip"),
    "reduce": lambda node, _, x: getattr(np, node.detail[0]).reduce(x, node.detail[1]),
}


class RandomGraph:
    """Each method makes a node from `x`, together with the value that NumPy gives it."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.graph = Graph()
        self.arguments = []
        self.values = {}
        self.fresh(self.sides(self.rng.integers(1, 4)))
        while len(self.values) < 30:
            x = self.any([node for node in self.values if node.dtype == np.float32][-6:])
            moves = [self.combine, self.combine, self.squash, self.reshape, self.transpose, self.reduce, self.multiply]
            if x.shape:
                moves.append(self.slice)
            if len(x.shape) < 4 and x.size < 300:
                moves.append(self.broadcast)
            if x.shape and x.size < 300:
                moves += [self.concatenate, self.gather]
            self.any(moves)(x)

    def evaluated(self, results, arguments):
        """By NumPy, on other arguments."""
        known = {}
        results = list(results)
        for node in self.graph.needed_for(results):
            known[node] = np.asarray(ON_NUMPY[node.op](node, arguments, *(known[x] for x in node.operands)))
        return [known[node] for node in results]

    def any(self, options):
        return options[self.rng.integers(len(options))]

    def sides(self, count):
        return tuple(self.any(SIDES) for _ in range(count))

    def note(self, op, value, operands, detail=None):
        node = self.graph.node(op, value.shape, value.dtype, operands, detail)
        self.values[node] = np.asarray(value)
        return node

    def given(self, value):
        self.arguments.append(value)
        self.values[node := self.graph.argument(value.shape, value.dtype)] = value
        return node

    def fresh(self, shape):
        value = self.rng.standard_normal(shape, np.float32)
        if self.rng.random() < 0.8:
            return self.given(value)
        self.values[node := self.graph.constant(value)] = value
        return node

    def like(self, x):
        alike = [node for node in self.values if (node.shape, node.dtype) == (x.shape, x.dtype)]
        return self.any(alike) if self.rng.random() < 0.7 else self.fresh(x.shape)

    def combine(self, x):
        y = self.like(x)
        op = self.any(["add", "subtract", "maximum"])
        self.note(op, getattr(np, op)(self.values[x], self.values[y]), [x, y])

    def squash(self, x):
        self.note("tanh", np.tanh(self.values[x]), [x])

    def reshape(self, x, rank=None):
        shape = []
        left = x.size
        for _ in range((rank or self.rng.integers(1, 4)) - 1):
            shape.append(self.any([side for side in range(1, left + 1) if left % side == 0]))
            left //= shape[-1]
        return self.note("reshape", self.values[x].reshape(*shape, left), [x])

    def transpose(self, x):
        order = tuple(self.rng.permutation(len(x.shape)).tolist())
        self.note("transpose", self.values[x].transpose(order), [x], order)

    def broadcast(self, x):
        axis = self.rng.integers(len(x.shape) + 1)
        value = np.repeat(np.expand_dims(self.values[x], axis), self.any(SIDES), axis)
        self.note("broadcast", value, [x], tuple(other for other in range(value.ndim) if other != axis))

    def slice(self, x):
        cuts = [slice(*sorted(self.rng.choice(side + 1, 2, replace=False).tolist())) for side in x.shape]
        self.note("slice", self.values[x][tuple(cuts)], [x], tuple(cut.start for cut in cuts))

    def concatenate(self, x):
        parts = [x, self.like(x), self.like(x)]
        axis = int(self.rng.integers(len(x.shape)))
        self.note("concatenate", np.concatenate([self.values[part] for part in parts], axis), parts, axis)

    def gather(self, x):
        axis = int(self.rng.integers(len(x.shape)))
        indices = np.asarray(self.rng.integers(-2, x.shape[axis] + 2, self.sides(self.rng.integers(2))), np.int32)
        self.note("gather", np.take(self.values[x], indices, axis, mode="clip"), [x, self.given(indices)], axis)

    def reduce(self, x):
        op = self.any(["add", "maximum", "minimum"])
        axes = np.flatnonzero(self.rng.random(len(x.shape)) < 0.5).tolist()
        self.note("reduce", getattr(np, op).reduce(self.values[x], tuple(axes)), [x], (op, tuple(axes)))

    def multiply(self, x):
        x = x if len(x.shape) == 2 else self.reshape(x, rank=2)
        if max(x.shape) < 200:
            side = self.any(SIDES)
            other = self.rng.integers(2)
            factors = [x, self.fresh((x.shape[1], side))] if other else [self.fresh((side, x.shape[0])), x]
            self.note("dot", self.values[factors[0]] @ self.values[factors[1]], factors)


@pytest.mark.parametrize("seed", range(90))
def test_a_random_graph_gives_what_numpy_does(seed):
    made = RandomGraph(seed)
    nodes = list(made.values)
    results = [*nodes[-3:], *(made.any(nodes) for _ in range(4))]
    largest = max(np.abs(value).max() for value in made.values.values())
    for node, found in zip(results, run(made.graph, results, *made.arguments, lanes=LANES[seed % 3]), strict=True):
        np.testing.assert_allclose(found, made.values[node], rtol=0, atol=1e-5 * largest, equal_nan=False)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_loop_gives_what_numpy_does(seed):
    """The body is a random graph, some of whose arguments are carried."""
    body = RandomGraph(1000 + seed)
    floats = [node for node in body.values if node.dtype == np.float32]
    fed_back = {
        index: body.graph.apply("tanh", body.any([x for x in floats if x.shape == node.shape]))
        for index, node in enumerate(body.graph.arguments)
        if node.dtype == np.float32 and index % 3 != 2
    }
    assert fed_back
    iterations = seed % 5
    arrays = list(body.arguments)
    for _ in range(iterations):
        for index, value in zip(fed_back, body.evaluated(fed_back.values(), arrays), strict=True):
            arrays[index] = value
    graph = Graph()
    scope = object()
    first = [graph.argument(node.shape, node.dtype) for node in body.graph.arguments]
    copies = dict(zip(body.graph.arguments, first, strict=True))
    carried = tuple(graph.carried(first[index], scope) for index in fed_back)
    copies |= {body.graph.arguments[index]: one for index, one in zip(fed_back, carried, strict=True)}
    for node in body.graph.needed_for(fed_back.values()):
        if node not in copies:
            copies[node] = graph.node(node.op, node.shape, node.dtype, [copies[x] for x in node.operands], node.detail)
    initial = tuple(first[index] for index in fed_back)
    updated = tuple(copies[x] for x in fed_back.values())
    results = graph.loop(Loop(scope, iterations, carried, initial, updated))
    for index, found in zip(fed_back, run(graph, results, *body.arguments, lanes=LANES[seed % 3]), strict=True):
        np.testing.assert_allclose(found, arrays[index], atol=2e-3)


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(1, 9, 135), (3, 1, 70), (13, 40, 35), (40, 5, 3), (37, 8, 50), (17, 544, 250)]
)
def test_a_product_takes_either_factor_transposed(rows, inner, columns, lanes):
    rng = np.random.default_rng(0)
    graph = Graph()
    left = rng.standard_normal((rows, inner), np.float32)
    right = rng.standard_normal((inner, columns), np.float32)
    arrays = [left, left.T, right, right.T]
    a, a_turned, b, b_turned = (graph.argument(array.shape, array.dtype) for array in arrays)
    lefts = (a, graph.transpose(a_turned, (1, 0)))
    rights = (b, graph.transpose(b_turned, (1, 0)))
    products = [graph.node("dot", (rows, columns), np.float32, [x, y]) for x in lefts for y in rights]
    for found in run(graph, products, *arrays, lanes=lanes):
        np.testing.assert_allclose(found, left @ right, atol=1e-6 * (10 + inner))


@pytest.mark.parametrize("iterations", [0, 1, 2, 5])
def test_a_loop_may_swap_what_it_carries(iterations):
    graph = Graph()
    scope = object()
    first = [graph.argument((3, 3), np.float32) for _ in range(3)]
    a, b, c = carried = [graph.carried(one, scope) for one in first]
    updated = (b, graph.apply("add", a, graph.apply("abs", first[2])), graph.transpose(c, (1, 0)))
    results = graph.loop(Loop(scope, iterations, tuple(carried), tuple(first), updated))
    given = expected = list(np.random.default_rng(0).standard_normal((3, 3, 3), np.float32))
    for _ in range(iterations):
        expected = [expected[1], expected[0] + abs(given[2]), expected[2].T]
    np.testing.assert_array_equal(run(graph, results, *given), expected)


def test_a_product_after_a_loop_sees_the_last_state_and_not_a_copy_made_inside_it():
    graph = Graph()
    scope = object()
    first = graph.argument((5, 5), np.float32)

    def times_transpose(x):
        return graph.node("dot", x.shape, x.dtype, [x, graph.transpose(x, (1, 0))])

    state = graph.carried(first, scope)
    (last,) = graph.loop(Loop(scope, 2, (state,), (first,), (times_transpose(state),)))
    given = np.random.default_rng(0).random((5, 5), np.float32)
    expected = np.linalg.matrix_power(given @ given.T, 4)
    np.testing.assert_allclose(run(graph, [times_transpose(last)], given)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("wrong", [np.zeros(5, np.float32), np.zeros(4), np.zeros(8, np.float32)[::2]])
def test_an_array_that_the_code_would_misread_is_refused(wrong):
    graph = Graph()
    program = Program(code_for(graph, [graph.apply("negate", graph.argument((4,), np.float32))]))
    with pytest.raises(ValueError, match="expected"):
        program.bind([wrong], [np.zeros(4, np.float32)])


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 2, 0)])
def test_a_transposition_in_tiles_is_numpys(order, lanes):
    graph = Graph()
    x = np.arange(16 * 48 * 32, dtype=np.float32).reshape(16, 48, 32)
    (found,) = run(graph, [graph.transpose(graph.argument(x.shape, x.dtype), order)], x, lanes=lanes)
    np.testing.assert_array_equal(found, x.transpose(order))


def test_long_vectors_that_are_updated_in_one_pass_see_what_they_would_in_several():
    graph = Graph()
    x, y = np.random.default_rng(0).standard_normal((2, 10_001), np.float32)
    first, second = (graph.argument(x.shape, x.dtype) for _ in "xy")
    product = graph.apply("multiply", total := graph.apply("add", first, second), second)
    shifted = graph.apply("subtract", product, graph.reshape(graph.slice(total, [10_000], (1,)), ()))
    expected = [x + y, (x + y) * y, (x + y) * y - (x + y)[-1]]
    program = Program(code_for(graph, [total, product, shifted], in_place=[(0, 0), (1, 1)]))
    program.bind([x, y], found := [x, y, np.empty_like(x)])()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("start", [0, 99, 100])
def test_a_vector_that_is_overwritten_in_parts_is_read_as_it_was(start):
    """The last part reads from `start` on: much of what the others overwrite, one element of it, or none."""
    graph = Graph()
    x = np.arange(150, dtype=np.float32)
    given = graph.argument(x.shape, x.dtype)
    parts = [graph.slice(given, [first], (size,)) for first, size in ((0, 50), (50, 50), (start, 50))]
    result = graph.concatenate([graph.apply("add", part, part) for part in parts], 0, x.shape)
    expected = 2 * np.concatenate([x[:100], x[start : start + 50]])
    Program(code_for(graph, [result], in_place=[(0, 0)])).bind([x], [x])()
    np.testing.assert_array_equal(x, expected)


def test_parts_that_only_overwrite_themselves_need_no_copy():
    graph = Graph()
    given = graph.argument((100,), np.dtype(np.float32))
    halves = [graph.slice(given, [first], (50,)) for first in (0, 50)]
    result = graph.concatenate([graph.apply("add", half, half) for half in halves], 0, (100,))
    assert code_for(graph, [result], in_place=[(0, 0)]).scratch_bytes == 0
