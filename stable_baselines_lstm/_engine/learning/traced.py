"""The functions that learning compiles. They return masked sums, which ranks pool before anything is divided."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...losses.base import Loss
from ...optimizers import Optimizer
from ..network.definition import Inputs, Network, Outputs
from ..ops import Array, TrainingOps
from ..parameters import Role
from ..rollout.sequences import Sequences, select

SomeLoss = TypeVar("SomeLoss", bound=Loss)


def run(ops: TrainingOps, network: Network, weights: dict[str, Array], batch: Sequences) -> Outputs:
    """The network on each step of a selected batch. Episodes reset inside the unroll."""
    keep = ops.to_float(~batch.starts)[:, None]
    return network.run(ops, weights, Inputs(batch.observations, keep, batch.state, batch.legal, batch.actions))


def differentiated(
    ops: TrainingOps, network: Network, flat: Array, roles: Sequence[Role], function: Callable[..., Any]
) -> Any:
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


def judge(ops: TrainingOps, size: int, watched: int, totals: Array, sums: Array, limits: Array) -> Any:
    """Between a gradient and its step: the `totals` of the other sums, the optimiser's numbers, and a flag.

    `limits` are the learning rate, the largest gradient norm, and the largest mean of the sum `watched`. The flag asks
    for the caller's attention, in place of a step.
    """
    gradient = sums[:size]
    rest = sums[size:]
    # In many short sums side by side, since one long sum waits for each of its additions.
    whole, left = (x * x for x in ops.split(gradient, [size - size % 64, size % 64]))
    columns = [ops.total(ops.transpose(ops.reshape(whole, (-1, 64)), (1, 0)))] if size >= 64 else []
    steps = rest[-1]
    squared = ops.total(ops.concat([*columns, left]))
    is_finite = abs(squared + ops.total(rest)) < math.inf
    is_usual = is_finite & (steps > 0) & (rest[watched] <= limits[2] * steps)
    scale = ops.minimum(1.0, limits[1] * steps / ops.maximum(ops.sqrt(squared), 1e-30)) / steps
    return (
        ops.where(is_finite, totals + rest, totals),
        ops.concat([limits[:1], scale[None]]),
        ops.cast(~is_usual, "int32")[None],
    )


def optimizer_step(
    ops: TrainingOps,
    optimizer: Optimizer,
    weights: Array,
    moments: dict[str, Array],
    count: Array,
    gradient: Array,
    numbers: Array,
) -> Any:
    """`numbers` are the learning rate, and a factor for the gradient."""
    weights, moved = optimizer.step(ops, weights, gradient * numbers[1], moments, numbers[0], count + 1)
    return weights, {name: moved[name] for name in moments}, count + 1


def with_fields(term: SomeLoss, values: dict[str, Any]) -> SomeLoss:
    """Unlike `dataclasses.replace`, this runs no constructor."""
    changed = copy.copy(term)
    vars(changed).update(values)
    return changed
