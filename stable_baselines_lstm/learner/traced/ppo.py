"""PPO's loss and its gradient."""

from ...network import tensorflow_ops as ops
from ...network.definition import Network
from ...network.parameters import Role
from ...network.tensorflow_runtime import Tensor, tf
from ...rollout.sequences import Sequences
from ..ppo import Knobs
from . import losses
from .minibatch import gradient_of, masked_sum, packed, run, select, trained


def loss_sums(network: Network, flat: Tensor, data: Sequences, rows: Tensor, numbers: Tensor) -> Tensor:
    """Masked sums of the loss's gradient, of TERMS, and of each peer's probability gap."""
    scalars = tf.unstack(numbers)
    knobs, diversity_coefficients = Knobs(*scalars[: len(Knobs._fields)]), scalars[len(Knobs._fields) :]
    distribution, batch = network.distribution, select(data, rows)
    weights, sources = trained(network, flat, Role.POLICY, Role.VALUE)
    peers = [] if batch.peer_heads is None else tf.unstack(batch.peer_heads, axis=1)
    advantages = (batch.advantages - knobs.advantage_mean) / knobs.advantage_deviation
    old_log_probability = distribution.log_probability(ops, batch.heads, batch.actions)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        head, values, _, penalty = run(network, weights, batch, Role.POLICY, Role.VALUE)
        log_probability = distribution.log_probability(ops, head, batch.actions)
        log_ratio = losses.bounded(log_probability - old_log_probability)
        ratio = tf.exp(log_ratio)
        policy = losses.clipped_surrogate(ratio, advantages, knobs.clip)
        value = losses.clipped_value_error(values, batch.values, batch.returns, knobs.value_clip)
        entropy = distribution.entropy(ops, head)
        loss = policy + knobs.value_coefficient * value - knobs.entropy_coefficient * entropy + penalty
        separation, gaps = tf.zeros_like(loss), []
        for peer, coefficient in zip(peers, diversity_coefficients, strict=True):
            gaps.append(losses.probability_gap(log_probability, distribution.log_probability(ops, peer, batch.actions)))
            closeness = losses.closeness(distribution.kl(ops, head, peer))
            loss += knobs.separation_coefficient * closeness - coefficient * gaps[-1]
            separation += closeness
        total = masked_sum(batch.valid, loss)
    clipped, approximate_kl = ops.to_float(tf.abs(ratio - 1) > knobs.clip), 0.5 * tf.square(log_ratio)
    terms = [policy, value, entropy, distribution.kl(ops, batch.heads, head), approximate_kl, clipped, separation]
    return packed(gradient_of(tape, total, sources), batch.valid, [*terms, *gaps])
