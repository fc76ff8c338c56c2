"""What a term of a loss is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from gymnasium import Space

from .._engine.network.definition import Outputs
from .._engine.ops import Array, Ops
from .._engine.rollout.segment import Segment
from .._engine.rollout.sequences import Batch

SomeOutputs = TypeVar("SomeOutputs", bound=Outputs)  # off-policy networks have further ones


@dataclass(frozen=True)
class Loss(Generic[SomeOutputs]):
    """The base class of loss terms. A subclass sets `name` and defines `per_step`.

    Training minimises `weight` times the term's mean over the valid steps of all ranks, and logs that mean as `name`.

    Args:
        weight: The term's coefficient. In a model's `losses`, it may be a function of the remaining share of training.
    """

    name: ClassVar[str] = "loss"
    hyperparameters: ClassVar[tuple[str, ...]] = (
        "weight",
    )  # fields that may change without compiling: they arrive as arrays
    trains: ClassVar[bool] = True  # if False, it is only measured
    cap: ClassVar[float | None] = None  # while its mean over a minibatch is above this, it has no gradient

    weight: float | Callable[[float], float] = 1.0

    def per_step(self, ops: Ops, batch: Batch, outputs: SomeOutputs) -> Array:
        """The loss of each step. The library masks it and takes the mean.

        Args:
            ops: The array operations.
            batch: A minibatch of R steps. Each of its arrays is [R, ...].
            outputs: The network's outputs for those steps.

        Returns:
            An array [R]. Any other shape makes `learn` raise a ValueError.
        """
        raise NotImplementedError(f"{type(self).__name__} must define per_step(ops, batch, outputs)")

    def heads(self, observation_space: Space, action_space: Space) -> dict[str, int]:
        """The sizes, by name, of the linear heads that it wants on the memory's output."""
        return {}

    def columns(self, segment: Segment, carried: dict[str, np.ndarray]) -> dict[str, Callable[[], np.ndarray]]:
        """Arrays [T, N, ...] to work out from each rollout, for `batch.columns`. Terms may share one by its name.

        What they put into `carried` is there at the next rollout, also after a resumption.
        """
        return {}
