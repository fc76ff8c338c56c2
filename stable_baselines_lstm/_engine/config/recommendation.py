"""The settings that `recommended` draws from a survey of the task. docs/memory.md gives the reasons."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from ..aliases import Arguments
from ..network.architecture import is_image
from ..network.distributions import distribution_for
from ..network.encoders import IMAGE_ENCODERS
from ..network.leaves import Leaf, leaves_of
from ..rollout.survey import Survey
from ..trees import with_paths
from .schedules import PolynomialDecay

_LONGEST_SEQUENCE = 1024
_MOST_CATEGORIES = 64
_FEW_ACTIONS = 8
_FEWEST_IN_A_MINIBATCH = 400  # with a hundred, a solved task is lost again


@dataclass(frozen=True)
class Recommendation:
    """In terms that each algorithm translates into its own arguments. Sizes are those of one rank."""

    environments: int
    rollout_steps: int  # of all environments
    sequence_length: int
    minibatch_steps: int
    epochs: int
    stepsize: float
    entropy: PolynomialDecay
    gamma: float
    lam: float
    policy_kwargs: Arguments
    adaptive: bool = True  # steps shrink with the advantages

    def horizon(self, environments: int) -> int:
        """Steps of each environment in a rollout: whole sequences, and at least one."""
        return self.sequence_length * max(1, round(self.rollout_steps / environments / self.sequence_length))


def advise(task: Survey) -> Recommendation:
    network = {"previous_action": True, "act_fun": "relu", **_encoders(task)}
    if task.actions_last and task.smoothness > 0.8 and task.rewarded_share >= 0.5:
        return _for_control(task, network)
    network |= {"memory": ["lru", "gated"], "n_lstm": 64, "net_arch": [64, "lstm"]}
    length = _whole_episode(task.lengths)
    entropy = 0.0 if isinstance(task.action_space, spaces.Box) else 0.01
    minibatch = length * max(2, -(-_FEWEST_IN_A_MINIBATCH // length))
    recall = Recommendation(16, 8 * minibatch, length, minibatch, 2, 2e-3, PolynomialDecay(entropy), 0.99, 0.8, network)
    # A rare reward gives a noisy gradient, and plateaus to leave.
    patient = replace(recall, epochs=4, stepsize=1e-3, adaptive=False)
    if not task.actions_last and task.rewarded_share <= 0.25:
        return replace(patient, gamma=0.0)
    if not task.actions_last:  # rare answers must not die out before the memory can tell when they are right
        return replace(recall, gamma=0.0, entropy=PolynomialDecay(10 * entropy))
    if task.rewarded_share < 0.05 and not _are_fixed(task.lengths):  # a search, whose episodes will get far shorter
        sizes: Any = {"rollout_steps": 2048, "sequence_length": 32, "minibatch_steps": 256}
        return replace(patient, **sizes, entropy=PolynomialDecay(3 * entropy), lam=0.95)
    return recall


def _for_control(task: Survey, network: Arguments) -> Recommendation:
    """Smooth measurements of what the actions steer, and a reward on most steps: the recent past is what counts."""
    network |= {"memory": ["change", "lstm"], "n_lstm": 32, "net_arch": ["lstm", 64, 64], "separate_critic": True}
    choices = distribution_for(task.action_space).mask_size
    entropy = PolynomialDecay(0.05 if choices > _FEW_ACTIONS else 0.0)
    if _are_fixed(task.lengths):
        return Recommendation(16, 1024, 16, 128, 5, 2e-3, entropy, 0.96, 0.85, network)
    return Recommendation(8, 1024, 16, 256, 10, 1e-3, entropy, 0.99, 0.95, network)  # an end must be foreseen from afar


def _are_fixed(lengths: tuple[int, ...]) -> bool:
    return len(set(lengths)) == 1


def _whole_episode(lengths: tuple[int, ...]) -> int:
    if not lengths or max(lengths) > _LONGEST_SEQUENCE:
        return _LONGEST_SEQUENCE
    if _are_fixed(lengths):
        return lengths[0] * -(-32 // lengths[0])
    return min(_LONGEST_SEQUENCE, max(32, 2 ** math.ceil(math.log2(2 * float(np.median(lengths))))))


def _encoders(task: Survey) -> Arguments:
    leaves = leaves_of(task.observation_space)
    names = {leaf.name for leaf in leaves}
    unusable = [
        "/".join(map(str, path)) for path, space in with_paths(task.whole_space) if Leaf(path, space).name not in names
    ]
    chosen = {"/".join(map(str, x.path)): _encoder(x, task.largest[x.name]) for x in leaves if is_image(x)}
    chosen = {path: name for path, name in chosen.items() if name}
    ids = [task.largest[x.name] for x in leaves if chosen.get("/".join(map(str, x.path))) == "categories"]
    categories = max(16, int(1.5 * max(ids))) if ids else None  # random play may miss the rarer ids
    options = {"ignore_keys": unusable, "features_extractor": chosen, "n_categories": categories}
    return {name: value for name, value in options.items() if value}


def _encoder(leaf: Leaf, largest: float) -> str | None:
    """None leaves it to the policy, which gives a large image the Nature CNN, and flattens a tiny one."""
    side = sorted(leaf.shape)[1]
    if side >= IMAGE_ENCODERS["nature"].smallest_side:
        return None
    if 1 < largest < _MOST_CATEGORIES:
        return "categories"
    return "grid" if min(leaf.shape[:2]) >= IMAGE_ENCODERS["grid"].smallest_side else None
