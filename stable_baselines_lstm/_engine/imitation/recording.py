"""Recorded steps as the sequences that cloning learns from."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...losses import Array, Batch, Cloning, Loss, Ops, Outputs
from .. import numpy_ops
from ..addresses import aligned
from ..aliases import Arguments
from ..learning.learner import Means
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..ops import on_host
from ..parallel.group import Group
from ..rollout.sequences import Sequences, fold
from ..trees import mapped, rows_of
from .episodes import Episodes, shown_to

LABELS = "labels"  # the column of the actions to imitate

_LEAST_NOISE = 0.2  # as a share of the actions' standard deviation


@dataclass(frozen=True)
class LabelCloning(Cloning):
    """The batch's `actions` feed `previous_action`, and are not always those to imitate."""

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return super().per_step(ops, batch._replace(actions=batch.columns[LABELS]), outputs)


@dataclass(frozen=True)
class RealError(Loss):
    """The mean squared error of the likeliest action's real numbers. It is only measured."""

    name: ClassVar = "real_error"
    trains: ClassVar = False

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        distribution = outputs.network.distribution
        labels = batch.columns[LABELS]
        error = ops.to_float(distribution.choose(ops, outputs.policy_given(labels), None)) - ops.to_float(labels)
        is_real = np.zeros(distribution.action_size, np.float32)
        for part in distribution.parts():
            is_real[part.columns] = not part.distribution.mask_size
        return ops.total(error * error * is_real) / max(float(is_real.sum()), 1.0)


def cloning_losses(network: Network) -> list[Loss]:
    has_reals = np.dtype(network.distribution.action_dtype).kind == "f"
    return [LabelCloning(), RealError()] if has_reals else [LabelCloning()]


def exploration_noise(labels: np.ndarray, means: Means, group: Group) -> np.ndarray:
    """Collective. [action size]: the clone's own error, but enough to go on exploring. It matters only for a Box."""
    rows = labels.astype(np.float64)
    count, total, squares = group.sum(np.array([np.ones_like(rows).sum(0), rows.sum(0), np.square(rows).sum(0)]))
    variance = squares / np.maximum(count, 1) - np.square(total / np.maximum(count, 1))
    return np.sqrt(
        np.maximum(means.terms.get(RealError.name, 0.0) if count[0] else np.inf, _LEAST_NOISE**2 * variance + 1e-12)
    )


class Recording:
    """Some of the `steps` of fitted episodes, as the network is shown them."""

    def __init__(self, bound: BoundNetwork, episodes: Episodes, steps: np.ndarray, length: int) -> None:
        self._bound = bound
        self._steps = steps
        self._actions = episodes.actions[steps]
        starts = episodes.starts[steps]
        everything = np.ones(len(steps), bool)
        per_step: Arguments = {
            "observations": shown_to(bound, rows_of(episodes.observations, steps)),
            "actions": self._actions,
            "starts": starts,
            "present": everything,
            "valid": everything if episodes.valid is None else episodes.valid[steps],
            "columns": {LABELS: self._actions},
        }
        if episodes.legal is not None:
            per_step["legal"] = episodes.legal[steps]
        has_previous_action = bound.network.architecture.previous_action
        self._repetition = _repetition(bound.network, self._actions, starts) if has_previous_action else 0.0
        folded = mapped(lambda array: fold(array[:, None], length), per_step)
        self.sequences = Sequences(**folded, state=aligned((-(-len(steps) // length), bound.network.state_size)))

    def folded(self, column: np.ndarray) -> np.ndarray:
        """[L, B, ...], from a row for each step of the episodes."""
        return fold(column[self._steps, None], len(self.sequences.valid))

    def refreshed(self, rng: np.random.Generator | None = None) -> Sequences:
        """With the memory before each sequence under the present weights. Each may need the one before it.

        Where an expert's actions change slowly, a clone that is fed the last one learns to repeat it, and fails once it
        is fed its own (Wen et al. 2020). So with `rng`, that share of them is replaced by those of random steps.
        """
        data = self.sequences
        actions = self._actions
        if self._repetition:
            if rng is not None:
                is_replaced = rng.random((len(actions), 1)) < self._repetition
                actions = np.where(is_replaced, rng.permutation(actions), actions)
            fold(actions[:, None], len(data.valid), into=data.actions)
        states = data.state
        self_contained = data.starts.max(0, initial=False)
        rows = np.flatnonzero(self_contained[:-1] & bool(states.size))
        while len(rows):
            observations = {name: array[:, rows] for name, array in data.observations.items()}
            *_, last = self._bound.retrace(
                observations, data.starts[:, rows], data.actions[:, rows], None, states[rows]
            )
            states[rows + 1] = last.state
            rows = rows[rows + 2 < len(states)] + 1
            rows = rows[~self_contained[rows]]
        return data


def _repetition(network: Network, actions: np.ndarray, starts: np.ndarray) -> float:
    """From 0 to 1: how far the last action predicts this one. It is their correlation within episodes."""
    codes = on_host(network.distribution.encode(numpy_ops, actions)).astype(np.float64)
    goes_on = ~starts[1:]
    if not goes_on.any() or not (variance := codes.var(0).sum()):
        return 0.0
    change = np.square(np.diff(codes, axis=0)[goes_on]).mean(0).sum()
    return max(0.0, float(1 - change / (2 * variance)))
