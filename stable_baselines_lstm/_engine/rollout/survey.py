"""What a few episodes of random play tell about a task's sizes."""

import itertools
import math
import time
from dataclasses import dataclass

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from ..aliases import Action, Env, Observation
from ..envs.batch import Environments
from ..network.action_masks import random_actions
from ..network.actions import for_any_mask
from ..network.architecture import is_image
from ..network.leaves import leaves_of, usable
from ..network.normalization import Rows
from ..parallel.launcher import launcher_rank
from .playing import PlayEnvs

EPISODES = 12
_SMOOTH_CORRELATION = 0.8
_MOST_STEPS = 4096  # of all environments
_STEPS_OF_EACH = 1024  # at least, so that an episode of that length is seen to end


@dataclass(frozen=True)
class Survey:
    whole_space: Space
    observation_space: Space  # without its entries that are no arrays
    action_space: Space
    lengths: tuple[int, ...]  # of the episodes that ended
    smooth_share: float  # of the readings that vary: those that change little from one step to the next
    largest: dict[str, float]  # the largest number in each image; infinite if any is negative or has a fraction
    longest_list: int | None  # of entities; None if the observation has none
    seconds_per_step: float  # the median, for all the environments together


def survey(env: Env) -> Survey:
    """The play is seeded, so that a script that is run again builds the model that its checkpoint holds."""
    envs = PlayEnvs(env)
    batch = envs.environments
    player = _RandomPlayer(batch)
    batch.seed(list(range(batch.size)))
    playing = envs.play(player.act, [-(-EPISODES // batch.size)] * batch.size)
    seconds = []
    for _ in itertools.islice(playing, max(_MOST_STEPS // batch.size, _STEPS_OF_EACH)):
        seconds.append(time.perf_counter() - player.acted_at)
    # Or else every run, and every rank, would train on the same episodes.
    batch.seed((np.random.randint(2**30) + batch.size * launcher_rank() + np.arange(batch.size)).tolist())
    batch.reset()
    return Survey(
        whole_space=batch.whole_space,
        observation_space=batch.observation_space,
        action_space=batch.action_space,
        lengths=tuple(int(episode.length) for episode in envs.episodes),
        smooth_share=_smooth_share(np.array(player.readings), np.array(player.starts)),
        largest=player.largest,
        longest_list=max(player.list_lengths, default=None),
        seconds_per_step=float(np.median(seconds)),
    )


def survey_of_logs(whole_space: Space, action_space: Space, observations: Rows, starts: np.ndarray) -> Survey:
    """Of recorded steps [S, ...], by leaf, with episodes end to end."""
    space = usable(whole_space)
    leaves = leaves_of(space)
    vectors = [observations[leaf.name][:_MOST_STEPS] for leaf in leaves if leaf.is_box and not is_image(leaf)]
    first = starts[:_MOST_STEPS, None]
    readings = np.hstack([np.zeros((len(first), 0)), *(rows.reshape(len(first), -1) for rows in vectors)])
    return Survey(
        whole_space=whole_space,
        observation_space=space,
        action_space=action_space,
        lengths=tuple(np.diff(np.flatnonzero(np.append(starts, True))).tolist()),
        smooth_share=_smooth_share(readings[:, None], first),
        largest={leaf.name: _largest_id(observations[leaf.name]) for leaf in leaves if is_image(leaf)},
        longest_list=max((observations[leaf.name].shape[1] for leaf in leaves if leaf.is_list), default=None),
        seconds_per_step=0.0,
    )


def _largest_id(images: np.ndarray) -> float:
    are_ids = images.min() >= 0 and not (images.dtype.kind == "f" and np.any(images % 1))
    return float(images.max()) if are_ids else math.inf


class _RandomPlayer:
    """Takes legal actions at random, and notes what it is shown."""

    def __init__(self, batch: Environments) -> None:
        self._batch = batch
        self._rng = np.random.default_rng(0)
        self._distribution = for_any_mask(batch.action_space)
        leaves = leaves_of(batch.observation_space)
        self._images = [leaf for leaf in leaves if is_image(leaf)]
        self._vectors = [leaf for leaf in leaves if isinstance(leaf.space, Box) and not is_image(leaf)]
        self._lists = [leaf for leaf in leaves if leaf.is_list]
        self.list_lengths: set[int] = set()
        self.largest = {leaf.name: 0.0 for leaf in self._images}
        self.readings: list[np.ndarray] = []  # each [N, numbers]
        self.starts: list[np.ndarray] = []
        self.acted_at = 0.0

    def act(self, observations: Observation, starts: np.ndarray, masks: ArrayLike) -> Action:
        self._note(observations, starts)
        actions = random_actions(self._distribution, masks, self._batch.size, self._rng)
        self.acted_at = time.perf_counter()
        return actions

    def _note(self, observations: Observation, starts: np.ndarray) -> None:
        size = self._batch.size
        vectors = [np.reshape(leaf.pick(observations), (size, -1)) for leaf in self._vectors]
        self.readings.append(np.hstack([np.zeros((size, 0)), *vectors]))
        self.starts.append(starts.copy())
        self.list_lengths.update(len(own) for leaf in self._lists for own in leaf.pick(observations))
        for leaf in self._images:
            self.largest[leaf.name] = max(self.largest[leaf.name], _largest_id(np.asarray(leaf.pick(observations))))


def _smooth_share(readings: np.ndarray, starts: np.ndarray) -> float:
    goes_on = ~starts[1:]
    with np.errstate(all="ignore"):
        changes = np.square(np.diff(readings, axis=0)[goes_on]).sum(0) / goes_on.sum()
        correlations = 1 - changes / (2 * readings.var((0, 1)))
    varying = correlations[np.isfinite(correlations)]
    return float(np.mean(varying > _SMOOTH_CORRELATION)) if len(varying) else 0.0
