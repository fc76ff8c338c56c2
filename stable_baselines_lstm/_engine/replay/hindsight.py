"""Hindsight experience replay (Andrychowicz et al. 2017): steps are replayed as if aimed at what they reached."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..network.leaves import PREVIOUS_REWARD
from ..rollout.environments import is_gym_vector, is_vec_env
from ..rollout.gym_compat import layers
from .ring import Ring

STRATEGIES = ("future", "final", "episode", "random")  # in the order of upstream's numbers
_ACHIEVED, _DESIRED = "observation/achieved_goal", "observation/desired_goal"
GoalFunction = Callable[[Any, Any, dict[str, Any]], Any]


@dataclass(frozen=True)
class Hindsight:
    """Goals are changed when steps are drawn, so they take no room."""

    strategy: str
    share: float
    reward: GoalFunction = field(repr=False, compare=False)
    terminated: GoalFunction | None = field(repr=False, compare=False)

    def relabelled(self, ring: Ring, rng: np.random.Generator, places: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that change, at `places` [W, M]. Only a sequence's first episode gets a new goal."""
        names = {_DESIRED, "rewards", "terminated", PREVIOUS_REWARD} & ring.columns.keys()
        found = {name: ring.columns[name][places] for name in names}
        is_changed = np.tile(rng.random(places.shape[1]) < self.share, (len(places), 1))
        is_changed[1:] &= ~np.logical_or.accumulate(ring.columns["starts"][places[1:]])
        goals = np.broadcast_to(ring.columns[_ACHIEVED][self._source(ring, rng, places[0])], found[_DESIRED].shape)
        found[_DESIRED][is_changed] = goals[is_changed]
        steps = is_changed[:-1] & ring.columns["is_step"][places[:-1]]
        # One by one, since older environments' functions take no batch.
        pairs = list(zip(ring.columns[_ACHIEVED][places[1:][steps]], goals[:-1][steps], strict=True))
        found["rewards"][:-1][steps] = np.ravel([self.reward(*pair, {}) for pair in pairs])
        found["terminated"][:-1][steps] = self.terminated is not None and [self.terminated(*x, {}) for x in pairs]
        if PREVIOUS_REWARD in found:
            found[PREVIOUS_REWARD][1:][steps] = found["rewards"][:-1][steps, None]
        return found

    def _source(self, ring: Ring, rng: np.random.Generator, places: np.ndarray) -> np.ndarray:
        """The slots whose achieved goals to take. A walk to each episode's end keeps the n-th with the chance 1 / n."""
        if self.strategy == "random":
            return ring.draw(rng, len(places))
        if self.strategy == "episode":
            back = ring.columns["opened"][places]
            places = np.where(back <= (places - ring.oldest) % ring.capacity, (places - back) % ring.capacity, places)
        chosen, walking, seen = places.copy(), np.arange(len(places)), 0
        while (goes_on := ring.columns["is_step"][places]).any():
            walking, places, seen = walking[goes_on], ring.after(places[goes_on]), seen + 1
            is_kept = rng.random(len(places)) < (1 if self.strategy == "final" else 1 / seen)
            chosen[walking[is_kept]] = places[is_kept]
        return chosen


def goal_functions(env: Any) -> tuple[GoalFunction, GoalFunction | None]:
    """The environment's `compute_reward`, and its `compute_terminated` if it has one."""

    def attribute(name: str) -> Any:
        for layer in layers(env[0] if isinstance(env, list) else env):
            with suppress(AttributeError):
                if is_gym_vector(layer):  # whose get_attr would call it
                    return layer.call("get_wrapper_attr", name)[0]
                return layer.get_attr(name, [0])[0] if is_vec_env(layer) else getattr(layer, name)
        return None

    if not callable(reward := attribute("compute_reward")):
        raise ValueError(f"hindsight needs compute_reward(achieved_goal, desired_goal, info), and {env} has none")
    return reward, attribute("compute_terminated")
