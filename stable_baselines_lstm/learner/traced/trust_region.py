"""TRPO's gain, Fisher product, value error and KL."""

from ...network import tensorflow_ops as ops
from ...network.definition import Network
from ...network.parameters import Role
from ...network.tensorflow_runtime import Tensor, tf
from ...rollout.sequences import Sequences
from . import losses
from .minibatch import gradient_of, masked_sum, packed, run, select, trained


def gain_sums(network: Network, flat: Tensor, data: Sequences, rows: Tensor, numbers: Tensor) -> Tensor:
    """Masked sums of the gradient of surrogate + c·entropy, then of the surrogate, the entropy and the KL."""
    advantage_mean, advantage_deviation, entropy_coefficient = tf.unstack(numbers)
    distribution, batch = network.distribution, select(data, rows)
    weights, sources = trained(network, flat, Role.POLICY)
    old_log_probability = distribution.log_probability(ops, batch.heads, batch.actions)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        head, _, _, penalty = run(network, weights, batch, Role.POLICY)
        ratio = tf.exp(losses.bounded(distribution.log_probability(ops, head, batch.actions) - old_log_probability))
        surrogate = ratio * (batch.advantages - advantage_mean) / advantage_deviation - penalty
        entropy = distribution.entropy(ops, head)
        gain = masked_sum(batch.valid, surrogate + entropy_coefficient * entropy)
    kl = distribution.kl(ops, batch.heads, head)
    return packed(gradient_of(tape, gain, sources), batch.valid, [surrogate, entropy, kl])


def fisher_sums(network: Network, flat: Tensor, data: Sequences, rows: Tensor, vector: Tensor) -> Tensor:
    """The masked sum of Jᵀ·M·J·v, where J is the head's Jacobian and M the distribution's own Fisher matrix."""
    batch = select(data, rows)
    weights, sources = trained(network, flat, Role.POLICY)
    parts = tf.split(vector, [source.shape.num_elements() for source in sources])
    tangents = [tf.reshape(part, source.shape) for part, source in zip(parts, sources, strict=True)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        head = run(network, weights, batch, Role.POLICY).head
    # The backward pass is linear in its cotangent, so its derivative by that cotangent is J·v.
    cotangent = tf.zeros_like(head)
    with tf.GradientTape() as outer:
        outer.watch(cotangent)
        pulled = gradient_of(tape, head, sources, cotangent)
    along = outer.gradient(pulled, cotangent, tangents)
    weighted = tf.where(batch.valid[:, None], network.distribution.metric(ops, head, along), 0.0)
    return packed(gradient_of(tape, head, sources, weighted), batch.valid)


def value_sums(network: Network, flat: Tensor, data: Sequences, rows: Tensor) -> Tensor:
    """Masked sums of the value error and of its gradient, by those parameters alone that the policy does not use."""
    batch = select(data, rows)
    weights, sources = trained(network, flat, Role.VALUE)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        _, values, _, penalty = run(network, weights, batch, Role.VALUE)
        errors = losses.value_error(values, batch.returns)
        total = masked_sum(batch.valid, errors + penalty)
    return packed(gradient_of(tape, total, sources), batch.valid, [errors])


def kl_sums(network: Network, flat: Tensor, data: Sequences, rows: Tensor, earlier: Tensor) -> Tensor:
    """The masked sum of KL(earlier ‖ present)."""
    batch = select(data, rows)
    heads = [run(network, network.layout.unpack(ops, one), batch, Role.POLICY).head for one in (earlier, flat)]
    return packed([], batch.valid, [network.distribution.kl(ops, *heads)])
