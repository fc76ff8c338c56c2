"""An expert's recorded steps, to imitate."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ... import logger
from ..._compat.recordings import read_recording
from ..._engine.aliases import GivenArguments
from ..._engine.extras import require
from ..._engine.storage.errors import UnreadableFileError
from ..._engine.storage.reading import PathOrFile, name_of
from ..._engine.trees import rows_of
from ._images import locate_images, with_images
from ._loader import DataLoader

__all__ = ["DataLoader", "ExpertDataset"]

_KEYS = ("obs", "actions", "episode_starts", "episode_returns")
_FILE_KEYS = {"observations": "obs", "starts": "episode_starts"}


class ExpertDataset:
    """What `generate_expert_traj` recorded, ready for `GAIL` and `model.pretrain`.

    The data has one row per step in `obs`, `actions` and `episode_starts`, with episodes end to end, and one row per
    episode in `episode_returns`. `obs` may hold the paths of image files.

    :param expert_path: an .npz file; give either this or `traj_data`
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
        expert_path: PathOrFile | None = None,
        traj_data: Mapping[str, ArrayLike] | None = None,
        train_fraction: float = 0.7,
        batch_size: int = 64,
        traj_limitation: int = -1,
        randomize: bool = True,
        verbose: int = 1,
        sequential_preprocessing: bool = False,
    ) -> None:
        self._source, data = _load(expert_path, traj_data)
        data = _first_episodes(data, traj_limitation)
        self.observations = _flat_rows(data["obs"])
        self.actions = _flat_rows(data["actions"])
        self.returns = data["episode_returns"]
        self.avg_ret = float(np.mean(self.returns))
        self.std_ret = float(np.std(self.returns))
        self.num_traj = int(data["episode_starts"].sum())
        self.num_transition = len(self.observations)
        self.batch_size = batch_size
        self.randomize = randomize
        self.verbose = verbose
        self.sequential_preprocessing = sequential_preprocessing
        self._starts = data["episode_starts"]
        self._rewards = data.get("rewards")
        self._observation_shape = data["obs"].shape[1:]
        self._action_shape = data["actions"].shape[1:]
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

    def _split(self, by_episode: bool) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The training and validation steps, with images read, and each row in the shape it was recorded in."""
        if by_episode:
            episodes = max(1, round(self._train_fraction * self.num_traj))
            in_training = np.cumsum(self._starts) <= episodes
            parts = np.flatnonzero(in_training), np.flatnonzero(~in_training)
        else:
            parts = self.train_loader.original_indices, self.val_loader.original_indices
        train, validation = map(partial(rows_of, self._steps()), parts)
        return train, validation

    def _steps(self) -> dict[str, np.ndarray]:
        observations = with_images(self.observations.reshape(-1, *self._observation_shape))
        steps = {"observations": observations, "actions": self.actions.reshape(-1, *self._action_shape)}
        numbers = np.arange(len(self._starts))
        steps |= {"starts": self._starts, "ages": numbers - np.maximum.accumulate(numbers * self._starts)}
        return steps | ({} if self._rewards is None else {"rewards": self._rewards})

    def _arrays(self) -> dict[str, np.ndarray]:
        """For a model's file, which must not depend on image files."""
        steps = self._steps()
        return {_FILE_KEYS.get(key, key): x for key, x in steps.items() if key != "ages"} | {
            "episode_returns": self.returns
        }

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
        dataset._source = f"the expert data in {source}"
        return dataset

    def _shuffled_steps(self) -> np.ndarray:
        # The global generator, so that `set_global_seeds` gives the split that it gave upstream.
        return np.random.permutation(self.num_transition)

    def _loader(self, steps: np.ndarray, batch_size: int) -> DataLoader:
        return DataLoader(steps, self.observations, self.actions, batch_size, shuffle=self.randomize)


def _load(path: PathOrFile | None, given: GivenArguments | None) -> tuple[str, dict[str, np.ndarray]]:
    """What to call the data in a message, and the data."""
    if given is not None and path is None:
        return "traj_data", _checked(given)
    if given is not None or path is None:
        raise ValueError(f"expected one of expert_path and traj_data, got {'neither' if path is None else 'both'}")
    is_path = isinstance(path, str | os.PathLike)
    # `generate_expert_traj` takes the path without its suffix, so scripts pass the same one here.
    if is_path and not os.path.isfile(path) and os.path.isfile(f"{path}.npz"):  # type: ignore[arg-type]
        path = f"{path}.npz"
    arrays = read_recording(path, _KEYS, optional=("rewards",))
    try:
        data = _checked(arrays)
    except ValueError as error:
        raise UnreadableFileError(f"cannot use {name_of(path)}: {error}") from None
    if is_path and data["obs"].dtype.kind == "U":
        data["obs"] = locate_images(data["obs"], Path(path).parent)  # type: ignore[arg-type]
    return name_of(path), data


def _checked(given: GivenArguments) -> dict[str, np.ndarray]:
    if missing := [key for key in _KEYS if key not in given]:
        raise ValueError(f"the expert data lacks {missing}; expected the keys {list(_KEYS)}")
    data = {key: _as_array(key, given[key]) for key in _KEYS}
    lengths = {key: len(data[key]) for key in ("obs", "actions", "episode_starts")}
    if len(set(lengths.values())) > 1 or data["episode_starts"].size != lengths["obs"]:
        raise ValueError(f"the expert data has the lengths {lengths}; expected one row of each for every step")
    data["episode_starts"] = data["episode_starts"].astype(bool).reshape(-1)
    data["episode_starts"][0] = True
    # Only a policy that takes the previous reward needs them, so data with unusable ones still serves the others.
    with suppress(KeyError, ValueError):
        data["rewards"] = _as_array("rewards", given["rewards"]).reshape(lengths["obs"])
    return data


def _as_array(key: str, rows: np.ndarray) -> np.ndarray:
    first = rows if isinstance(rows, Mapping) else next(iter(rows), None) if np.iterable(rows) else None
    if isinstance(first, Mapping):
        raise ValueError(
            f"the expert's {key!r} has the entries {list(first)}; expected one array. Flatten each with "
            "gymnasium.spaces.flatten, and wrap the environment in gymnasium.wrappers.FlattenObservation"
        )
    try:
        array = np.asarray(rows)
    except ValueError:
        raise ValueError(f"the rows of the expert's {key!r} differ in shape; expected one shape") from None
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"the expert's {key!r} has shape {array.shape}; expected at least one row")
    if key == "obs" and array.dtype.kind == "U" and array.ndim == 1:
        return array
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the expert's {key!r} has dtype {array.dtype}; expected numbers")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0][0]
        raise ValueError(f"the expert's {key!r} is {array[row]} in row {row:,}; expected finite numbers")
    return array


def _first_episodes(data: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    openings = np.flatnonzero(data["episode_starts"])
    if not 0 < count < len(openings):
        return data
    return {key: rows[: count if key == "episode_returns" else openings[count]] for key, rows in data.items()}


def _flat_rows(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1) if rows.ndim > 2 else rows
