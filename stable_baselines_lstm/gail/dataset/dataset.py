"""An expert's recorded steps, to imitate."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from ... import logger
from ..._compat.recordings import read_recording
from ..._engine.aliases import GivenArguments
from ..._engine.envs.gym_compat import convert_space
from ..._engine.extras import require
from ..._engine.imitation.episodes import Episodes
from ..._engine.network.leaves import Leaf
from ..._engine.storage.errors import UnreadableFileError
from ..._engine.storage.reading import PathOrFile, name_of
from ..._engine.trees import mapped, with_paths
from . import _minari
from ._arrays import OPTIONAL, REQUIRED, arrays_of, episodes_from, first_episodes
from ._images import locate_images, with_images
from ._loader import DataLoader
from ._minari import MinariDataset

__all__ = ["DataLoader", "ExpertDataset"]


class ExpertDataset:
    """Recorded episodes, ready for `GAIL`, `model.pretrain` and `model.add_to_replay_buffer`.

    The data has one row per step in `obs`, `actions` and `episode_starts`, with episodes end to end. `obs` may hold the
    paths of image files, or be a dict of arrays. The manual's page on file formats lists the optional arrays.
    A dataset that knows its spaces, as Minari's do, can stand in for a new model's environment.

    :param expert_path: an .npz file, a `minari.MinariDataset`, or "minari:ID"; give either this or `traj_data`
    :param traj_data: a mapping of the same arrays
    :param train_fraction: the share to train on; the rest is for validation
    :param batch_size: steps in a minibatch
    :param traj_limitation: how many episodes to keep, from the first; -1 keeps all
    :param randomize: whether each epoch has a new order
    :param verbose: 1 logs a summary
    :param sequential_preprocessing: has no effect, as no worker process is ever started
    """

    # What pickling leaves out. The loaders hold no process, so they are kept too.
    EXCLUDED_KEYS: frozenset[str] = frozenset()

    def __init__(
        self,
        expert_path: PathOrFile | MinariDataset | None = None,
        traj_data: Mapping[str, ArrayLike] | None = None,
        train_fraction: float = 0.7,
        batch_size: int = 64,
        traj_limitation: int = -1,
        randomize: bool = True,
        verbose: int = 1,
        sequential_preprocessing: bool = False,
    ) -> None:
        episodes, returns = _load(expert_path, traj_data, traj_limitation)
        if 0 < traj_limitation < len(episodes.last_steps):
            episodes = first_episodes(episodes, traj_limitation)
            returns = returns[:traj_limitation]
        self._recorded = episodes
        rows = {name.removeprefix("observation/"): _flat_rows(x) for name, x in episodes.observations.items()}
        self.observations = rows["observation"] if "observation" in episodes.observations else rows
        self.actions = mapped(_flat_rows, episodes.actions)
        self.returns = returns
        self.avg_ret = float(np.mean(self.returns))
        self.std_ret = float(np.std(self.returns))
        self.num_traj = int(episodes.starts.sum())
        self.num_transition = len(episodes.starts)
        self.batch_size = batch_size
        self.randomize = randomize
        self.verbose = verbose
        self.sequential_preprocessing = sequential_preprocessing
        self._train_fraction = train_fraction

        if not 0 < train_fraction < 1 or train_fraction * self.num_transition < 1:
            raise ValueError(
                f"train_fraction={train_fraction!r} of {self.num_transition} steps leaves none for training or "
                "none for validation; expected a fraction between 0 and 1, and enough steps for both"
            )
        train, validation = np.split(self._shuffled_steps(), [int(train_fraction * self.num_transition)])
        self.train_loader = self._loader(train, batch_size)
        self.val_loader = self._loader(validation, batch_size)
        self.dataloader: DataLoader | None = None
        if verbose >= 1:
            self.log_info()

    def with_spaces(self, observation_space: Space, action_space: Space) -> "ExpertDataset":
        """A copy that knows its spaces, so that a model can be made from it with no environment."""
        twin = copy.copy(self)
        twin._recorded = replace(
            self._recorded, observation_space=convert_space(observation_space), action_space=convert_space(action_space)
        )
        return twin

    def init_dataloader(self, batch_size: int) -> None:
        """Prepare `get_next_batch()` to go through all steps, whichever split they are in."""
        self.dataloader = self._loader(self._shuffled_steps(), batch_size)

    def get_next_batch(self, split: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The next `(observations, actions)` of "train", "val" or, for None, all steps. Epochs follow without end."""
        loaders = {"train": self.train_loader, "val": self.val_loader, None: self.dataloader}
        if split not in loaders:
            raise ValueError(f"got split={split!r}; expected 'train', 'val' or None")
        loader = loaders[split]
        if loader is None:
            raise ValueError("get_next_batch() needs init_dataloader(batch_size) first, or split='train' or 'val'")
        return next(loader, None) or next(iter(loader))

    def log_info(self) -> None:
        """Log the size of the data and the expert's score."""
        logger.log(
            f"Expert data: {self.num_traj:,} episodes, {self.num_transition:,} steps, "
            f"return {self.avg_ret:.6g} +/- {self.std_ret:.6g}"
        )

    def plot(self) -> None:
        """Show a histogram of the episodes' returns."""
        pyplot = require("matplotlib.pyplot", extra="plot")
        pyplot.hist(self.returns)
        pyplot.xlabel("Return")
        pyplot.ylabel("Episodes")
        pyplot.show()

    def _split(self, by_episode: bool) -> tuple[np.ndarray, np.ndarray]:
        if not by_episode:
            return self.train_loader.original_indices, self.val_loader.original_indices
        in_training = np.cumsum(self._recorded.starts) <= max(1, round(self._train_fraction * self.num_traj))
        return np.flatnonzero(in_training), np.flatnonzero(~in_training)

    def _episodes(self) -> Episodes:
        """With images read. A user may have replaced `observations` or `actions`."""
        recorded = self._recorded
        given = {Leaf(path, None).name: rows for path, rows in with_paths(self.observations)}
        return replace(
            recorded,
            observations={
                name: with_images(_shaped_as(x, recorded.observations.get(name))) for name, x in given.items()
            },
            actions=mapped(_shaped_as, self.actions, recorded.actions),
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        """For a model's file, which must not depend on image files."""
        return arrays_of(self._episodes()) | {"episode_returns": self.returns}

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, ArrayLike], source: str) -> "ExpertDataset":
        """Loading a model must leave the global generator as it was."""
        generator = np.random.get_state()
        try:
            dataset = cls(traj_data=arrays, verbose=0)
        except ValueError as error:
            raise UnreadableFileError(f"cannot use the expert data in {source}: {error}") from None
        finally:
            np.random.set_state(generator)
        dataset._recorded = replace(dataset._recorded, source=f"the expert data in {source}")
        return dataset

    def _shuffled_steps(self) -> np.ndarray:
        # The global generator, so that `set_global_seeds` gives the split that it gave upstream.
        return np.random.permutation(self.num_transition)

    def _loader(self, steps: np.ndarray, batch_size: int) -> DataLoader:
        return DataLoader(steps, self.observations, self.actions, batch_size, shuffle=self.randomize)


def _load(
    path: PathOrFile | MinariDataset | None, given: GivenArguments | None, limit: int
) -> tuple[Episodes, np.ndarray]:
    """The episodes, and their returns."""
    if given is not None and path is None:
        return episodes_from(given, "traj_data")
    if given is not None or path is None:
        raise ValueError(f"expected one of expert_path and traj_data, got {'neither' if path is None else 'both'}")
    if isinstance(path, str) and path.startswith(_minari.PREFIX):
        return _load_minari(_minari.load(path), limit)
    return _load_minari(path, limit) if isinstance(path, MinariDataset) else _load_file(path)


def _load_minari(dataset: MinariDataset, limit: int) -> tuple[Episodes, np.ndarray]:
    source = f"the Minari dataset {dataset.id}"
    try:
        episodes, returns = episodes_from(_minari.arrays_in(dataset, limit if limit > 0 else None), source)
    except ValueError as error:
        raise ValueError(f"cannot use {source}: {error}") from None
    return replace(episodes, observation_space=dataset.observation_space, action_space=dataset.action_space), returns


def _load_file(path: PathOrFile) -> tuple[Episodes, np.ndarray]:
    # `generate_expert_traj` takes the path without its suffix, so scripts pass the same one here.
    if isinstance(path, str | os.PathLike) and not os.path.isfile(path) and os.path.isfile(f"{path}.npz"):
        path = f"{path}.npz"
    arrays = read_recording(path, REQUIRED, OPTIONAL)
    if (
        isinstance(path, str | os.PathLike)
        and "obs" in arrays
        and arrays["obs"].dtype.kind == "U"
        and arrays["obs"].size
    ):
        arrays["obs"] = locate_images(arrays["obs"], Path(path).parent)
    try:
        return episodes_from(arrays, name_of(path))
    except ValueError as error:
        raise UnreadableFileError(f"cannot use {name_of(path)}: {error}") from None


def _shaped_as(rows: np.ndarray, recorded: np.ndarray | None) -> np.ndarray:
    return rows.reshape(recorded.shape) if recorded is not None and rows.size == recorded.size else rows


def _flat_rows(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1) if rows.ndim > 2 else rows
