"""The LSTM's loop over time, with its gradient written by hand.

Autodiff through a loop computes the weights' gradients at every step. Here a loop carries only the two state
gradients, and everything else is one large operation before or after it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...network import lstm
from ...network import tensorflow_ops as ops
from ...network.tensorflow_runtime import Tensor, tf
from .products import summed_outer, through_transpose


def unroll(_ops: Any, weights: lstm.Recurrence, projected: Tensor, keep: Tensor, cell: Tensor, hidden: Tensor) -> Any:
    """The `Recur` for whole sequences. No gradient reaches the first state, and the last is not returned."""
    rows, width = cell.shape
    keep = tf.reshape(keep, (-1, rows, 1))
    layer_norm = weights.cell_gain is not None

    @tf.custom_gradient
    def run(projected: Tensor, *_trained: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        def advance(state: Any, inputs: Any) -> Any:
            step = lstm.step(ops, weights, *inputs, *state)
            return step[:2], [step.cell, step.gates, step.recurrent] if layer_norm else [step.cell, step.gates]

        cells, gates, *recurrent = _scan(advance, (cell, hidden), (projected, keep))
        # Cheaper than keeping them at each step, since the gradient needs the squashed cells anyway.
        hiddens = gates[..., 2 * width : 3 * width] * lstm.squash(ops, weights, cells)

        def backward(d_hiddens: Tensor) -> list[Tensor]:
            slopes = _slopes(weights, keep, _before(cell, cells) * keep, cells, gates, *recurrent)
            d_gates, *normed = _sweep_back(weights, slopes, d_hiddens)
            d_recurrent = normed[0] if layer_norm else d_gates
            entering = tf.reshape(_before(hidden, hiddens) * keep, (-1, width))
            d_kernel = summed_outer(entering, tf.reshape(d_recurrent, (-1, 4 * width)))
            if not layer_norm:
                return [d_gates, d_kernel]
            per_step = [d_gates * slopes.recurrent_norm[0], normed[1] * slopes.cell_norm[0], normed[1]]
            return [d_gates, d_kernel, *(tf.reduce_sum(one, (0, 1)) for one in per_step)]

        return hiddens, backward

    hiddens = run(tf.reshape(projected, (-1, rows, 4 * width)), *(one for one in weights if one is not None))
    return tf.reshape(hiddens, (-1, width)), None, None


class _Slopes(NamedTuple):
    """Each step's local derivatives, [L, B, ...]."""

    keep: Tensor
    carry: Tensor  # of the cell by the previous cell
    squash: Tensor  # of the hidden state by the (normalised) cell
    gates: Tensor  # by each gate's input: of the hidden state for the output gate, of the cell for the others
    cell_norm: Any  # `lstm.normalize` of the cell; () without layer norm
    recurrent_norm: Any


def _slopes(
    weights: lstm.Recurrence, keep: Tensor, entering: Tensor, cells: Tensor, gates: Tensor, recurrent: Tensor = None
) -> _Slopes:
    i, f, o, g = tf.split(gates, 4, axis=-1)
    squashed = lstm.squash(ops, weights, cells)
    by_gate = tf.concat([g * i * (1 - i), entering * f * (1 - f), squashed * o * (1 - o), i * (1 - g * g)], axis=-1)
    norms = ((), ()) if recurrent is None else (lstm.normalize(ops, cells), lstm.normalize(ops, recurrent))
    return _Slopes(keep, f * keep, o * (1 - squashed * squashed), by_gate, *norms)


def _sweep_back(weights: lstm.Recurrence, slopes: _Slopes, d_hiddens: Tensor) -> Any:
    """The gradient at the gates' inputs; with layer norm also at the recurrent product and at the normalised cell.

    This is linear in `d_hiddens`. Its own gradient is therefore its transpose, a sweep forward in time, through which
    TRPO gets Jacobian-vector products.
    """
    layer_norm = weights.cell_gain is not None
    zeros, to_hidden = tf.zeros(d_hiddens.shape[1:]), through_transpose(weights.hidden_kernel)

    def back(state: Any, inputs: Any) -> Any:
        (d_cell, d_hidden), (at, d_output) = state, inputs
        d_hidden += d_output
        d_normed = d_hidden * at.squash
        d_cell += _through_norm(d_normed * weights.cell_gain, *at.cell_norm) if layer_norm else d_normed
        d_gates = tf.concat([d_cell, d_cell, d_hidden, d_cell], axis=-1) * at.gates
        d_recurrent = _through_norm(d_gates * weights.hidden_gain, *at.recurrent_norm) if layer_norm else d_gates
        earlier = (d_cell * at.carry, to_hidden(d_recurrent) * at.keep)
        return earlier, [d_gates, d_recurrent, d_normed] if layer_norm else [d_gates]

    def forth(state: Any, inputs: Any) -> Any:
        (cell, hidden), (at, gates, *direct) = state, inputs
        recurrent = (hidden * at.keep) @ weights.hidden_kernel
        if layer_norm:
            recurrent = _through_norm(recurrent + direct[0], *at.recurrent_norm) * weights.hidden_gain
        i, f, o, g = tf.split((gates + recurrent) * at.gates, 4, axis=-1)
        cell = cell * at.carry + i + f + g
        normed = _through_norm(cell, *at.cell_norm) * weights.cell_gain + direct[1] if layer_norm else cell
        hidden = normed * at.squash + o
        return (cell, hidden), [hidden]

    @tf.custom_gradient
    def sweep(d_hiddens: Tensor) -> Any:
        results = _scan(back, (zeros, zeros), (slopes, d_hiddens), reverse=True)
        return results, lambda *tangents: _scan(forth, (zeros, zeros), (slopes, *tangents))[0]

    return tf.nest.flatten(sweep(d_hiddens))


def _through_norm(x: Tensor, normed: Tensor, deviation: Tensor) -> Tensor:
    """`x` times the Jacobian of `lstm.normalize`, which is symmetric."""
    along = tf.reduce_mean(x * normed, axis=-1, keepdims=True)
    return (x - tf.reduce_mean(x, axis=-1, keepdims=True) - normed * along) / deviation


def _before(first: Tensor, steps: Tensor) -> Tensor:
    return tf.concat([first[None], steps[:-1]], axis=0)


def _scan(body: Callable[[Any, Any], Any], state: Any, inputs: Any, reverse: bool = False) -> list[Tensor]:
    """Run `state, outputs = body(state, inputs[t])` over the first axis, and stack the outputs."""
    length = tf.nest.flatten(inputs)[0].shape[0]

    def at(t: Any) -> Any:
        return tf.nest.map_structure(lambda x: tf.gather(x, t), inputs)

    # Traced only for its shapes; nothing uses the result, so it is never computed.
    shapes = [output.shape for output in body(state, at(0))[1]]
    stacks = [tf.TensorArray(tf.float32, length, element_shape=shape) for shape in shapes]

    def loop(count: Tensor, state: Any, stacks: list[Any]) -> Any:
        t = length - 1 - count if reverse else count
        state, outputs = body(state, at(t))
        return count + 1, tuple(state), [stack.write(t, one) for stack, one in zip(stacks, outputs, strict=True)]

    stacks = tf.while_loop(
        lambda count, *_: count < length, loop, (0, tuple(state), stacks), maximum_iterations=length
    )[2]
    return [stack.stack() for stack in stacks]
