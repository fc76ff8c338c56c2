"""All that an iteration changes, as one value. Saving, broadcasting and rolling back are `copy` and `assign`."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..addresses import aligned
from ..aliases import Tree

Arrays = dict[str, np.ndarray]


@dataclass
class TrainState:
    """Its arrays change in place, since compiled code holds their addresses."""

    parameters: np.ndarray = field(default_factory=lambda: aligned((0,)))  # weights and running statistics
    buffers: Arrays = field(default_factory=dict)  # the optimisers' moments, and whatever else an algorithm keeps
    num_timesteps: int = 0
    iterations: int = 0  # over the model's whole life
    seed: int | None = None  # the seed in use, which is drawn if the model has none
    vec_normalize: Tree | None = None  # in a copy: the statistics of the environment's VecNormalize
    own: Arrays = field(default_factory=dict)  # the one part that differs between ranks; it ends with the episodes

    def buffer(
        self, name: str, shape: tuple[int, ...], first: ArrayLike = 0, dtype: DTypeLike = np.float32
    ) -> np.ndarray:
        """The array of that name. It is made, and filled with `first`, when it is first asked for."""
        array = self.buffers.get(name)
        if array is None or array.shape != shape or array.dtype != dtype:
            array = self.buffers[name] = aligned(shape, dtype)
            array[...] = first
        return array

    def copy(self) -> "TrainState":
        """A copy that shares no array with this one."""
        buffers, own = ({name: array.copy() for name, array in part.items()} for part in (self.buffers, self.own))
        return replace(self, parameters=self.parameters.copy(), buffers=buffers, own=own)

    def counters(self) -> "TrainState":
        """A copy of the single numbers alone, which costs nothing to keep."""
        buffers = {name: array.copy() for name, array in self.buffers.items() if array.size == 1}
        return TrainState(buffers=buffers, num_timesteps=self.num_timesteps, iterations=self.iterations)

    def assign(self, other: "TrainState") -> None:
        """Take the values of `other`, in place."""
        self.parameters[:] = other.parameters
        self.buffers = {name: self.buffers[name] for name in other.buffers if name in self.buffers}
        for name, array in other.buffers.items():
            self.buffer(name, array.shape, dtype=array.dtype)[...] = array
        self.num_timesteps = other.num_timesteps
        self.iterations = other.iterations
        self.seed = other.seed
        self.own = {name: array.copy() for name, array in other.own.items()}
