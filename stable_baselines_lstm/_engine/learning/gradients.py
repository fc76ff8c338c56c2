"""The gradient of a masked mean. Each rank sums over its sequences, and the sums are pooled before they are divided."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...losses.base import Loss
from ..addresses import EachStep, aligned
from ..backends.compiled import Bound
from ..network.bound import BoundNetwork
from ..network.definition import Inputs, Network, Outputs
from ..ops import Array, ArrayTree, TrainingOps
from ..parallel.group import Group
from ..parameters import Role
from ..rollout.segment import Fault, UpdateFault
from ..rollout.sequences import Batch, Sequences, select
from . import shards

SomeLoss = TypeVar("SomeLoss", bound=Loss)


def run(ops: TrainingOps, network: Network, weights: dict[str, Array], batch: Batch) -> Outputs:
    """The network on each step of a selected batch. Episodes reset inside the unroll."""
    keep = ops.to_float(~batch.starts)[:, None]
    return network.run(ops, weights, Inputs(batch.observations, keep, batch.state, batch.legal, batch.actions))


def differentiated(
    ops: TrainingOps, network: Network, flat: Array, roles: Sequence[Role], function: Callable[..., ArrayTree]
) -> ArrayTree:
    """`function(weights)`, and the map from its cotangent to the gradients of `roles`, in the flat vector's order."""
    weights = network.layout.unpack(ops, flat)
    return ops.vjp(lambda own: function(weights | own), {name: weights[name] for name in network.layout.names(*roles)})


def packed(ops: TrainingOps, gradient: dict[str, Array], valid: Array, terms: Sequence[Array] = ()) -> Array:
    """[gradient, the masked sum of each term, count]: one vector, so that one Allreduce carries it all."""
    table = ops.reshape(ops.concat([*terms, ops.to_float(valid)]), (len(terms) + 1, -1))
    return ops.concat(
        [*(ops.reshape(one, (-1,)) for one in gradient.values()), ops.total(ops.where(valid, table, 0.0))]
    )


def loss_gradient(
    ops: TrainingOps,
    network: Network,
    terms: Sequence[Loss],
    roles: Sequence[Role],
    flat: Array,
    data: Sequences,
    rows: Array,
    hyperparameters: Array,
) -> Array:
    """Sums of the gradient, the weighted loss and each term. `hyperparameters` holds all terms' values in order."""
    batch = select(ops, data, rows)
    places = iter(range(hyperparameters.shape[0]))
    tuned: list[Any] = [
        with_fields(term, {name: hyperparameters[next(places)] for name in term.hyperparameters}) for term in terms
    ]

    def losses(weights: dict[str, Array]) -> tuple[Array, ...]:
        outputs = run(ops, network, weights, batch)
        each = [term.per_step(ops, batch, outputs) for term in tuned]
        for term, one in zip(terms, each, strict=True):
            if getattr(one, "shape", None) != batch.valid.shape:
                found = tuple(one.shape) if hasattr(one, "shape") else one
                raise ValueError(
                    f"the loss {term.name!r} gave {found}; expected a number a step, {tuple(batch.valid.shape)}"
                )
        weighted = [term.weight * one for term, one in zip(tuned, each, strict=True) if term.trains]
        return sum(weighted, outputs.penalty + ops.to_float(batch.valid) * 0), *each

    sums, pull_back = differentiated(ops, network, flat, roles, losses)
    return packed(ops, pull_back((ops.to_float(batch.valid), *[None] * len(terms))), batch.valid, sums)


def with_fields(term: SomeLoss, values: dict[str, object]) -> SomeLoss:
    """Unlike `dataclasses.replace`, this runs no constructor."""
    changed = copy.copy(term)
    vars(changed).update(values)
    return changed


class GradientAccumulator:
    """Compiles `function(ops, network, *settings, flat, data, rows, extra)`, and pools its `packed` sums over ranks."""

    def __init__(
        self,
        function: Callable[..., ArrayTree],
        settings: Any,
        bound: BoundNetwork,
        data: Sequences,
        shape: tuple[int, int],
        extra: int,
        group: Group,
    ) -> None:
        """`run(t)` works on the sequences in row `t` of `rows`, which has that `shape`. A -1 is padding."""
        self.data = data
        self.extra = aligned((extra,))
        self.rows = aligned(shape, np.int32)
        self._group = group
        compiler = bound.compiler

        def bind(rows: np.ndarray | EachStep) -> Bound:
            return compiler.bind(function, (bound.network, *settings), bound.flat, data, rows, self.extra)

        if (count := shards.count_for(bound, shape[1], len(data.valid))) == 1:
            self.run, (self.sums,) = bind(EachStep(self.rows))
        else:
            sharded = shards.ShardedSums(bind, self.rows, count, lambda: compiler.threads)
            self.run = sharded.run
            self.sums = sharded.sums

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The sums over the sequences `rows` of all ranks. Every call overwrites, and returns, `sums`."""
        return self._group.sum(self._local(rows))

    def check_finite(self, size: int, rows: np.ndarray, environments: int) -> None:
        """Raises UpdateFault, which names the environment. The first `size` sums are the gradient."""
        overall = _fault_in(self.sums, size)
        own = None
        if overall is None:
            return
        for row in rows.tolist():
            if (own := _fault_in(self._local(np.array([row])), size)) is not None:
                own = own._replace(environment=row % environments if environments else None)
                break
        found = [(fault, rank) for rank, fault in enumerate(self._group.gather(own)) if fault is not None]
        raise UpdateFault(*(found[0] if found else (overall, 0)))

    def _local(self, rows: np.ndarray) -> np.ndarray:
        width = self.rows.shape[1]
        if len(rows) > width:
            self.sums[:] = sum(self._local(rows[start : start + width]) for start in range(0, len(rows), width))
            return self.sums
        self.rows[0, : len(rows)] = rows
        self.rows[0, len(rows) :] = -1
        self.run(0)
        return self.sums


def _fault_in(sums: np.ndarray, size: int) -> Fault | None:
    for source, value in (("loss", sum(sums[size:].tolist())), ("gradient", float(np.vdot(sums[:size], sums[:size])))):
        if not math.isfinite(value):
            return Fault(source, value)
    return None
