"""The n-step Bellman target that every off-policy critic learns from."""

from dataclasses import dataclass

from .._engine.network.towers import TowerOutputs
from .base import Array, Batch, Loss, Ops

VALUE_CEILING = "value_ceiling"  # a column that a batch may have: no step's value can be higher


@dataclass(frozen=True)
class BellmanLoss(Loss[TowerOutputs]):
    """A critic's loss. A subclass defines `bootstrap_value` and `per_step`. All arrays have one row per step."""

    def bootstrap_value(self, ops: Ops, window: Batch, outputs: TowerOutputs) -> Array:
        """The value of each of the later steps in `window`. `outputs.on(window, ...)` runs the network on them."""
        raise NotImplementedError

    def error(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        """The TD error. Only prioritised replay needs it."""
        raise NotImplementedError

    def target(self, ops: Ops, batch: Batch, outputs: TowerOutputs) -> Array:
        """Σₖ γᵏ·rₜ₊ₖ + γⁿ·V(sₜ₊ₙ), without a gradient. Near an episode's end, n is smaller."""
        values = self.bootstrap_value(ops, batch.window, outputs)
        steps = batch.valid.shape[0]
        sequences = batch.state.shape[0]
        # With memory, the window is the whole sequence and `n_step` more steps, so each step picks its own value.
        if n_step := (values.shape[0] - steps) // sequences:
            offsets = batch.columns["bootstrap_offset"]
            later = {k: values[k * sequences : k * sequences + steps] for k in range(1, n_step + 1)}
            values = sum(ops.where(offsets == k, value, 0.0) for k, value in later.items())
        if (ceiling := batch.columns.get(VALUE_CEILING)) is not None:
            values = ops.minimum(values, ceiling)
        return ops.stop_gradient(batch.returns[:, 0] + batch.columns["discounts"] * values)
