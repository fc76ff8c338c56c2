"""Minari's datasets, read through Minari."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Protocol, runtime_checkable

import numpy as np
from gymnasium import Space

from ..._engine.aliases import Info, Nest
from ..._engine.extras import require
from ..._engine.network.action_masks import legal_row, recorded
from ..._engine.network.actions import for_any_mask, is_structured
from ..._engine.network.leaves import ACTION_MASK, array_leaves
from ..._engine.trees import rows_of, with_paths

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
            for key, array in _arrays_of(episode, dataset.observation_space, dataset.action_space).items():
                pieces[key].append(array)
    if not count:
        raise ValueError("it has no steps")
    for key, found in pieces.items():
        if len(found) < count:
            raise ValueError(f"only {len(found):,} of its {count:,} episodes have {key!r}; expected all or none")
    arrays = {key: np.concatenate(pieces.pop(key)) for key in list(pieces)}
    if "action_masks" in arrays and is_structured(dataset.action_space):
        arrays["action_masks"] = recorded(for_any_mask(dataset.action_space), arrays["action_masks"])
    return arrays


def _arrays_of(episode: _Episode, space: Space, action_space: Space) -> dict[str, np.ndarray]:
    steps = len(episode.rewards)
    arrays = {
        **{"/".join(["actions", *map(str, path)]): rows for path, rows in with_paths(episode.actions)},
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
        masks = infos[ACTION_MASK]
        if isinstance(masks, dict):  # nested like the actions
            distribution = for_any_mask(action_space)
            arrays["action_masks"] = np.array([legal_row(distribution, rows_of(masks, t)) for t in range(steps)])
        else:
            arrays["action_masks"] = masks[:steps]
            arrays["final_action_masks"] = masks[-1:]
    if "loss_mask" in infos:  # which belongs to the step that returned it
        arrays["loss_mask"] = infos["loss_mask"][-steps:]
    return arrays
