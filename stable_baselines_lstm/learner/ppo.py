"""The PPO update (Schulman et al. 2017), which PPO1 and PPO2 share."""

import math
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from ..native.addresses import aligned
from ..network.agent import Agent
from ..network.compiled import Deferred
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from .advantage_statistics import Standard, of_minibatches
from .settings import PPOSettings
from .summation import Summation, shuffled, width_for

TERMS = ("policy", "value", "entropy", "kl", "approximate_kl", "clip_fraction", "separation")
LOSS_SUMS = Deferred("learner.traced.ppo", "loss_sums")
PEER_TERM_CAP = 5.0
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
    summation = Summation(LOSS_SUMS, agent, data, width, group, numbers)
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
    capped = sums[-1 - len(coefficients) : -1] > PEER_TERM_CAP * sums[-1]
    if not capped.any():
        return sums
    coefficients[capped] = 0
    return summation(rows)


def _means(sums: np.ndarray) -> dict[str, float]:
    *totals, count = sums.tolist()
    means = [total / count if count else math.nan for total in totals]
    diversity = sum((min(gap, PEER_TERM_CAP) for gap in means[len(TERMS) :]), 0.0)
    return dict(zip(TERMS, means, strict=False), diversity=diversity)
