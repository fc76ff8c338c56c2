"""How far ahead an action gets credit, as measured in training. This is `lam="auto"`.

There are four estimates of the advantage: the step's own reward, and GAE with each of `LAMBDAS`. The last has the least
bias and the most noise. They are mixed so that the policy gradient has the least mean squared error. Noise is how
the gradient differs between groups of sequences, and bias is how it differs from the last estimate's in all of them.
"""

import itertools
import math
from functools import cache

import numpy as np

from ..network.definition import Network
from ..ops import Array, TrainingOps
from ..rollout.advantages import value_targets
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences, cut, select
from .gradients import packed, run
from .learner import Learner

LAMBDAS = (0.0, 0.7, 0.95)
_ESTIMATES = 1 + len(LAMBDAS)
_LEAST_BIASED = np.eye(_ESTIMATES)[-1]
_GROUPS = 4
_DECAY = 0.95  # of the running sums, in each iteration
# A bias may hide in the noise. One rollout is taken to show none below this share of it, and n rollouts 1/√n of that.
_UNSEEN_BIAS = 0.3
_PARTS = 20  # shares are multiples of one in so many


def advantages_and_returns(
    learner: Learner, segment: Segment, stream_weights: np.ndarray, reward_unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The mixed advantages [T, N], and the critic's targets [T, N, K], which are the least biased ones."""
    returns = [value_targets(segment, learner.rollout_config.streams, lam) for lam in LAMBDAS]
    by_stream = [segment.rewards, *(one - segment.values[:-1] for one in returns)]
    estimates = np.stack([one @ stream_weights for one in by_stream], axis=-1)
    shares = _mixture(learner, segment, estimates / reward_unit)
    learner.log["credit/own_reward"] = float(shares[0])
    learner.log["credit/lam"] = float(np.average(LAMBDAS, weights=shares[1:]))
    return estimates @ shares, returns[-1]


def _mixture(learner: Learner, segment: Segment, estimates: np.ndarray) -> np.ndarray:
    """The shares [4], which sum to 1, of the `estimates` [T, N, 4]."""
    moments = learner.state.buffer("credit/moments", (2, _ESTIMATES, _ESTIMATES), dtype=np.float64)
    rollouts = learner.state.buffer("credit/rollouts", (), dtype=np.float64)
    if (measured := signal_and_noise(_gradients_by_group(learner, segment, estimates))) is not None:
        moments[...] = _DECAY * moments + measured
        rollouts[...] = _DECAY * rollouts + 1
    signal, noise = moments
    return best_mixture(signal, noise, float(rollouts)) if rollouts else _LEAST_BIASED


def signal_and_noise(gradients: np.ndarray) -> np.ndarray | None:
    """From [groups, 4, size]: the inner products [4, 4] of the true gradients, and those of the errors of their means.

    Both are in units of the largest noise, so that every rollout counts alike. None if nothing can be told.
    """
    groups = len(gradients)
    if groups < 2:
        return None
    mean = gradients.mean(0)
    noise = np.einsum("gis,gjs->ij", gradients - mean, gradients - mean) / (groups * (groups - 1))
    unit = noise.max()
    return np.array([mean @ mean.T - noise, noise]) / unit if 0 < unit < math.inf else None


def best_mixture(signal: np.ndarray, noise: np.ndarray, rollouts: float) -> np.ndarray:
    """The shares with the least squared bias plus variance."""
    mixtures = _mixtures()
    shortfalls = mixtures - _LEAST_BIASED
    seen_bias = np.maximum(_squared(shortfalls, signal), 0)
    unseen_bias = _UNSEEN_BIAS / math.sqrt(rollouts) * _squared(shortfalls, noise)
    return mixtures[np.argmin(seen_bias + unseen_bias + _squared(mixtures, noise))]


@cache
def _mixtures() -> np.ndarray:
    """Those to choose among. Each has some of the last estimate, so no delayed effect is ever ignored."""
    others = itertools.product(range(_PARTS), repeat=_ESTIMATES - 1)
    return np.array([(*parts, _PARTS - sum(parts)) for parts in others if sum(parts) < _PARTS]) / _PARTS


def _squared(mixtures: np.ndarray, products: np.ndarray) -> np.ndarray:
    return np.einsum("mi,mi->m", mixtures @ products, mixtures)


def _gradients_by_group(learner: Learner, segment: Segment, estimates: np.ndarray) -> np.ndarray:
    counted = segment.valid[..., None]
    *totals, steps = learner.group.sum(np.append(np.where(counted, estimates, 0).sum((0, 1)), counted.sum()))
    centred = estimates - np.array(totals) / max(steps, 1)
    length = learner.rollout_config.sequence_length
    data = learner.cache["credit"] = cut(segment, length, learner.cache.get("credit"), returns=centred)
    count = data.valid.shape[1]
    groups = min(_GROUPS, count)
    rows = np.arange(count - count % groups).reshape(-1, groups).T
    means = [learner.mean_of(_last_layer_gradients, data, one, np.zeros(0)) for one in rows]
    return np.array(means, np.float64).reshape(groups, _ESTIMATES, -1)


def _last_layer_gradients(
    ops: TrainingOps, network: Network, flat: Array, data: Sequences, rows: Array, _: Array
) -> Array:
    """Σ estimate · features ⊗ ∇ log π. It stands in for the whole gradient, and needs no backward pass."""
    batch = select(ops, data, rows)
    outputs = run(ops, network, network.layout.unpack(ops, flat), batch)
    _, pull_back = ops.vjp(lambda head: outputs.log_probability(batch.actions, head), batch.heads)
    score = ops.where(batch.valid[:, None], pull_back(ops.to_float(batch.valid)), 0.0)
    weighted = ops.concat([score * batch.returns[:, k : k + 1] for k in range(_ESTIMATES)])
    return packed(ops, {"gradients": ops.summed_outer(weighted, outputs.features())}, batch.valid)
