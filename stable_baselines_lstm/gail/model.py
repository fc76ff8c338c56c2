"""Generative adversarial imitation (Ho and Ermon 2016): TRPO, paid for steps that pass for the expert's."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._engine import checks
from .._engine.learning.learner import Learner
from .._engine.network.architecture import NetworkOptions
from .._engine.ops import Array, Ops
from .._engine.parameters import Role
from .._engine.rollout.env_adapter import checksum
from .._engine.rollout.segment import Segment
from .._engine.training.job import Request
from .._engine.training.model_files import Saved, blaming
from .._engine.training.pretraining import Demonstrations, checked_steps, shown_to
from .._engine.training.reporting import Progress
from .._engine.trees import rows_of
from .._models import transfer
from .._models.built_model import Arguments
from .._models.recommendation import Recommendation
from ..common.base_class import Parameters
from ..common.schedules import Schedulable
from ..losses import Batch, Loss, Outputs
from ..trpo_mpi.trpo_mpi import TRPO, _Trpo
from ._discriminator import NAME, Discriminator, RewardGiver
from .dataset.dataset import ExpertDataset

__all__ = ["GAIL"]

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
class _Doubt(Loss):
    """The entropy of the discriminator's verdict."""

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
class _Gail(_Trpo):
    discriminator: Discriminator = field(compare=False)
    expert: Demonstrations = field(compare=False)
    window: int  # steps that the discriminator sees together; its memory is empty before each window, on both sides
    policy_updates: int  # for each of the discriminator's
    discriminator_batches: int
    discriminator_stepsize: float
    doubt_coefficient: float

    def prepare(self, learner: Learner, segment: Segment) -> Batch:
        steps = _shown_now(learner, segment), segment.actions, segment.starts[:-1]
        segment.rewards[..., 0] = self.discriminator.rewards(learner.state, *steps, self.window) * ~segment.idle
        learner.log |= _learned_return(learner, segment)
        return super().prepare(learner, segment)

    def conclude(self, learner: Learner, segment: Segment, data: Batch) -> None:
        super().conclude(learner, segment, data)
        if (learner.state.iterations + 1) % self.policy_updates == 0:
            learner.log |= self.teach_discriminator(learner, segment, self.expert_steps(learner, *segment.valid.shape))

    def expert_steps(self, learner: Learner, steps: int, environments: int) -> _Expert:
        """[T, N, ...]: windows that open at random steps."""
        count = len(self.expert.starts)
        shape = (-(-steps // self.window), 1, environments)
        openings = learner.rng.choice(count, shape, replace=math.prod(shape) > count)
        places = (openings + np.arange(self.window)[:, None]).reshape(-1, environments)[:steps] % count
        observations = shown_to(learner.bound, rows_of(self.expert.observations, places))
        return _Expert(observations["observation"], self.expert.actions[places], self.expert.starts[places])

    def teach_discriminator(self, learner: Learner, segment: Segment, expert: _Expert) -> dict[str, float]:
        """The expert's steps stand beside the policy's, as so many further environments."""
        own = _shown_now(learner, segment), segment.actions, segment.starts[:-1], segment.valid
        seen, actions, starts, valid = map(np.hstack, zip(own, (*expert, segment.valid), strict=True))
        self.discriminator.count(learner.state, seen[valid], learner.group.sum)
        network = self.discriminator.network
        environments = segment.valid.shape[1]
        judge = learner.beside(NAME, network, self.discriminator.flat(learner.state), self.window)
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
        data = judge.sequences(both, columns={"side": sides})
        order = learner.rng.permutation(np.flatnonzero(data.columns["side"][0] == _SIDES["generator"]))
        minibatches = [np.append(x, x + environments) for x in np.array_split(order, self.discriminator_batches)]
        terms = [
            *(kind(side=x) for kind in (_CrossEntropy, _Accuracy) for x in _SIDES),
            _Doubt(-self.doubt_coefficient),
        ]
        return judge.descend(terms, data, self.discriminator_stepsize, minibatches, roles=[Role.VALUE]).terms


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


def _log_row(progress: Progress, row: dict[str, float]) -> dict[str, float]:
    row = TRPO._conventions.log_row(progress, row)
    renamed = {"EpRewMean": "EpTrueRewMean", "learned_return": "EpRewMean"}
    return {renamed.get(key, key): value for key, value in row.items()}


@dataclass(eq=False, repr=False)
class _Leading(Arguments):
    """These come before TRPO's arguments."""

    expert_dataset: ExpertDataset | str | None = None
    hidden_size_adversary: int = 100
    adversary_entcoeff: float = 1e-3
    g_step: int = 3
    d_step: int = 1
    d_stepsize: Schedulable = 3e-4
    verbose: int = 0
    _init_setup_model: bool = True


@dataclass(eq=False, repr=False)
class GAIL(TRPO, _Leading):
    """Generative adversarial imitation, in one process or on all ranks of an MPI job.

    Arguments that are not listed here are `TRPO`'s. The environment's reward only goes into the log.

    Args:
        expert_dataset: A `gail.ExpertDataset`, or the path of its file. Needed only to learn.
        hidden_size_adversary: The width of the discriminator's layers.
        adversary_entcoeff: The weight of the bonus for the discriminator's entropy.
        g_step: Rollouts, each with its update of the policy, for one update of the discriminator.
        d_step: Minibatches in an update of the discriminator.
        d_stepsize: Adam's learning rate for the discriminator, or a function of the remaining share of training.
        adversary_memory: As a policy's `memory`. The discriminator then judges `sequence_length` steps together.
    """

    _name: ClassVar = "GAIL"
    _conventions: ClassVar = replace(TRPO._conventions, log_row=_log_row)
    using_gail: ClassVar = True

    _: KW_ONLY
    adversary_memory: Any = None

    @property
    def reward_giver(self) -> RewardGiver:
        return RewardGiver(self._discriminator(), self._workspace.state, self._bound.transform)

    def get_parameters(self) -> Parameters:
        """The policy's, and then the discriminator's."""
        parameters = super().get_parameters()
        parameters.update({name: x.copy() for name, x in self._adversary_weights().items()})
        return parameters

    def setup_model(self) -> None:
        super().setup_model()
        self._adversary_weights()

    @classmethod
    def _recommended_settings(cls, recommendation: Recommendation, rollout_steps: int) -> dict[str, Any]:
        """What a survey says of the environment's reward says nothing of the discriminator's."""
        return super()._recommended_settings(recommendation, rollout_steps) | {
            "gamma": 0.99,
            "entcoeff": 0.0,
            "g_step": 1,
            "d_step": 4,
        }

    def _algorithm(self, remaining: float) -> _Gail:
        self._count("hidden_size_adversary")
        prepared = vars(self).get("_prepared", (None, None))
        return _Gail(
            **vars(super()._algorithm(remaining)),
            discriminator=prepared[0],
            expert=prepared[1],
            window=1 if self.adversary_memory is None else self._sequence_length(),
            policy_updates=self._count("g_step"),
            discriminator_batches=self._count("d_step"),
            discriminator_stepsize=self._scheduled("d_stepsize", remaining),
            doubt_coefficient=checks.number("adversary_entcoeff", self.adversary_entcoeff, -math.inf),
        )

    def _check_settings(self) -> None:
        if isinstance(self.expert_dataset, str | os.PathLike):
            self.expert_dataset = ExpertDataset(self.expert_dataset, verbose=0)
        if not isinstance(self.expert_dataset, ExpertDataset | None):
            raise TypeError(f"expert_dataset is {self.expert_dataset!r}; expected a gail.ExpertDataset, or its path")
        if self.reward_streams is not None:
            raise ValueError("GAIL learns from the discriminator's reward alone; leave reward_streams out")
        super()._check_settings()

    def _before_learning(self, request: Request) -> None:
        if not isinstance(dataset := self.expert_dataset, ExpertDataset):
            raise ValueError("GAIL has no expert to learn from; pass expert_dataset= to the constructor, or to load")
        self._prepared = self._discriminator(), checked_steps(self._bound.network, dataset._steps(), dataset._source)
        super()._before_learning(request)

    def _discriminator(self) -> Discriminator:
        return Discriminator(self._bound.network, self.hidden_size_adversary, self.adversary_memory)

    def _adversary_weights(self) -> dict[str, np.ndarray]:
        return self._discriminator().weights(self._workspace.state)

    def _identity(self, inputs: Mapping[str, Any] | None = None) -> dict[str, str]:
        return super()._identity(inputs) | {"discriminator": str(self._discriminator())}

    def _data(self) -> dict[str, str]:
        expert = self._prepared[1]
        digest = checksum([expert.observations["observation"], expert.actions, expert.starts])
        return {"expert data": f"{len(expert.starts):,} steps ({digest:08x})"}

    def _take_parameters(self, given: Any, exact_match: bool, is_whole: bool, options: NetworkOptions) -> None:
        """Those of a policy alone leave the discriminator as it is."""
        own = self._adversary_weights()
        if isinstance(given, list) and list(map(np.shape, given[-len(own) :])) == [x.shape for x in own.values()]:
            taken = dict(zip(own, given[-len(own) :], strict=True))
            given = given[: -len(own)]
        else:
            taken = (
                {name: given[name] for name in given if str(name).startswith(NAME)}
                if isinstance(given, Mapping)
                else {}
            )
        taken = transfer.checked({name: x.shape for name, x in own.items()}, taken, exact_match and bool(taken))
        super()._take_parameters(given, exact_match, is_whole, options)
        for name, weight in self._adversary_weights().items():
            weight[...] = taken.get(name, own[name])

    def _attachments(self) -> dict[str, Any]:
        """As upstream's, the file holds the expert's steps. Checkpoints leave them out."""
        return {"expert": self.expert_dataset._arrays()} if isinstance(self.expert_dataset, ExpertDataset) else {}

    @classmethod
    def _rebuilt(cls, saved: Saved, given: dict[str, Any], code: Mapping[str, Any], allow_pickle: bool) -> Any:
        arrays = saved.tree.get("expert") or saved.settings.get("expert_dataset")
        if isinstance(arrays, Mapping) and "expert_dataset" not in given:
            with blaming(saved.name):
                given = given | {"expert_dataset": ExpertDataset._from_arrays(arrays, saved.name)}
        return super()._rebuilt(saved, given, code, allow_pickle)
