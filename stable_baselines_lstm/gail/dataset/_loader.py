"""Minibatches of expert steps."""

from collections.abc import Sequence

import numpy as np

from ..._engine.trees import mapped, rows_of
from ._images import with_images


class DataLoader:
    """Iterates over `(observations, actions)` minibatches of the steps in `indices`, one epoch at a time.

    Observations that are paths are read as images. All work is done in the calling process, so `n_workers`,
    `max_queue_len`, `start_process`, `backend` and `sequential` have no effect.

    :param infinite_loop: whether the next epoch opens by itself after a `StopIteration`
    :param shuffle: whether each epoch has a new order, drawn from NumPy's global generator
    :param partial_minibatch: whether to keep a last minibatch that is smaller than the others
    """

    def __init__(
        self,
        indices: Sequence[int] | np.ndarray,
        observations: np.ndarray | dict[str, np.ndarray],
        actions: np.ndarray | dict[str, np.ndarray],
        batch_size: int,
        n_workers: int = 1,
        infinite_loop: bool = True,
        max_queue_len: int = 1,
        shuffle: bool = False,
        start_process: bool = True,
        backend: str = "threading",
        sequential: bool = False,
        partial_minibatch: bool = True,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"got batch_size={batch_size!r}; expected an integer of at least 1")
        self.original_indices = np.array(indices, np.int64)
        self.indices = self.original_indices.copy()
        self.observations = observations if isinstance(observations, dict) else np.asarray(observations)
        self.actions = actions if isinstance(actions, dict) else np.asarray(actions)
        self.batch_size = batch_size
        whole, rest = divmod(len(self.indices), batch_size)
        self.n_minibatches = whole + bool(partial_minibatch and rest)
        self.n_workers = n_workers
        self.infinite_loop = infinite_loop
        self.shuffle = shuffle
        self.backend = backend
        self.sequential = sequential
        self.load_images = isinstance(self.observations, np.ndarray) and self.observations.dtype.kind == "U"
        self.process = None
        self.start_idx = 0

    def start_process(self) -> None:
        """Does nothing, as no process is needed."""

    def sequential_next(self) -> tuple[np.ndarray, np.ndarray]:
        """The same as `next(loader)`."""
        return next(self)

    def __len__(self) -> int:
        return self.n_minibatches

    def __iter__(self) -> "DataLoader":
        self.start_idx = 0
        return self

    def __next__(self) -> tuple[np.ndarray, np.ndarray]:
        if self.start_idx >= self.n_minibatches * self.batch_size:
            if self.infinite_loop:
                self.start_idx = 0
            raise StopIteration
        if self.shuffle and self.start_idx == 0:
            self.indices = np.random.permutation(self.original_indices)
        steps = self.indices[self.start_idx : self.start_idx + self.batch_size]
        self.start_idx += self.batch_size
        return mapped(with_images, rows_of(self.observations, steps)), rows_of(self.actions, steps)
