"""The loss of behaviour cloning."""

from ...network import tensorflow_ops as ops
from ...network.definition import Network
from ...network.distributions import Gaussian
from ...network.parameters import Role
from ...network.tensorflow_runtime import Tensor, tf
from ...rollout.sequences import Sequences
from .minibatch import gradient_of, masked_sum, packed, run, select, trained


def cloning_sums(network: Network, flat: Tensor, data: Sequences, rows: Tensor) -> Tensor:
    """Masked sums of the gradient and of the loss: the mean's squared error for a Box, else the cross-entropy."""
    distribution, batch = network.distribution, select(data, rows)
    weights, sources = trained(network, flat, Role.POLICY)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        head, _, _, penalty = run(network, weights, batch, Role.POLICY)
        if isinstance(distribution, Gaussian):
            errors = tf.reduce_mean(tf.square(distribution.choose(ops, head, None) - batch.actions), axis=-1)
        else:
            errors = -distribution.log_probability(ops, head, batch.actions)
        loss = masked_sum(batch.valid, errors + penalty)
    return packed(gradient_of(tape, loss, sources), batch.valid, [errors])
