"""What a traced function has besides the network's operations: gradients, and a loop over time."""

import math
from collections.abc import Callable
from functools import reduce
from types import SimpleNamespace
from typing import Any

from ..aliases import Observation
from ..ops import ArrayTree
from ..trees import arrays_in, mapped, rebuilt
from . import tensorflow_ops
from .tensorflow_runtime import Tensor, custom_gradient, kept_apart, tf

_LARGE_KERNEL = 2**16


def vjp(
    function: Callable[[ArrayTree], ArrayTree], primal: ArrayTree
) -> tuple[ArrayTree, Callable[[ArrayTree], ArrayTree]]:
    """`function(primal)`, and the map from its cotangent to the primal's. A cotangent of None stands for zeros."""
    with tf.GradientTape(persistent=True) as tape:
        sources = [tf.identity(one) for one in arrays_in(primal)]
        tape.watch(sources)
        result = function(rebuilt(primal, sources))

    def pull_back(cotangent: ArrayTree) -> ArrayTree:
        pairs: list[ArrayTree] = []
        mapped(lambda y, dy: None if y is None or dy is None else pairs.append((y, dy)), result, cotangent)
        targets, given = zip(*pairs, strict=True)
        found = tape.gradient(list(targets), sources, list(given), unconnected_gradients="zero")
        return rebuilt(primal, map(tf.convert_to_tensor, found))

    return result, pull_back


def push_forward(pull_back: Callable[[ArrayTree], ArrayTree], like: Tensor, tangent: ArrayTree) -> Tensor:
    """J·v. `pull_back` is linear, so this is its gradient; TensorFlow's forward mode does not work through loops."""
    return vjp(pull_back, tf.zeros_like(like))[1](tangent)


def scan(
    body: Callable[[ArrayTree, ArrayTree, ArrayTree], ArrayTree],
    weights: ArrayTree,
    inputs: ArrayTree,
    state: ArrayTree,
    reverse: bool = False,
) -> ArrayTree:
    """`outputs, state = body(weights, inputs, state)` for each step. Rows must not affect one another.

    The inputs and the outputs are [L·B, ...], time first, and the state is [B, ...]. No gradient reaches the first
    state. Autodiff would work out the weights' gradient at each step; here that is one product after the loop.
    """

    @custom_gradient
    def run(*arrays: Tensor) -> ArrayTree:
        w, x = rebuilt((weights, inputs), arrays)
        outputs, entering = _loop(lambda x, s: _with_entering(body(w, x, s), s), x, state, reverse)
        shape[:] = [outputs]

        def back(w: ArrayTree, given: ArrayTree, d_next: ArrayTree) -> ArrayTree:
            x, s, d_outputs = given
            d_x, d_state = vjp(lambda now: body(w, *now), (x, s))[1]((d_outputs, d_next))
            return (d_x, d_next), d_state

        def backward(*cotangents: Tensor) -> list[Tensor]:
            d_outputs = rebuilt(outputs, map(tf.convert_to_tensor, cotangents))
            d_x, d_next = scan(back, w, (x, entering, d_outputs), mapped(tf.zeros_like, state), not reverse)
            d_w = vjp(lambda w: body(w, x, entering), w)[1]((d_outputs, d_next)) if arrays_in(w) else None
            return arrays_in((d_w, d_x))

        return arrays_in(outputs), backward

    shape: list[Any] = []
    results = tf.nest.flatten(run(*arrays_in((weights, inputs))))
    return rebuilt(shape[0], results)


def _with_entering(result: ArrayTree, entering: ArrayTree) -> ArrayTree:
    return (result[0], entering), result[1]


def _loop(
    body: Callable[[ArrayTree, ArrayTree], ArrayTree], inputs: ArrayTree, state: ArrayTree, reverse: bool
) -> ArrayTree:
    rows = arrays_in(state)[0].shape[0]
    steps = [tf.reshape(x, (-1, rows, *x.shape[1:])) for x in arrays_in(inputs)]
    length = steps[0].shape[0]

    def at(t: Any) -> ArrayTree:
        return rebuilt(inputs, [tf.gather(x, t) for x in steps])

    like = body(at(0), state)[0]  # for longer loops only its shapes are used, so it is never computed
    if length == 1:
        return like

    def advance(count: Tensor, now: list[Tensor], stacks: list[Observation]) -> ArrayTree:
        t = length - 1 - count if reverse else count
        outputs, then = body(at(t), rebuilt(state, now))
        return count + 1, arrays_in(then), [one.write(t, y) for one, y in zip(stacks, arrays_in(outputs), strict=True)]

    empty = [tf.TensorArray(y.dtype, length, element_shape=y.shape) for y in arrays_in(like)]
    stacks = tf.while_loop(lambda t, *_: t < length, advance, (0, arrays_in(state), empty), maximum_iterations=length)[
        2
    ]
    return rebuilt(like, [tf.reshape(one.stack(), (length * rows, *one.element_shape[1:])) for one in stacks])


# XLA's CPU backend has a fast product only for an untransposed left operand, and folds every transpose into a product.


@custom_gradient
def _apart(x: Tensor) -> ArrayTree:
    return kept_apart(x), lambda d: d


def summed_outer(x: Tensor, y: Tensor) -> Tensor:
    """xᵀ·y, as in the gradient of a kernel."""
    return _apart(tf.transpose(x)) @ y


def times_transpose(rows: Tensor, kernel: Tensor) -> Tensor:
    """rows·kernelᵀ, for a loop. Turning a large kernel round once costs more than a few rows twice a step."""
    if kernel.shape.num_elements() > _LARGE_KERNEL:
        return tf.transpose(_apart(kernel @ _apart(tf.transpose(rows))))
    return rows @ tf.transpose(kernel)


@custom_gradient
def _dense(x: Tensor, kernel: Tensor) -> ArrayTree:
    return x @ kernel, lambda d_output: (tf.matmul(d_output, kernel, transpose_b=True), summed_outer(x, d_output))


def _max_pool(x: Tensor, size: int, stride: int) -> Tensor:
    """As maxima of slices, which every backend knows, and can differentiate twice."""
    for axis in (2, 1):
        before = x.shape[:axis]
        side = x.shape[axis]
        after = x.shape[axis + 1 :]
        count = -(-side // stride)
        reach = (size - 1) // stride
        gap = max((count - 1) * stride + size - side, 0) // 2
        margins = [(0, 0)] * 4
        margins[axis] = (gap, (count + reach) * stride - side - gap)
        groups = tf.reshape(tf.pad(x, margins, constant_values=-math.inf), (*before, count + reach, stride, *after))
        places = (divmod(offset, stride) for offset in range(size))
        x = reduce(tf.maximum, (groups[(*[slice(None)] * axis, slice(i, i + count), j)] for i, j in places))
    return x


OPS = SimpleNamespace(
    **vars(tensorflow_ops)
    | {
        "matmul": lambda x, y: _dense(x, y) if len(x.shape) == 2 else x @ y,
        "argmax": tensorflow_ops.argmax_by_comparing,
        "max_pool": _max_pool,
    },
    **{function.__name__: function for function in (vjp, push_forward, scan, summed_outer, times_transpose)},
    custom_gradient=custom_gradient,
    take=tf.gather,
    cast=tf.cast,
)
