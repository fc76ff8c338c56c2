"""Recorded episodes, and their check against a network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
from gymnasium import Space

from ..aliases import Action, Nest
from ..envs.adapter import checksum
from ..envs.spaces import same_space
from ..network import entities
from ..network.action_masks import in_layout_of, legal_row, masks_in
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..network.leaves import ACTION_MASK, PREVIOUS_REWARD, array_leaves, check_range, unflatten
from ..network.normalization import Rows
from ..network.transform import AGE, AS_SHOWN
from ..trees import arrays_in, rebuilt, rows_of

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """S steps of E episodes, end to end, with the environment's own numbers. What was not recorded is None."""

    source: str  # what the user calls the data
    observations: Rows  # [S, ...], by leaf
    actions: Action  # [S, ...]; of a Dict or Tuple space, a dict of such arrays by the parts' paths
    starts: np.ndarray  # [S]
    rewards: np.ndarray | None = None  # [S]
    terminated: np.ndarray | None = None  # [S]; an episode whose last step does not say so was cut off
    legal: np.ndarray | None = None  # [S, mask size]
    valid: np.ndarray | None = None  # [S]: the step counts in losses
    final_observations: Rows | None = None  # [E, ...]: after each episode's last step
    final_legal: np.ndarray | None = None  # [E, mask size]
    observation_space: Space | None = None
    action_space: Space | None = None

    @property
    def ages(self) -> np.ndarray:
        """[S]: each step's number in its episode."""
        numbers = np.arange(len(self.starts))
        return numbers - np.maximum.accumulate(numbers * self.starts)

    @property
    def last_steps(self) -> np.ndarray:
        """[E]."""
        return np.flatnonzero(np.append(self.starts[1:], True))

    def spaces(self) -> tuple[Space, Space]:
        if self.observation_space is None or self.action_space is None:
            raise ValueError(
                f"{self.source} does not say what its spaces are; pass dataset.with_spaces(observation_space, "
                "action_space), or an environment"
            )
        return self.observation_space, self.action_space

    def checksum(self) -> str:
        parts = [
            *self.observations.values(),
            *arrays_in(self.actions),
            self.starts,
            self.rewards,
            self.terminated,
            self.legal,
        ]
        return f"{len(self.starts):,} steps ({checksum(part for part in parts if part is not None):08x})"


@runtime_checkable
class Dataset(Protocol):
    """What the engine needs of a `gail.ExpertDataset`."""

    batch_size: int
    randomize: bool

    def _episodes(self) -> Episodes: ...

    def _split(self, by_episode: bool) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the steps to train on, and of those to validate on."""


def place_of(step: int, starts: np.ndarray) -> str:
    openings = np.flatnonzero(starts[: step + 1])
    return f"row {step:,} (episode {len(openings) - 1:,}, step {step - openings[-1]:,})"


def fitted_to(network: Network, dataset: object) -> Episodes:
    """The dataset's episodes with just the inputs that `network` takes, and with actions as it gives them.

    Raises:
        ValueError: If they do not fit.
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(f"got the dataset {dataset!r}; expected a gail.ExpertDataset")
    episodes = dataset._episodes()
    if network.architecture.previous_reward and episodes.rewards is None:
        raise ValueError(f"the policy takes previous_reward, but {episodes.source} has no 'rewards', one for each step")
    try:
        _check_spaces(network, episodes)
        episodes = _with_masks(network, episodes)
        observations = _checked_observations(network, episodes.observations, episodes.starts)
        finals = episodes.final_observations
        episodes = replace(
            episodes,
            observations=observations | _history(episodes),
            actions=_checked_actions(network, episodes),
            final_observations=None if finals is None else _checked_observations(network, finals, None),
        )
        _check_legal(network, episodes)
    except ValueError as error:
        raise ValueError(f"cannot use {episodes.source}: {error}") from None
    return episodes


def shown_to(bound: BoundNetwork, observations: Rows) -> Rows:
    """Where no raw observations can be had, an expert is recorded as the wrappers show it."""
    transform = bound.transform
    return transform(observations | {AS_SHOWN: np.full(observations[AGE].shape, transform.normalization.is_opaque)})


def _check_spaces(network: Network, episodes: Episodes) -> None:
    """Where the data knows its own. The bounds of readings change nothing, so they may differ."""
    own = network.architecture.action_space
    if episodes.action_space is not None and not same_space(episodes.action_space, own):
        raise ValueError(f"its action space is {episodes.action_space}; expected the model's, {own}")
    theirs = {} if episodes.observation_space is None else {x.name: x for x in array_leaves(episodes.observation_space)}
    for leaf in network.leaves:
        given = theirs.get(leaf.name, leaf)
        if not (leaf.is_box and given.is_box and leaf.shape == given.shape) and given.space != leaf.space:
            raise ValueError(f"its {leaf.name} has the space {given.space}; expected the model's, {leaf.space}")


def _with_masks(network: Network, episodes: Episodes) -> Episodes:
    """As rows of the network's. Those in the observations count, if there are no others."""
    distribution = network.distribution
    if episodes.legal is not None:
        return replace(episodes, legal=in_layout_of(distribution, episodes.legal))
    prefix = f"observation/{ACTION_MASK}"
    if not distribution.mask_size or not any(f"{name}/".startswith(f"{prefix}/") for name in episodes.observations):
        return episodes

    def masks(rows: Rows) -> np.ndarray:
        count = len(next(iter(rows.values())))
        if prefix in rows:
            flat = masks_in({ACTION_MASK: rows[prefix]}, count, distribution.space)
            return in_layout_of(distribution, np.asarray(flat, bool))
        nested = unflatten(network.architecture.observation_space, rows)
        return np.array([legal_row(distribution, mask) for mask in masks_in(nested, count, distribution.space)])

    finals = episodes.final_observations
    final_legal = masks(finals) if finals is not None and prefix in finals else None
    return replace(episodes, legal=masks(episodes.observations), final_legal=final_legal)


def _checked_observations(network: Network, given: Rows, starts: np.ndarray | None) -> Rows:
    """`starts` is None for the episodes' final observations."""
    rows = {}
    for leaf in network.leaves:
        if leaf.name not in given:
            raise ValueError(f"it holds {', '.join(given)}, but the model takes {leaf.name}")
        array = given[leaf.name]
        if leaf.is_list and array.ndim == 3 and array.shape[2] == leaf.shape[1]:  # recorded with other padding
            array = entities.padded(leaf.space, entities.unpadded(leaf.space, array), leaf.space.limit, leaf.name)
        if math.prod(array.shape[1:]) != math.prod(leaf.shape):
            part = f"{leaf.key!r} observations" if leaf.path else "observations"
            raise ValueError(f"the expert's {part} have shape {array.shape[1:]}; expected those of {leaf.space}")
        rows[leaf.name] = array.reshape(len(array), *leaf.shape)

    def check(part: Rows) -> None:
        for leaf in network.leaves:
            check_range(leaf, part[leaf.name])
        network.check_ids(part)

    _naming_the_row(check, rows, len(next(iter(rows.values()))), starts)
    return rows


def _checked_actions(network: Network, episodes: Episodes) -> np.ndarray:
    distribution = network.distribution
    given = episodes.actions if isinstance(episodes.actions, dict) else {"": episodes.actions}
    arrays = []
    for part in distribution.parts():
        if (key := "/".join(map(str, part.path))) not in given:
            found = f"the parts {list(given)}" if isinstance(episodes.actions, dict) else "one array"
            raise ValueError(f"the expert's actions are {found}; expected those of {distribution.space}")
        if math.prod(shape := given[key].shape[1:]) != part.distribution.action_size:
            raise ValueError(f"the expert's actions have shape {shape}; expected those of {part.distribution.space}")
        arrays.append(given[key])
    actions = rebuilt(distribution.space, arrays)
    return _naming_the_row(distribution.from_space, actions, len(episodes.starts), episodes.starts)


def _naming_the_row(check: Callable[[Nest], Result], rows: Nest, count: int, starts: np.ndarray | None) -> Result:
    """`check(rows)`. If that raises, halving finds the first row at fault."""
    try:
        return check(rows)
    except ValueError as error:
        cause = error
    first, end = 0, count
    while end - first > 1:
        middle = (first + end) // 2
        try:
            check(rows_of(rows, slice(first, middle)))
            first = middle
        except ValueError as error:
            cause = error
            end = middle
    place = f"the final observation of episode {first:,}" if starts is None else place_of(first, starts)
    raise ValueError(f"in {place}, {cause}")


def _check_legal(network: Network, episodes: Episodes) -> None:
    distribution = network.distribution
    if episodes.legal is None:
        return
    if episodes.legal.shape[1] != distribution.mask_size:
        size = episodes.legal.shape[1]
        raise ValueError(f"its action masks have {size} entries; expected {distribution.mask_size}")
    is_illegal = ~distribution.is_legal(episodes.actions, episodes.legal)  # type: ignore[union-attr]
    if episodes.valid is not None:
        is_illegal &= episodes.valid
    if is_illegal.any():
        raise ValueError(f"the action in {place_of(int(is_illegal.argmax()), episodes.starts)} breaks its own mask")


def _history(episodes: Episodes) -> Rows:
    """What a network is told of the steps before."""
    rows = {AGE: episodes.ages}
    if episodes.rewards is not None:
        rows[PREVIOUS_REWARD] = (np.roll(episodes.rewards, 1) * ~episodes.starts).astype(np.float32)[:, None]
    return rows
