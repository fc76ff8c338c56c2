"""The target of every off-policy critic: some rewards, and the discounted value of the step that follows them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...losses.base import Batch, Loss
from ..network.definition import Network
from ..network.towers import TowerOutputs
from ..numpy_ops import Array, Ops
from ..rollout.sequences import select
from .traced import run, with_fields


@dataclass(frozen=True)
class Bellman(Loss):
    """A subclass says what a step is worth, and how the critic's error is weighed. Arrays are [R]."""

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: TowerOutputs) -> Array:
        """Of each step of `window`, which `outputs.on` evaluates."""
        raise NotImplementedError

    def error(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        raise NotImplementedError

    def target(self, ops: Ops, batch: Batch, outputs: Any) -> Array:
        bootstrap_value = self.bootstrap_value(ops, batch.window, outputs)
        steps = batch.valid.shape[0]
        width = batch.state.shape[0]
        if n_step := (bootstrap_value.shape[0] - steps) // width:
            later = {k: bootstrap_value[k * width : k * width + steps] for k in range(1, n_step + 1)}
            bootstrap_value = sum(ops.where(batch.columns["bootstrap_offset"] == k, x, 0.0) for k, x in later.items())
        return ops.stop_gradient(batch.returns[:, 0] + batch.columns["discounts"] * bootstrap_value)


def targets(ops: Ops, network: Network, term: Bellman, flat: Array, data: Batch, hyperparameters: Array) -> Array:
    return _asked(ops, network, term, flat, data, hyperparameters, "target")


def errors(ops: Ops, network: Network, term: Bellman, flat: Array, data: Batch, hyperparameters: Array) -> Array:
    return _asked(ops, network, term, flat, data, hyperparameters, "error")


def _asked(
    ops: Ops, network: Network, term: Bellman, flat: Array, data: Batch, hyperparameters: Array, what: str
) -> Array:
    batch = select(ops, data, np.arange(data.valid.shape[1], dtype=np.int32))
    tuned = with_fields(term, {name: hyperparameters[i] for i, name in enumerate(term.hyperparameters)})
    return getattr(tuned, what)(ops, batch, run(ops, network, network.layout.unpack(ops, flat), batch))
