"""The LSTM cell, in upstream's layout: state [c, h], gates i, f, o, g. Layer norm follows Ba et al. 2016."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .numpy_ops import Array, Ops
from .parameters import orthogonal
from .scope import ONE, Scope

_NORM_EPSILON = 1e-5


class Recurrence(NamedTuple):
    """The weights that are needed inside the loop over time. The last three are None without layer norm."""

    hidden_kernel: Array  # [H, 4H]
    hidden_gain: Array  # [4H]
    cell_gain: Array  # [H]
    cell_bias: Array  # [H]


class Step(NamedTuple):
    cell: Array  # [B, H]
    hidden: Array  # [B, H]
    gates: Array  # [B, 4H], activated
    recurrent: Array  # [B, 4H]: the previous hidden state through its kernel


# (ops, weights, projected inputs, keep, cell, hidden) -> (outputs, last cell, last hidden)
Recur = Callable[[Ops, Recurrence, Array, Array, Array, Array], tuple[Array, Array, Array]]


def project(scope: Scope, x: Array, width: int, layer_norm: bool) -> tuple[Array, Recurrence]:
    """All that the gates get from the input and the biases, which needs no loop over time."""
    scope, gates = scope.within("lstm1"), (4 * width,)
    projected = scope.ops.matmul(x, scope.weight("wx", (x.shape[1], *gates), orthogonal(1.0)))
    kernel = scope.weight("wh", (width, *gates), orthogonal(1.0))
    bias = scope.weight("b", gates)
    if not layer_norm:
        return projected + bias, Recurrence(kernel, None, None, None)
    input_gain, input_bias = scope.weight("gx", gates, ONE), scope.weight("bx", gates)
    hidden_gain, hidden_bias = scope.weight("gh", gates, ONE), scope.weight("bh", gates)
    weights = Recurrence(kernel, hidden_gain, scope.weight("gc", (width,), ONE), scope.weight("bc", (width,)))
    return normalize(scope.ops, projected)[0] * input_gain + (bias + input_bias + hidden_bias), weights


def step(ops: Ops, weights: Recurrence, projected: Array, keep: Array, cell: Array, hidden: Array) -> Step:
    """`keep` [B, 1] is 0 where an episode opens, and 1 elsewhere; None if the caller has cleared the memory."""
    width = cell.shape[1]
    if keep is not None:
        cell, hidden = cell * keep, hidden * keep
    recurrent = hidden @ weights.hidden_kernel
    normed = recurrent if weights.hidden_gain is None else normalize(ops, recurrent)[0] * weights.hidden_gain
    scale, shift = _gate_constants(width)
    gates = ops.tanh((projected + normed) * scale) * scale + shift
    input_gate, forget_gate, output_gate, candidate = ops.split(gates, [width] * 4)
    cell = forget_gate * cell + input_gate * candidate
    return Step(cell, output_gate * squash(ops, weights, cell), gates, recurrent)


def once(ops: Ops, weights: Recurrence, projected: Array, keep: Array, cell: Array, hidden: Array) -> tuple[Array, ...]:
    """The `Recur` for a single step."""
    cell, hidden, _, _ = step(ops, weights, projected, keep, cell, hidden)
    return hidden, cell, hidden


def squash(ops: Ops, weights: Recurrence, cell: Array) -> Array:
    if weights.cell_gain is None:
        return ops.tanh(cell)
    return ops.tanh(normalize(ops, cell)[0] * weights.cell_gain + weights.cell_bias)


def normalize(ops: Ops, x: Array) -> tuple[Array, Array]:
    """`x` standardised along its last axis, and the deviation that it was divided by."""
    share = 1.0 / x.shape[-1]
    centred = x - ops.total(x, keepdims=True) * share
    deviation = ops.sqrt(ops.total(centred * centred, keepdims=True) * share + _NORM_EPSILON)
    return centred / deviation, deviation


@cache
def _gate_constants(width: int) -> tuple[np.ndarray, np.ndarray]:
    """sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so that one tanh serves all four gates."""
    scale = np.repeat(np.array([0.5, 0.5, 0.5, 1.0], np.float32), width)
    return scale, 1 - scale
