"""What a few episodes of random play tell about a task."""

import itertools
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from .. import numpy_ops
from ..aliases import Action, Env, Observation
from ..network.action_masks import legal_rows
from ..network.architecture import is_image
from ..network.distributions import clipped, distribution_for
from ..network.leaves import leaves_of
from ..ops import on_host
from ..parallel.launcher import launcher_rank
from .playing import PlayEnvs

_EPISODES = 12
_MOST_STEPS = 4096  # of all environments
_STEPS_OF_EACH = 1024  # at least, so that an episode of that length is seen to end


@dataclass(frozen=True)
class Survey:
    whole_space: Space
    observation_space: Space  # without its entries that are no arrays
    action_space: Space
    lengths: tuple[int, ...]  # of the episodes that ended
    rewarded_share: float  # of the steps
    actions_last: bool  # False if an action changed its own step's reward, and never anything after it
    smoothness: float  # the highest correlation of any measured number with its value a step before
    largest: dict[str, float]  # the largest number in each image; infinite if any is negative or has a fraction


class _Step(NamedTuple):
    digest: int  # of what was seen
    actions: np.ndarray  # [N, ...]
    rewards: np.ndarray  # [N]
    starts: np.ndarray  # [N]
    numbers: np.ndarray  # [N, ...]: those of the Boxes that are no images


def survey(env: Env) -> Survey:
    """The play is seeded, so that a script that is run again builds the model that its checkpoint holds."""
    stage = PlayEnvs(env)
    batch = stage.environments
    largest = {leaf.name: 0.0 for leaf in leaves_of(batch.observation_space) if is_image(leaf)}
    steps = list(_play(stage, 0.0, largest))
    lengths = tuple(int(x.length) for x in stage.episodes)
    rewarded = float(np.mean([x.rewards != 0 for x in steps]))
    actions_last = _actions_last(steps, _play(stage, 0.5, largest))
    # Or else every run, and every rank, would train on the same episodes.
    batch.seed((np.random.randint(2**30) + batch.size * launcher_rank() + np.arange(batch.size)).tolist())
    batch.reset()
    return Survey(
        batch.whole_space,
        batch.observation_space,
        batch.action_space,
        lengths,
        rewarded,
        actions_last,
        _smoothness(steps),
        largest,
    )


def _smoothness(steps: list[_Step]) -> float:
    numbers = np.array([x.numbers for x in steps])
    goes_on = ~np.array([x.starts for x in steps])[1:]
    with np.errstate(all="ignore"):
        share = np.square(np.diff(numbers, axis=0)[goes_on]).sum(0) / (2 * goes_on.sum() * numbers.var((0, 1)))
    return float(1 - share[np.isfinite(share)].min(initial=1))


def _actions_last(first: list[_Step], second: Iterator[_Step]) -> bool:
    """Both plays had the same seeds, and some of the same actions."""
    answered = False
    for one, other in itertools.zip_longest(first, second):
        if one is None or other is None or one.digest != other.digest:
            return True
        acted_alike = (one.actions == other.actions).reshape(len(one.rewards), -1).all(1)
        if (acted_alike & (one.rewards != other.rewards)).any():
            return True
        answered |= bool((one.rewards != other.rewards).any())
    return not answered


def _play(stage: PlayEnvs, changed: float, largest: dict[str, float]) -> Iterator[_Step]:
    """Always the same random actions, but for the share `changed` of the steps, which get others."""
    batch = stage.environments
    rng = np.random.default_rng(0)
    digest = 0
    distribution = distribution_for(batch.action_space)
    leaves = leaves_of(batch.observation_space)
    shown: Observation = ()
    even = np.zeros((batch.size, distribution.head_size), np.float32)

    def act(observations: Observation, starts: np.ndarray, masks: ArrayLike) -> Action:
        nonlocal digest, shown
        legal = legal_rows(distribution, masks, batch.size)
        seen = {x.name: np.asarray(x.pick(observations)) for x in leaves}
        digest = zlib.crc32(b"".join(x.tobytes() for x in (starts, np.asarray(legal, bool), *seen.values())))
        measured = [
            seen[x.name].reshape(batch.size, -1) for x in leaves if isinstance(x.space, Box) and not is_image(x)
        ]
        shown = starts.copy(), np.hstack([np.zeros((batch.size, 0)), *measured])
        for name in largest:
            are_ids = seen[name].min() >= 0 and not (seen[name].dtype.kind == "f" and np.any(seen[name] % 1))
            largest[name] = max(largest[name], float(seen[name].max()) if are_ids else math.inf)
        noise = [distribution.noise(rng, (batch.size,)) for _ in range(2)][int(rng.random() < changed)]
        head = even if legal is None else np.where(legal, even, np.float32(-1e9))
        return clipped(batch.action_space, distribution.to_space(on_host(distribution.choose(numpy_ops, head, noise))))

    batch.seed(list(range(batch.size)))
    playing = stage.play(act, [-(-_EPISODES // batch.size)] * batch.size)
    for played in filter(None, itertools.islice(playing, max(_MOST_STEPS // batch.size, _STEPS_OF_EACH))):
        yield _Step(digest, played[0].actions, np.array(stage.rewards), *shown)
