"""Run the network over some of a rollout's sequences, inside a compiled function."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from ...network import tensorflow_ops as ops
from ...network.definition import Inputs, Network, Outputs
from ...network.parameters import Role
from ...network.tensorflow_runtime import Tensor, tf
from ...rollout.sequences import Sequences
from .products import matmul
from .unroll import unroll

_LEARNING_OPS = SimpleNamespace(**{**vars(ops), "matmul": matmul})


def select(data: Sequences, rows: Tensor) -> Sequences:
    """The sequences `rows` [B], as [L·B, ...]. A row of -1 is padding.

    Zero times NaN is NaN, in gradients too, so whatever must not count is overwritten before the network sees it.
    """
    real, rows = rows >= 0, tf.maximum(rows, 0)

    def take(x: Tensor) -> Tensor:
        return tf.reshape(tf.gather(x, rows, axis=1), (-1, *x.shape[2:]))

    def take_where(mask: Tensor, x: Tensor, safe: Any = 0) -> Tensor:
        if x is None:
            return None
        return tf.where(tf.reshape(mask, (-1,) + (1,) * (len(x.shape) - 2)), take(x), tf.cast(safe, x.dtype))

    present = take(data.present) & tf.tile(real, [data.present.shape[0]])
    valid = take(data.valid) & present
    return Sequences(
        observations={
            n: take_where(present, x) if x.dtype.is_floating else take(x) for n, x in data.observations.items()
        },
        actions=take_where(present, data.actions),
        starts=take(data.starts),
        present=present,
        valid=valid,
        legal=take_where(present, data.legal, safe=True),
        state=None if data.state is None else tf.gather(data.state, rows),
        **{name: take_where(valid, getattr(data, name)) for name in _TARGETS},
    )


_TARGETS = ("heads", "advantages", "returns", "values", "peer_heads")


def run(network: Network, weights: Mapping[str, Tensor], batch: Sequences, *roles: Role) -> Outputs:
    """The network's outputs for each step of a selected batch. Episodes reset inside the unroll."""
    previous = None
    if network.architecture.previous_action:
        taken = network.distribution.encode(ops, batch.actions)
        previous = tf.concat([batch.state[:, -taken.shape[1] :], taken[: -batch.state.shape[0]]], axis=0)
    inputs = Inputs(batch.observations, ops.to_float(~batch.starts)[:, None], batch.state, batch.legal)
    return network.forward(_LEARNING_OPS, weights, inputs, unroll, previous, roles)


def trained(network: Network, flat: Tensor, *roles: Role) -> tuple[dict[str, Tensor], list[Tensor]]:
    """All weights by name, and those of `roles` in the flat vector's order."""
    weights = network.layout.unpack(ops, flat)
    return weights, [weights[name] for name in network.layout.names(*roles)]


def masked_sum(valid: Tensor, x: Tensor) -> Tensor:
    return tf.reduce_sum(tf.where(valid, x, 0.0))


def gradient_of(tape: Any, target: Tensor, sources: list[Tensor], cotangent: Tensor = None) -> list[Tensor]:
    return tape.gradient(target, sources, cotangent, unconnected_gradients=tf.UnconnectedGradients.ZERO)


def packed(gradients: Sequence[Tensor], valid: Tensor, terms: Sequence[Tensor] = ()) -> Tensor:
    """[gradient sums, the masked sum of each term [R], count]: one vector, so that one Allreduce carries it all."""
    # One reduction, since each is a kernel to compile.
    sums = tf.reduce_sum(tf.where(valid, tf.stack([*terms, tf.ones(valid.shape)]), 0.0), axis=1)
    return tf.concat([*(tf.reshape(tf.convert_to_tensor(one), (-1,)) for one in gradients), sums], axis=0)
