"""The PPO update (Schulman et al. 2017), which PPO1 and PPO2 share."""

import math
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from ..native.addresses import aligned
from ..network import tensorflow_ops as ops
from ..network.agent import Agent
from ..network.definition import Network
from ..network.parameters import Role
from ..network.tensorflow_runtime import Tensor, tf
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from . import losses
from .advantage_statistics import Standard, of_minibatches
from .minibatch import gradient_of, masked_sum, packed, run, select, trained
from .settings import PPOSettings
from .summation import Summation, shuffled, width_for

TERMS = ("policy", "value", "entropy", "kl", "approximate_kl", "clip_fraction", "separation")
_NO_CLIP = 1e30


class Knobs(NamedTuple):
    """What changes between calls, and so is passed as a tensor. One diversity coefficient per peer follows."""

    advantage_mean: Any
    advantage_deviation: Any
    clip: Any
    value_clip: Any
    entropy_coefficient: Any
    value_coefficient: Any
    separation_coefficient: Any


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
        head, values, _ = run(network, weights, batch, Role.POLICY, Role.VALUE)
        log_probability = distribution.log_probability(ops, head, batch.actions)
        log_ratio = losses.bounded(log_probability - old_log_probability)
        ratio = tf.exp(log_ratio)
        policy = losses.clipped_surrogate(ratio, advantages, knobs.clip)
        value = losses.clipped_value_error(values, batch.values, batch.returns, knobs.value_clip)
        entropy = distribution.entropy(ops, head)
        loss = policy + knobs.value_coefficient * value - knobs.entropy_coefficient * entropy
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


def update(
    agent: Agent,
    adam: Adam,
    data: Sequences,
    standard: Standard | None,
    settings: PPOSettings,
    group: Group,
    rng: np.random.Generator,
    size: int,
) -> list[dict[str, float]]:
    """Run the epochs on the sequences of `size` environments. Returns each epoch's mean TERMS and "diversity".

    Advantages are standardised by `standard`, or without one by each minibatch's own.
    """
    parameters = agent.flat[agent.network.layout.trainable]
    width, peers = width_for(settings.batch_steps, data), 0 if data.peer_heads is None else data.peer_heads.shape[2]
    numbers = aligned((len(Knobs._fields) + peers,))
    value_clip = _NO_CLIP if settings.value_clip is None else min(settings.value_clip, _NO_CLIP)
    coefficients = (settings.entropy_coefficient, settings.value_coefficient, settings.separation_coefficient)
    numbers[: len(Knobs._fields)] = Knobs(0, 1, settings.clip, value_clip, *coefficients)
    diversity = numbers[len(Knobs._fields) :]
    summation = Summation(loss_sums, agent, data, width, group, numbers)
    epochs = [list(shuffled(data, width, rng)) for _ in range(settings.epochs)]
    standards = repeat(standard) if standard else iter(of_minibatches(data, list(chain(*epochs)), group))
    end, step, history = len(parameters), adam.bind(parameters, summation.sums), []
    for minibatches in epochs:
        history.append(np.zeros(len(TERMS) + peers + 1))
        for rows in minibatches:
            numbers[0], numbers[1], _ = next(standards)
            sums = _with_capped_diversity(summation, rows, diversity, settings) if peers else summation(rows)
            count = float(sums[-1])
            if count == 0:
                continue
            norm = math.sqrt(summation.squared_norm(sums, end, rows, size)) / count
            history[-1] += sums[end:]
            if settings.target_kl is not None and sums[end + TERMS.index("kl")] > 1.5 * settings.target_kl * count:
                return [_means(sums) for sums in history]
            shrink = 1.0 if settings.max_grad_norm is None else min(1.0, settings.max_grad_norm / max(norm, 1e-30))
            step(settings.stepsize, scale=shrink / count)
    return [_means(sums) for sums in history]


def _with_capped_diversity(
    summation: Summation, rows: np.ndarray, coefficients: np.ndarray, settings: PPOSettings
) -> np.ndarray:
    """A peer's term is capped as a mean over all ranks, so only a first pass tells whether it has a gradient."""
    coefficients[:] = settings.diversity_coefficient
    sums = summation(rows)
    capped = sums[-1 - len(coefficients) : -1] > losses.PEER_TERM_CAP * sums[-1]
    if not capped.any():
        return sums
    coefficients[capped] = 0
    return summation(rows)


def _means(sums: np.ndarray) -> dict[str, float]:
    *totals, count = sums.tolist()
    means = [total / count if count else math.nan for total in totals]
    diversity = sum((min(gap, losses.PEER_TERM_CAP) for gap in means[len(TERMS) :]), 0.0)
    return dict(zip(TERMS, means, strict=False), diversity=diversity)
