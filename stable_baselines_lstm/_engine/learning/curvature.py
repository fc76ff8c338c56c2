"""Each layer's statistics, for an optimiser that asks for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ...optimizers import LayerStatistics
from ..network.definition import Network
from ..ops import Array, TrainingOps
from ..parameters import Entry, Role
from ..rollout.sequences import Sequences, select
from .gradients import packed, run
from .taps import TappedOps, Taps

_LARGEST_FACTOR = 4096  # whose eigendecomposition takes seconds


@dataclass(frozen=True)
class _Matrix:
    """A weight array that may be a layer's. Only tracing the network tells whether it is."""

    name: str
    inputs: int
    outputs: int


def _entries(network: Network, roles: Sequence[Role]) -> list[Entry]:
    return [entry for entry in network.layout.stored if entry.role in roles]


def _matrices(network: Network, roles: Sequence[Role]) -> list[_Matrix]:
    shapes = {entry.name: entry.shape for entry in _entries(network, roles) if len(entry.shape) >= 2}
    matrices = [_Matrix(name, math.prod(shape[:-1]), shape[-1]) for name, shape in shapes.items()]
    return [matrix for matrix in matrices if max(matrix.inputs, matrix.outputs) <= _LARGEST_FACTOR]


def layer_sums(
    ops: TrainingOps, network: Network, roles: Sequence[Role], flat: Array, data: Sequences, rows: Array, noise: Array
) -> Array:
    """For each matrix Σ xᵀ·x, Σ gᵀ·g and the number of x; and then the squared gradient of all other weights.

    `noise` [L·B·K] stands for the gradient of the log-likelihood by each value of `data`. The steps' gradients have
    mean zero and no correlation, so the square of their sum estimates the sum of their squares.
    """
    batch = select(ops, data, rows)
    length, count = data.valid.shape
    noise = ops.take(ops.reshape(noise, (length, count, -1)), ops.maximum(rows, 0), axis=1)
    noise = ops.reshape(noise, (batch.valid.shape[0], -1))
    weights = network.layout.unpack(ops, flat)
    matrices = _matrices(network, roles)
    names = {id(weights[matrix.name]): matrix.name for matrix in matrices}

    def log_likelihood(taps: Taps, weights: dict[str, Array]) -> Array:
        outputs = run(TappedOps(ops, taps).as_ops(), network, weights, batch)
        return outputs.log_probability(batch.actions) + ops.total(outputs.values * noise)

    found = Taps(names, probes={})
    log_likelihood(found, weights)  # for the shapes of the probes; the compiler drops what is not used
    probes = {name: ops.to_float(np.zeros(tuple(y.shape), np.float32)) for name, y in found.outputs.items()}
    others = {name: weights[name] for name in network.layout.names(*roles) if name not in probes}
    taps = Taps(names, probes)

    def probed(given: tuple[dict[str, Array], dict[str, Array]]) -> Array:
        taps.probes, own = given
        return log_likelihood(taps, weights | own)

    by_output, by_weight = ops.vjp(probed, (probes, others))[1](ops.to_float(batch.valid))

    # A memory carries the gradient of later steps into those that do not count themselves.
    counted = ops.to_float(batch.present if network.state_size else batch.valid)
    sums: dict[str, Array] = {}
    for matrix in matrices:
        if matrix.name not in probes:
            sums[matrix.name] = np.zeros(matrix.inputs**2 + matrix.outputs**2 + 1, np.float32)
            continue
        x = ops.reshape(taps.inputs[matrix.name], (counted.shape[0], -1, matrix.inputs))
        number = ops.total(counted, keepdims=True) * float(x.shape[1])
        x = ops.reshape(x * counted[:, None, None], (-1, matrix.inputs))
        g = ops.reshape(by_output[matrix.name], (-1, matrix.outputs))
        sums[matrix.name] = ops.concat([*(ops.reshape(ops.summed_outer(y, y), (-1,)) for y in (x, g)), number])
    for entry in _entries(network, roles):
        gradient = by_weight.get(entry.name, np.zeros(entry.shape, np.float32))
        sums[f"{entry.name}/diagonal"] = gradient * gradient
    return packed(ops, sums, batch.valid)


def unpacked(network: Network, roles: Sequence[Role], means: np.ndarray) -> tuple[list[LayerStatistics], np.ndarray]:
    """The layers and the diagonal, from `layer_sums` divided by the number of valid steps."""
    entries = _entries(network, roles)
    ends = accumulate(entry.size for entry in entries)
    places = {entry.name: slice(end - entry.size, end) for entry, end in zip(entries, ends, strict=True)}
    layers = []
    start = 0
    for matrix in _matrices(network, roles):
        middle = start + matrix.inputs**2
        end = middle + matrix.outputs**2
        if rows_per_step := means[end]:
            layer = LayerStatistics(
                name=matrix.name,
                kernel=places[matrix.name],
                bias=places.get(matrix.name.removesuffix("/w:0") + "/b:0"),
                inputs=means[start:middle].reshape(matrix.inputs, -1) / rows_per_step,
                outputs=means[middle:end].reshape(matrix.outputs, -1),
            )
            layers.append(layer)
        start = end + 1
    return layers, means[start:]
