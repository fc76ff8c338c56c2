"""The TRPO update (Schulman et al. 2015): a natural-gradient step within a KL bound, then a fit of the critic."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..native.addresses import aligned
from ..network.agent import Agent
from ..network.compiled import Deferred
from ..parallel.adam import Adam
from ..parallel.group import Group
from ..rollout.sequences import Sequences
from .advantage_statistics import Standard
from .settings import TrustRegionSettings
from .summation import Summation, shuffled, width_for, width_for_all

GAIN_SUMS = Deferred("learner.traced.trust_region", "gain_sums")
FISHER_SUMS = Deferred("learner.traced.trust_region", "fisher_sums")
VALUE_SUMS = Deferred("learner.traced.trust_region", "value_sums")
KL_SUMS = Deferred("learner.traced.trust_region", "kl_sums")

KL_TOLERANCE = 1.5
STATISTICS_SHARE = 0.04  # of max_kl: a fifth of a step's length
_FISHER_STRIDE = 5
_BACKTRACKS = 10
_VALUE_BATCH_STEPS = 128


class Outcome(NamedTuple):
    surrogate: float
    entropy: float
    kl: float
    step_fraction: float = 0.0  # of the full natural-gradient step
    skipped: str | None = None  # why the policy was left as it was
    value_loss: float = math.nan


def restrain_statistics(earlier: np.ndarray, agent: Agent, data: Sequences, max_kl: float, group: Group) -> float:
    """Take the statistics part of the way back to the `earlier` parameters' if they have moved the policy too far.

    Returns the KL that remains. Left alone, statistics shift the policy, which shifts the observations and so the
    statistics again, faster than steps within the trust region can undo it.
    """
    if np.array_equal(earlier, agent.flat):
        return 0.0
    rows = np.arange(data.valid.shape[1])
    divergence = Summation(KL_SUMS, agent, data, width_for_all(agent, data, len(rows)), group, earlier)
    kl, count = divergence(rows).tolist()
    if kl > (allowed := STATISTICS_SHARE * max_kl * count):
        agent.flat[:] = earlier + math.sqrt(allowed / kl) * (agent.flat - earlier)  # a small KL is quadratic
        kl = float(divergence(rows)[0])
    return kl / count


def update(
    agent: Agent,
    adam: Adam,
    data: Sequences,
    standard: Standard,
    settings: TrustRegionSettings,
    group: Group,
    rng: np.random.Generator,
    size: int,
) -> Outcome:
    """Update on the sequences of `size` environments."""
    outcome = _step_policy(agent, data, standard, settings, group, rng, size)
    return outcome._replace(value_loss=_fit_values(agent, adam, data, settings, group, rng, size))


def conjugate_gradient(product: Callable[[np.ndarray], np.ndarray], target: np.ndarray, iterations: int) -> np.ndarray:
    """Approach the x with `product(x) = target`, stopping where the curvature is not positive."""
    solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    squared = float(residual @ residual)
    for _ in range(iterations):
        image = product(direction)
        curvature = float(direction @ image)
        if not 0 < curvature < math.inf:
            break
        solution += squared / curvature * direction
        residual -= squared / curvature * image
        previous, squared = squared, float(residual @ residual)
        if squared < 1e-10:
            break
        direction = residual + squared / previous * direction
    return solution


def _step_policy(
    agent: Agent,
    data: Sequences,
    standard: Standard,
    settings: TrustRegionSettings,
    group: Group,
    rng: np.random.Generator,
    size: int,
) -> Outcome:
    parameters = agent.flat[agent.network.layout.policy]
    end, everything = len(parameters), np.arange(data.valid.shape[1])
    numbers = np.array([standard.mean, standard.deviation, settings.entropy_coefficient], np.float32)
    gains = Summation(GAIN_SUMS, agent, data, width_for_all(agent, data, len(everything)), group, numbers)
    sums = gains(everything)
    count = float(sums[-1])
    if count == 0:
        return Outcome(math.nan, math.nan, math.nan, skipped="no step counts")
    gains.squared_norm(sums, end, everything, size)
    gradient, before = sums[:end] / count, Outcome(*(sums[end:-1] / count).tolist())
    if np.abs(gradient).max() <= 1e-8:
        return before._replace(skipped="the gradient is zero")
    product = _damped_fisher(agent, data, settings.cg_damping, group, rng, size)
    direction = conjugate_gradient(product, gradient, settings.cg_iterations)
    curvature = float(direction @ product(direction))
    if not 0 < curvature < math.inf:
        return before._replace(skipped=f"the curvature is {curvature:g}")
    opening, step = parameters.copy(), direction * math.sqrt(2 * settings.max_kl / curvature)
    for fraction in (0.5**halvings for halvings in range(_BACKTRACKS)):
        parameters[:] = opening + fraction * step
        after = Outcome(*(gains(everything)[end:-1] / count).tolist())._replace(step_fraction=fraction)
        gain = after.surrogate - before.surrogate + settings.entropy_coefficient * (after.entropy - before.entropy)
        if 0 <= gain < math.inf and after.kl <= KL_TOLERANCE * settings.max_kl:
            return after
    parameters[:] = opening
    return before._replace(skipped="the line search found no better policy within the KL bound")


def _damped_fisher(
    agent: Agent, data: Sequences, damping: float, group: Group, rng: np.random.Generator, size: int
) -> Callable[[np.ndarray], np.ndarray]:
    """The product on a fifth of the sequences; without memory, on every fifth step of each environment."""
    count = data.valid.shape[1]
    if agent.network.recurrent or not data.valid.all():
        # Steps that count may recur with any period, which a fixed stride could miss entirely.
        order = rng.permutation(count)
        rows = order[np.argsort(~data.valid.any(0)[order], kind="stable")][: -(-count // _FISHER_STRIDE)]
    else:
        rows = np.arange(count).reshape(-1, size)[::_FISHER_STRIDE].ravel()
    vector = aligned((agent.network.layout.policy.stop,))
    fisher = Summation(FISHER_SUMS, agent, data, width_for_all(agent, data, len(rows)), group, vector)

    def product(direction: np.ndarray) -> np.ndarray:
        vector[:] = direction
        sums = fisher(rows)
        return sums[:-1] / sums[-1] + damping * direction

    return product


def _fit_values(
    agent: Agent,
    adam: Adam,
    data: Sequences,
    settings: TrustRegionSettings,
    group: Group,
    rng: np.random.Generator,
    size: int,
) -> float:
    """Returns the last epoch's mean error."""
    parameters, width = agent.flat[agent.network.layout.value], width_for(_VALUE_BATCH_STEPS, data)
    errors, totals = Summation(VALUE_SUMS, agent, data, width, group), np.zeros(2)
    step = adam.bind(parameters, errors.sums)
    for _ in range(settings.value_epochs):
        totals = np.zeros(2)
        for rows in shuffled(data, width, rng):
            sums = errors(rows)
            if sums[-1]:
                errors.squared_norm(sums, len(parameters), rows, size)
                step(settings.value_stepsize, scale=1 / float(sums[-1]))
                totals += sums[-2:]
    return float(totals[0] / totals[1]) if totals[1] else math.nan
