"""The functions that are compiled to give a critic's targets and TD errors, with no gradient step."""

import numpy as np

from ...losses import Batch, BellmanLoss
from ..learning.gradients import run, with_fields
from ..network.definition import Network
from ..network.towers import TowerOutputs
from ..ops import Array, TrainingOps
from ..rollout.sequences import Sequences, select


def targets(
    ops: TrainingOps, network: Network, loss: BellmanLoss, flat: Array, data: Sequences, hyperparameters: Array
) -> Array:
    """The Bellman target of each step."""
    loss, batch, outputs = _forward(ops, network, loss, flat, data, hyperparameters)
    return loss.target(ops, batch, outputs)


def errors(
    ops: TrainingOps, network: Network, loss: BellmanLoss, flat: Array, data: Sequences, hyperparameters: Array
) -> Array:
    """The TD error of each step."""
    loss, batch, outputs = _forward(ops, network, loss, flat, data, hyperparameters)
    return loss.error(ops, batch, outputs)


def _forward(
    ops: TrainingOps, network: Network, loss: BellmanLoss, flat: Array, data: Sequences, hyperparameters: Array
) -> tuple[BellmanLoss, Batch, TowerOutputs]:
    batch = select(ops, data, np.arange(data.valid.shape[1], dtype=np.int32))
    loss = with_fields(loss, {name: hyperparameters[i] for i, name in enumerate(loss.hyperparameters)})
    outputs = run(ops, network, network.layout.unpack(ops, flat), batch)
    assert isinstance(outputs, TowerOutputs)
    return loss, batch, outputs
