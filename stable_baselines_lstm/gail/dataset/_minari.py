"""Minari's datasets, read through Minari."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Protocol, runtime_checkable

import numpy as np
from gymnasium import Space

from ..._engine.aliases import Info, Nest
from ..._engine.extras import require
from ..._engine.network.leaves import ACTION_MASK, array_leaves

PREFIX = "minari:"  # of a dataset's id


class _Episode(Protocol):
    observations: Nest  # one more than there are steps, as in `infos`
    actions: Nest
    rewards: np.ndarray
    terminations: np.ndarray
    infos: Info | None


@runtime_checkable
class MinariDataset(Protocol):
    id: str
    observation_space: Space
    action_space: Space

    def iterate_episodes(self) -> Iterator[_Episode]: ...


def load(dataset_id: str) -> MinariDataset:
    """One that is on this machine already."""
    return require("minari", extra="minari").load_dataset(dataset_id.removeprefix(PREFIX))


def arrays_in(dataset: MinariDataset, most_episodes: int | None) -> dict[str, np.ndarray]:
    """As an .npz would hold them. Entries of an observation that are no arrays, such as text, are left out."""
    pieces = defaultdict(list)
    count = 0
    for episode in islice(dataset.iterate_episodes(), most_episodes):
        if len(episode.rewards):
            count += 1
            for key, array in _arrays_of(episode, dataset.observation_space).items():
                pieces[key].append(array)
    if not count:
        raise ValueError("it has no steps")
    for key, arrays in pieces.items():
        if len(arrays) < count:
            raise ValueError(f"only {len(arrays):,} of its {count:,} episodes have {key!r}; expected all or none")
    return {key: np.concatenate(pieces.pop(key)) for key in list(pieces)}


def _arrays_of(episode: _Episode, space: Space) -> dict[str, np.ndarray]:
    steps = len(episode.rewards)
    arrays = {
        "actions": episode.actions,
        "rewards": episode.rewards,
        "episode_starts": np.arange(steps) == 0,
        "terminated": episode.terminations,
    }
    for leaf in array_leaves(space):
        rows = np.asarray(leaf.pick(episode.observations))
        suffix = leaf.name.removeprefix("observation")
        arrays[f"obs{suffix}"] = rows[:steps]
        arrays[f"final_obs{suffix}"] = rows[-1:]
    infos = episode.infos or {}
    if ACTION_MASK in infos:
        arrays["action_masks"] = infos[ACTION_MASK][:steps]
        arrays["final_action_masks"] = infos[ACTION_MASK][-1:]
    if "loss_mask" in infos:  # which belongs to the step that returned it
        arrays["loss_mask"] = infos["loss_mask"][-steps:]
    return arrays
