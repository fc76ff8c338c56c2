"""What an algorithm works with. Every method is collective, and gives the same answer on all ranks."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from ... import logger
from ...losses.base import Loss
from ...optimizers import Adam, Curvature, LayerwiseOptimizer, Optimizer
from ..addresses import aligned
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..ops import Array
from ..parallel.group import Group
from ..parameters import Role
from ..rollout.collector import RolloutConfig
from ..rollout.segment import Fault, Segment, UpdateFault, first_fault
from ..rollout.sequences import Sequences, cut
from ..trees import arrays_in, rebuilt
from . import curvature
from .gradients import GradientAccumulator, loss_gradient, with_fields
from .optimizer_step import NO_LIMIT, OptimizerStep
from .state import TrainState
from .statistics import distance_moved

SomeStep = TypeVar("SomeStep", bound=OptimizerStep)

ALL_WEIGHTS = (Role.POLICY, Role.VALUE)
# A pass over a whole rollout goes in pieces of about this many steps, so that its memory does not grow with it.
_STEPS_AT_ONCE = 2048
_IMAGE_STEPS_AT_ONCE = 256


@dataclass(frozen=True)
class Means:
    """Over the steps that count, on all ranks; NaN if none does. `means[NAME]` is a term's, without its weight."""

    terms: dict[str, float]
    loss: float  # the weighted sum
    steps: float
    gradient: np.ndarray | None = None  # of `loss`
    stopped: bool = False

    def __getitem__(self, name: str) -> float:
        return self.terms[name]


@dataclass(kw_only=True)
class Learner:
    """What an algorithm updates the network with. The loop makes one for each iteration.

    Anything that must last from one iteration to the next belongs in `state`.
    """

    bound: BoundNetwork
    state: TrainState
    group: Group
    optimizer: Optimizer
    rollout_config: RolloutConfig
    environments: int  # of each rank
    make_rng: Callable[[], np.random.Generator]
    initial_parameters: np.ndarray  # as the iteration began
    reevaluate: Callable[[], Segment] | None = None  # the latest rollout, as the network sees it now
    extra_terms: Sequence[Loss] = ()  # the model's `losses`, which join every loss
    is_listened_to: bool = False  # if not, figures that only the log needs can be left out
    is_verbose: bool = False
    prefix: str = ""  # of its buffers in `state`
    cache: dict[Hashable, Any] = field(default_factory=dict)  # arrays and compiled calls, which later iterations reuse
    log: dict[str, float] = field(default_factory=dict, init=False)  # for this iteration's row

    @cached_property
    def rng(self) -> np.random.Generator:
        """This iteration's generator. Seeding one takes as long as a small update, so it is made when first needed."""
        return self.make_rng()

    @cached_property
    def moved(self) -> float:
        """The most that the update has moved a weight of the policy, or 0 if nothing depends on it. Ask afterwards."""
        is_needed = self.bound.network.standardized_leaves or not self.bound.transform.has_learned
        return distance_moved(self.bound, self.initial_parameters) if is_needed else 0.0

    def warn(self, message: str) -> None:
        """Write to the log, if the model is verbose."""
        if self.is_verbose:
            logger.warn(message)

    def parameters(self, *roles: Role) -> np.ndarray:
        """A view of the flat vector."""
        return self.bound.flat[self.bound.network.layout.part(*roles)]

    def keeping(self, data: Sequences, with_state: bool = False) -> AbstractContextManager[object]:
        """Spares a device the crossings of `data`, which meanwhile must not change, but for its advantages.

        `with_state` holds the parameters and the buffers there too, which only `descend` may then touch.
        """
        state = (self.bound.flat, self.state.buffers) if with_state else ()
        return self.bound.compiler.keeping(data._replace(advantages=None), state)

    def beside(self, name: str, network: Network, flat: np.ndarray, sequence_length: int) -> "Learner":
        """One for a further network, such as a discriminator, whose parameters `flat` are a buffer of `state`."""
        bound, cache = self.cache.get(name, (None, {}))
        if bound is None or bound.flat is not flat:
            bound = BoundNetwork(network, flat)
            bound.compiler = self.bound.compiler
            cache = {}
            self.cache[name] = bound, cache
        return Learner(
            bound=bound,
            state=self.state,
            group=self.group,
            optimizer=Adam() if isinstance(self.optimizer, LayerwiseOptimizer) else self.optimizer,  # it has no policy
            rollout_config=replace(self.rollout_config, sequence_length=sequence_length),
            environments=self.environments,
            make_rng=lambda: self.rng,
            initial_parameters=flat,  # nothing asks how far such a network has moved
            prefix=f"{name}/",
            cache=cache,
        )

    def sequences(self, segment: Segment, **fields: Any) -> Sequences:
        """The rollout, cut up, with further `fields` [T, N, ...]. The next call overwrites the result."""
        columns = {
            key: make for term in self.extra_terms for key, make in term.columns(segment, self.state.own).items()
        }
        if columns:
            fields["columns"] = {key: make() for key, make in columns.items()} | fields.get("columns", {})
        if any(not type(term).__module__.startswith("stable_baselines_lstm.") for term in self.extra_terms):
            fields = {"rewards": segment.rewards, "next_observations": segment.next_observations()} | fields
        self.cache["sequences"] = cut(
            segment, self.rollout_config.sequence_length, self.cache.get("sequences"), **fields
        )
        return self.cache["sequences"]

    def held(self, data: Sequences) -> Sequences:
        """A copy, in float32, in arrays that compiled calls stay bound to. The next call overwrites it."""
        arrays = arrays_in(data)
        kept, places = self.cache.get("held", (None, []))
        if [x.shape for x in places] != [x.shape for x in arrays]:
            places = [aligned(x.shape, np.float32 if x.dtype.kind == "f" else x.dtype) for x in arrays]
            kept = rebuilt(data, places)
            self.cache["held"] = kept, places
        for place, array in zip(places, arrays, strict=True):
            place[...] = array
        return kept

    def minibatches(self, data: Sequences, steps: int) -> list[np.ndarray]:
        """One epoch's: the numbers of whole sequences that make about `steps` steps. The last may be short."""
        order = self.rng.permutation(data.valid.shape[1])
        width = width_for(steps, data)
        return [order[start : start + width] for start in range(0, len(order), width)]

    def standardized(self, data: Sequences, minibatches: Sequence[np.ndarray] | None = None) -> tuple[Sequences, float]:
        """`data` with advantages of mean 0 and deviation 1, overall or in each minibatch, and their deviation."""
        if self.cache.get("standardized", [None])[0] is not data:
            self.cache["standardized"] = data, data._replace(advantages=aligned(data.advantages.shape))
        result = self.cache["standardized"][1]
        parts: Any = [slice(None)] if minibatches is None else minibatches
        advantages = np.where(data.valid, data.advantages, 0).astype(np.float64)
        by_sequence = np.stack([data.valid.sum(0), advantages.sum(0), np.square(advantages).sum(0)], axis=-1)
        sums = self.group.sum(np.array([by_sequence[rows].sum(0) for rows in parts]))
        for rows, (steps, total, squares) in zip(parts, sums.tolist(), strict=True):
            mean = total / max(steps, 1)
            deviation = math.sqrt(max(squares / max(steps, 1) - mean * mean, 0)) + 1e-8
            with np.errstate(all="ignore"):  # the loss then shows what is wrong
                result.advantages[:, rows] = (advantages[:, rows] - mean) / deviation
        return result, deviation if steps else math.nan

    def evaluate(
        self, terms: Sequence[Loss], data: Sequences, roles: Sequence[Role] = ALL_WEIGHTS, check: bool = True
    ) -> Means:
        """The means over all of `data`, and the gradient by `roles`. With `check`, a NaN stops the training."""
        terms = [*terms, *self.extra_terms]
        rows = np.arange(data.valid.shape[1])
        accumulator = self._objective(terms, data, (1, self._width_for_all(data, len(rows))), roles)
        sums = accumulator(rows)
        size = len(accumulator.sums) - len(terms) - 2
        if check:
            accumulator.check_finite(size, rows, self.environments)
        return self._means(terms, sums[size:], gradient=sums[:size] / max(sums[-1], 1))

    def descend(
        self,
        terms: Sequence[Loss],
        data: Sequences,
        stepsize: float,
        minibatches: Sequence[np.ndarray] | None = None,
        *,
        roles: Sequence[Role] = ALL_WEIGHTS,
        max_grad_norm: float | None = None,
        limit: tuple[str, float] | None = None,
    ) -> Means:
        """One step of the optimiser for each minibatch, or one for all of `data`. Returns the means before the steps.

        Args:
            roles: The parameters to move.
            max_grad_norm: Clip the gradient to this norm.
            limit: A term's name and a bound. The first minibatch whose mean is above it ends the call.
        """
        terms = [*terms, *self.extra_terms]
        if minibatches is None:
            rows = np.arange(data.valid.shape[1])
            minibatches = [rows]
            width = self._width_for_all(data, len(rows))
        else:
            width = max(map(len, minibatches))
        accumulator = self._objective(terms, data, (len(minibatches), width), roles)
        watched = 0 if limit is None else 1 + [term.name for term in terms].index(limit[0])
        step = self._optimizer_step(OptimizerStep, accumulator, roles, watched)
        step.limits[:] = stepsize, min(max_grad_norm or NO_LIMIT, NO_LIMIT), math.inf if limit is None else limit[1]
        if isinstance(self.optimizer, LayerwiseOptimizer):
            step.redirect = partial(self._layerwise_direction, self.optimizer, data, tuple(roles), stepsize)
        return self._run(step, terms, minibatches, self.environments)

    def _run(
        self, step: OptimizerStep, terms: Sequence[Loss], minibatches: Sequence[np.ndarray], environments: int
    ) -> Means:
        """A lone rank's steps are one call of compiled code, unless the sums of a minibatch need Python."""
        accumulator = step.accumulator
        pooled: Callable[[np.ndarray], np.ndarray] | None = None
        if any(term.cap is not None for term in terms):
            pooled = partial(_within_caps, accumulator, terms=terms)
        elif self.group.size > 1 or len(minibatches[0]) > accumulator.rows.shape[1] or step.redirect is not None:
            pooled = accumulator
        stopped = step.run(minibatches, environments, pooled)
        return self._means(terms, step.totals, stopped=stopped)

    def _layerwise_direction(
        self,
        optimizer: LayerwiseOptimizer,
        data: Sequences,
        roles: tuple[Role, ...],
        stepsize: float,
        rows: np.ndarray,
        gradient: np.ndarray,
    ) -> np.ndarray:
        """Collective."""
        network = self.bound.network
        noise = self.rng.standard_normal(data.valid.size * len(network.architecture.value_weights), np.float32)
        means = self.mean_of(curvature.layer_sums, data, rows, optimizer.value_noise * noise, roles)
        if (fault := first_fault("curvature", means[None, None])) is not None:
            raise UpdateFault(Fault(fault.source, fault.value), rank=0)
        layers, diagonal = curvature.unpacked(network, roles, means)
        prefix = self._buffer_prefix(roles)
        found = Curvature(
            layers=layers,
            diagonal=diagonal,
            is_untrained=not self.bound.transform.has_learned,
            buffer=lambda name, shape: self.state.buffer(prefix + name, shape),
        )
        # LAPACK may round in another way on another host.
        return self.group.broadcast(optimizer.direction(gradient, found, stepsize))

    def _buffer_prefix(self, roles: Sequence[Role]) -> str:
        return f"{self.prefix}{'+'.join(role.name.lower() for role in roles)}/{self.optimizer.name}/"

    def mean_of(
        self, function: Callable[..., Array], data: Sequences, rows: np.ndarray, extra: np.ndarray, *settings: Hashable
    ) -> np.ndarray:
        """Masked means from a traced `function(ops, network, *settings, flat, data, rows, extra)` of `packed` sums."""
        width = self._width_for_all(data, len(rows))
        key = (function, width, *settings)
        accumulator = self._accumulator(key, function, lambda: settings, data, (1, width), len(extra))
        accumulator.extra[:] = extra
        sums = accumulator(rows)
        return sums[:-1] / max(sums[-1], 1)

    def _objective(
        self, terms: Sequence[Loss], data: Sequences, shape: tuple[int, int], roles: Sequence[Role]
    ) -> GradientAccumulator:
        def settings() -> tuple:
            return tuple(map(without_hyperparameters, terms)), tuple(roles)

        hyperparameters = [getattr(term, name) for term in terms for name in term.hyperparameters]
        accumulator = self._accumulator(
            (*map(identity_of, terms), shape, *roles), loss_gradient, settings, data, shape, len(hyperparameters)
        )
        accumulator.extra[:] = hyperparameters
        return accumulator

    def _accumulator(
        self,
        key: Hashable,
        function: Callable[..., Array],
        settings: Callable[[], tuple],
        data: Sequences,
        shape: tuple[int, int],
        extra: int,
    ) -> GradientAccumulator:
        if key not in self.cache or self.cache[key].data is not data:
            stale = self.cache.get(key)
            for step_key, step in list(self.cache.items()):
                if isinstance(step, OptimizerStep) and step.accumulator is stale:
                    del self.cache[step_key]
            self.cache[key] = GradientAccumulator(function, settings(), self.bound, data, shape, extra, self.group)
        return self.cache[key]

    def _optimizer_step(
        self, kind: type[SomeStep], accumulator: GradientAccumulator, roles: Sequence[Role], watched: int
    ) -> SomeStep:
        optimizer = self.optimizer
        kept = self.cache.get((accumulator, watched))
        prefix = self._buffer_prefix(roles)
        if kept is None or kept.count is not self.state.buffers.get(prefix + "count") or kept.optimizer != optimizer:
            weights = self.parameters(*roles)
            moments = {
                name: self.state.buffer(prefix + name, weights.shape, x) for name, x in optimizer.moments.items()
            }
            count = self.state.buffer(prefix + "count", kind.COUNT_SHAPE)
            kept = kind(accumulator, self.bound, optimizer, weights, moments, count, watched)
            self.cache[accumulator, watched] = kept
        return kept

    def _means(
        self, terms: Sequence[Loss], sums: np.ndarray, gradient: np.ndarray | None = None, stopped: bool = False
    ) -> Means:
        loss, *each, steps = sums.tolist()
        means = dict.fromkeys((term.name for term in terms), 0.0)
        for term, total in zip(terms, each, strict=True):
            means[term.name] += min(total / steps, math.inf if term.cap is None else term.cap) if steps else math.nan
        self.log |= {term.name: means[term.name] for term in self.extra_terms}
        return Means(means, loss / steps if steps else math.nan, steps, gradient, stopped)

    def _width_for_all(self, data: Sequences, count: int) -> int:
        """The width that takes `count` sequences in the fewest equal pieces."""
        widest = width_for(_STEPS_AT_ONCE if self.bound.network.architecture.is_dense else _IMAGE_STEPS_AT_ONCE, data)
        return -(-count // -(-count // widest))


def width_for(steps: int, data: Sequences) -> int:
    """How many sequences a minibatch of about `steps` steps holds."""
    length, count = data.valid.shape
    return count if steps >= np.count_nonzero(data.present) else max(1, steps // length)


def without_hyperparameters(term: Loss) -> Loss:
    """Without the values that its compiled code does not depend on."""
    ignored = [name for name, one in term.__dataclass_fields__.items() if not one.compare]
    return with_fields(term, dict.fromkeys([*term.hyperparameters, *ignored]))


def identity_of(term: Loss) -> tuple[object, ...]:
    """All that its compiled code depends on."""
    fixed = (one for name, one in vars(term).items() if name not in term.hyperparameters)
    return type(term), *(one if isinstance(one, str | int | float | None) else id(one) for one in fixed)


def _within_caps(accumulator: GradientAccumulator, rows: np.ndarray, terms: Sequence[Loss]) -> np.ndarray:
    """A cap is on the mean over all ranks, so only a first pass tells whether a term has a gradient."""
    accumulator.extra[:] = [getattr(term, name) for term in terms for name in term.hyperparameters]
    *totals, steps = accumulator(rows)[-len(terms) - 1 :].tolist()
    capped = [term.cap is not None and total > term.cap * steps for term, total in zip(terms, totals, strict=True)]
    if not any(capped):
        return accumulator.sums
    is_switched_off = [
        is_capped and name == "weight"
        for term, is_capped in zip(terms, capped, strict=True)
        for name in term.hyperparameters
    ]
    accumulator.extra[is_switched_off] = 0
    return accumulator(rows)
