"""The one recipe behind `recommended`. A survey of the task sets only its sizes. docs/memory.md gives the reasons."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import Space

from ..aliases import Arguments
from ..network.actions import for_any_mask
from ..network.architecture import is_image
from ..network.composite import Composite
from ..network.encoders import IMAGE_ENCODERS
from ..network.entities import MAX_ENTITIES
from ..network.leaves import Leaf, as_keys, ignoring, ignoring_any, is_usable, leaves_of
from ..rollout.survey import Survey
from ..trees import with_paths
from .schedules import PolynomialDecay

_SHORTEST_SEQUENCE = 32
_LONGEST_SEQUENCE = 1024
_LONGEST_IF_SOME_ARE_SHORT = 256
_MOST_CATEGORIES = 64
_ROLLOUT_STEPS = 2048
_MINIBATCH_STEPS = 256
_SAMPLES_OF_A_SPACE = 64
_MOST_DEPENDENT_PARTS = 8


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """In terms that each algorithm translates into its own arguments. Sizes are those of one rank."""

    sequence_length: int
    policy_kwargs: Arguments
    survey: Survey
    epochs: int = 4
    stepsize: float = 1e-3
    gamma: float = 0.99
    entropy: ClassVar = PolynomialDecay(0.03)
    curiosity: ClassVar = PolynomialDecay(1.0, power=2)

    @property
    def environments(self) -> int:
        fewest = 4 if self.sequence_length > _LONGEST_SEQUENCE / 2 else 8
        return min(16, max(fewest, _ROLLOUT_STEPS // self.sequence_length))

    @property
    def minibatch_steps(self) -> int:
        return self.sequence_length * max(1, round(_MINIBATCH_STEPS / self.sequence_length))

    def horizon(self, environments: int) -> int:
        """Steps of each environment in a rollout: whole sequences, and at least one."""
        return self.sequence_length * max(1, round(_ROLLOUT_STEPS / environments / self.sequence_length))


def advise(task: Survey, ignore_keys: Sequence[str] = ()) -> Recommendation:
    """`ignore_keys` are the parts of the observation that the user leaves out.

    Raises:
        TypeError: If another part can vary, and no network takes it.
    """
    network = {
        "memory": ["change", "gated", "lru"] if has_smooth_readings(task) else ["lru", "gated"],
        "n_lstm": 64,
        "net_arch": [64, "lstm"],
        "act_fun": "relu",
        "previous_action": True,
        "autoregressive": _has_dependent_parts(task.action_space),
        "max_entities": max(MAX_ENTITIES, 2 * task.longest_list) if task.longest_list is not None else None,
        "ignore_keys": _ignored(task.whole_space, ignore_keys),
        **_encoders(task, ignore_keys),
    }
    policy_kwargs = {name: value for name, value in network.items() if value}
    return Recommendation(sequence_length=_whole_episode(task.lengths), policy_kwargs=policy_kwargs, survey=task)


def has_smooth_readings(task: Survey) -> bool:
    """Their changes are then worth a layer. Where readings jump, that layer only adds noise."""
    return task.smooth_share >= 0.5


def _has_dependent_parts(space: Space) -> bool:
    """Each part takes a layer of its own, one after another, which many would make slow."""
    distribution = for_any_mask(space)
    return isinstance(distribution, Composite) and 1 < len(distribution.factors) <= _MOST_DEPENDENT_PARTS


def _whole_episode(lengths: tuple[int, ...]) -> int:
    """A cue is learned only within one sequence."""
    if not lengths or max(lengths) > _LONGEST_SEQUENCE:
        return _LONGEST_SEQUENCE
    if len(set(lengths)) == 1:  # sequences then begin where episodes do
        return lengths[0] * math.ceil(_SHORTEST_SEQUENCE / lengths[0])
    # Where random play sometimes ends an episode early, good play is likely to, and long sequences mean few updates.
    steps = min(2 * float(np.median(lengths)), max(2 * min(lengths), _LONGEST_IF_SOME_ARE_SHORT), _LONGEST_SEQUENCE)
    return _SHORTEST_SEQUENCE * math.ceil(steps / _SHORTEST_SEQUENCE)


def _ignored(space: Space, ignore_keys: Sequence[str]) -> list[str]:
    """Beside the user's, the parts that no network takes and that have only one possible value."""
    keys = as_keys(ignore_keys)
    unusable = {Leaf(path, part).key: part for path, part in with_paths(ignoring(space, keys)) if not is_usable(part)}
    for key, part in unusable.items():
        if not _has_one_value(part):
            raise TypeError(
                f"the observation's {key!r} can vary, and no network takes its space, {part}. Turn it into arrays "
                f'with a wrapper, or leave it out with policy_kwargs={{"ignore_keys": {[*keys, key]}}}'
            )
    return [*keys, *unusable]


def _has_one_value(space: Space) -> bool:
    space = copy.deepcopy(space)
    space.seed(0)
    try:
        return len({repr(space.sample()) for _ in range(_SAMPLES_OF_A_SPACE)}) == 1
    except NotImplementedError:
        return False


def _encoders(task: Survey, ignore_keys: Sequence[str]) -> Arguments:
    seen = leaves_of(ignoring_any(task.observation_space, ignore_keys))
    images = [leaf for leaf in seen if is_image(leaf)]
    chosen = {leaf.key: name for leaf in images if (name := _encoder(leaf, task.largest[leaf.name]))}
    ids = [task.largest[leaf.name] for leaf in images if chosen.get(leaf.key) == "categories"]
    categories = max(16, int(1.5 * max(ids))) if ids else None  # random play may miss the rarer ids
    return {"features_extractor": chosen, "n_categories": categories}


def _encoder(leaf: Leaf, largest: float) -> str | None:
    """None leaves it to the policy, which gives a large image the Nature CNN, and flattens a tiny one."""
    side = sorted(leaf.shape)[1]
    if side >= IMAGE_ENCODERS["nature"].smallest_side:
        return None
    if 1 < largest < _MOST_CATEGORIES:
        return "categories"
    return "grid" if min(leaf.shape[:2]) >= IMAGE_ENCODERS["grid"].smallest_side else None
