"""Generative adversarial imitation (Ho and Ermon 2016): TRPO, paid for steps that pass for the expert's."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from .._engine.imitation.episodes import Episodes, shown_to
from .._engine.trees import rows_of
from ..algorithms import Learner, Role, Segment, Sequences
from ..losses import Array, Batch, Loss, Ops, Outputs
from ..trpo_mpi.trpo_mpi import _TRPO, TRPO
from ._config import GAILConfig
from ._discriminator import NAME, Discriminator

_SIDES = {"generator": -1.0, "expert": 1.0}


@dataclass(frozen=True)
class _CrossEntropy(Loss):
    """-log D for the expert's steps, or -log(1 - D) for the policy's. Each side is half of the batch, hence the 2."""

    side: str = "expert"

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.side}_loss"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        logits = _SIDES[self.side] * outputs.values[:, 0]
        return 2 * ops.to_float(batch.columns["side"] == _SIDES[self.side]) * self.of(ops, logits)

    def of(self, ops: Ops, logits: Array) -> Array:
        return ops.softplus(-logits)


@dataclass(frozen=True)
class _Accuracy(_CrossEntropy):
    trains: ClassVar = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.side}_acc"

    def of(self, ops: Ops, logits: Array) -> Array:
        return ops.to_float(logits > 0)


@dataclass(frozen=True)
class _DiscriminatorEntropy(Loss):
    """The entropy of the discriminator's output."""

    name: ClassVar = "adversary_entropy"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        logits = outputs.values[:, 0]
        return ops.softplus(logits) - logits * ops.sigmoid(logits)


class _Expert(NamedTuple):
    """Steps [T, N, ...], as the policy's network takes them."""

    observations: np.ndarray
    actions: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True, kw_only=True)
class GailAlgorithm(_TRPO):
    config: GAILConfig
    discriminator: Discriminator
    expert: Episodes
    window: int  # steps that the discriminator sees together; its memory is empty before each window, on both sides

    def prepare(self, learner: Learner, segment: Segment) -> Sequences:
        steps = _shown_now(learner, segment), segment.actions, segment.starts[:-1]
        segment.rewards[..., 0] = self.discriminator.rewards(learner.state, *steps, self.window) * ~segment.idle
        learner.log |= _learned_return(learner, segment)
        return super().prepare(learner, segment)

    def conclude(self, learner: Learner, segment: Segment, data: Sequences) -> None:
        super().conclude(learner, segment, data)
        if (learner.state.iterations + 1) % self.config.g_step == 0:
            learner.log |= self.train_discriminator(learner, segment, self.expert_steps(learner, *segment.valid.shape))

    def expert_steps(self, learner: Learner, steps: int, environments: int) -> _Expert:
        """[T, N, ...]: windows that open at random steps."""
        count = len(self.expert.starts)
        shape = (-(-steps // self.window), 1, environments)
        openings = learner.rng.choice(count, shape, replace=math.prod(shape) > count)
        indices = (openings + np.arange(self.window)[:, None]).reshape(-1, environments)[:steps] % count
        observations = shown_to(learner.bound, rows_of(self.expert.observations, indices))
        return _Expert(observations["observation"], self.expert.actions[indices], self.expert.starts[indices])

    def train_discriminator(self, learner: Learner, segment: Segment, expert: _Expert) -> dict[str, float]:
        """The expert's steps stand beside the policy's, as so many further environments."""
        own = _shown_now(learner, segment), segment.actions, segment.starts[:-1], segment.valid
        seen, actions, starts, valid = map(np.hstack, zip(own, (*expert, segment.valid), strict=True))
        self.discriminator.count(learner.state, seen[valid], learner.group.sum)
        network = self.discriminator.network
        environments = segment.valid.shape[1]
        discriminator_learner = learner.beside(NAME, network, self.discriminator.flat(learner.state), self.window)
        both = replace(
            segment,
            observations=self.discriminator.inputs(learner.state, seen, actions),
            actions=actions,
            heads=np.zeros((*valid.shape, 0)),
            starts=np.vstack([starts, starts[:1]]),
            valid=valid,
            legal=None,
            states=np.zeros((-(-len(valid) // self.window), valid.shape[1], network.state_size)),
        )
        sides = np.broadcast_to(np.repeat(list(_SIDES.values()), environments), valid.shape)
        data = discriminator_learner.sequences(both, columns={"side": sides})
        order = learner.rng.permutation(np.flatnonzero(data.columns["side"][0] == _SIDES["generator"]))
        minibatches = [np.append(x, x + environments) for x in np.array_split(order, self.config.d_step)]
        terms = [
            *(kind(side=x) for kind in (_CrossEntropy, _Accuracy) for x in _SIDES),
            _DiscriminatorEntropy(-self.config.adversary_entcoeff),
        ]
        return discriminator_learner.descend(terms, data, self.config.d_stepsize, minibatches, roles=[Role.VALUE]).terms


def _shown_now(learner: Learner, segment: Segment) -> np.ndarray:
    """By the statistics that the expert's steps get, or their drift alone would tell the two sides apart."""
    shown = segment.observations if segment.raw is None else learner.bound.transform(segment.raw.observations)
    return shown["observation"]


def _learned_return(learner: Learner, segment: Segment) -> dict[str, float]:
    """The mean, over the latest episodes of all ranks, of what the discriminator paid."""
    totals = np.cumsum(segment.rewards[..., 0], axis=0, dtype=np.float64)
    counted = -learner.state.own.get("learned_return", np.zeros(totals.shape[1]))
    ended = []
    for t, index in np.argwhere(segment.terminated | segment.truncated).tolist():
        ended.append(totals[t, index] - counted[index])
        counted[index] = totals[t, index]
    learner.state.own["learned_return"] = totals[-1] - counted
    latest = learner.state.buffer(f"{NAME}/returns", (TRPO._conventions.episode_window,), -1, np.float64)
    latest[:] = np.concatenate([latest, *learner.group.gather(ended)])[-len(latest) :]
    return {"learned_return": float(latest[latest >= 0].mean())} if latest[-1] >= 0 else {}
