"""Hindsight experience replay (Andrychowicz et al. 2017): steps are replayed as if aimed at what they reached."""

from dataclasses import dataclass, field

import numpy as np

from ..aliases import Info
from ..network.leaves import PREVIOUS_REWARD
from ..network.transform import AS_SHOWN
from .buffer import INFOS, ReplayStorage
from .goal_functions import GoalFunction

_ACHIEVED = "observation/achieved_goal"
_DESIRED = "observation/desired_goal"
_TRIES = 2 ** np.arange(1, 11)  # in each round of the search for a slot of one episode


@dataclass(frozen=True)
class Hindsight:
    """Goals are changed when steps are drawn, so they take no room."""

    strategy: str
    share: float
    reward: GoalFunction = field(repr=False, compare=False)
    terminated: GoalFunction | None = field(repr=False, compare=False)

    def relabelled(
        self, replay: ReplayStorage, rng: np.random.Generator, indices: np.ndarray, burn_in: int
    ) -> dict[str, np.ndarray]:
        """The columns that change, at `indices` [W, M]. Each episode in a sequence gets a goal of its own."""
        columns = replay.columns
        if AS_SHOWN in columns and columns[AS_SHOWN][indices].any():
            raise ValueError(
                "hindsight needs the environment's own goals, but a wrapper changes what the VecNormalize gives; "
                "put the VecNormalize outermost"
            )
        names = {_DESIRED, "rewards", "terminated", "reward_as_shown", PREVIOUS_REWARD} & columns.keys()
        found = {name: columns[name][indices] for name in names}

        starts = columns["starts"][indices]
        starts[0] = True
        episode = np.cumsum(starts.T).reshape(starts.T.shape).T - 1  # [W, M], numbered sequence by sequence
        # A future goal must lie after the steps that only warm the memory up.
        anchors = indices.T[starts.T]
        anchors[episode[0]] = np.where(episode[burn_in] == episode[0], indices[burn_in], indices[0])
        is_changed = (rng.random(len(anchors)) < self.share)[episode]
        goals = columns[_ACHIEVED][self._sources(replay, rng, anchors)][episode]
        found[_DESIRED][is_changed] = goals[is_changed]

        steps = is_changed[:-1] & columns["is_step"][indices[:-1]]
        taken = indices[:-1][steps]
        found["rewards"][:-1][steps] = _ask(self.reward, replay, taken, replay.after(taken), goals[:-1][steps])
        found["terminated"][:-1][steps] = self._ends(replay, taken, goals[:-1][steps])
        if "reward_as_shown" in found:
            found["reward_as_shown"][:-1][steps] = False
        if PREVIOUS_REWARD in found:
            found[PREVIOUS_REWARD][1:][steps] = found["rewards"][:-1][steps, None]
        return found

    def _ends(self, replay: ReplayStorage, steps: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Whether these steps end their episodes under the new goals. A crash does, whatever the goal."""
        ends = replay.columns["terminated"][steps]
        ends[ends] = ~self._reached_own_goal(replay, steps[ends])
        if self.terminated is not None:
            ends |= _ask(self.terminated, replay, steps, replay.after(steps), goals).astype(bool)
        return ends

    def _reached_own_goal(self, replay: ReplayStorage, steps: np.ndarray) -> np.ndarray:
        """By the best evidence that the environment gives."""
        after = replay.after(steps)
        own_goals = replay.columns[_DESIRED][steps]
        if self.terminated is not None:
            return _ask(self.terminated, replay, steps, after, own_goals).astype(bool)
        earned = _ask(self.reward, replay, steps, after, own_goals)
        before = _ask(self.reward, replay, steps, steps, own_goals)
        at_goal = _ask(self.reward, replay, steps, after, replay.columns[_ACHIEVED][after])
        has_gained_it = (earned >= at_goal) & (earned > before)
        told = [info.get("is_success", guess) for info, guess in zip(_infos(replay, steps), has_gained_it, strict=True)]
        return np.array(told, bool).reshape(len(steps))

    def _sources(self, replay: ReplayStorage, rng: np.random.Generator, indices: np.ndarray) -> np.ndarray:
        """The slots whose achieved goals to take.

        The slots of N environments are interleaved, so one in about N between two of an episode's is its own. Drawing
        until one is takes a time that does not depend on the episode's length.
        """
        if self.strategy == "random":
            return replay.draw(rng, len(indices))
        opened = replay.columns["opened"]
        serials = replay.serials(indices)
        openings = serials - opened[indices]
        chosen = newest = replay.episode_ends(openings)
        if self.strategy != "final":
            lowest = np.minimum(
                np.maximum(serials if self.strategy == "future" else openings, replay.oldest - 1) + 1, newest
            )
            chosen = newest.copy()
            waiting = np.arange(len(indices))
            for tries in _TRIES:
                drawn = rng.integers(lowest[waiting], newest[waiting] + 1, (tries, len(waiting)))
                is_own = drawn - opened[drawn % replay.capacity] == openings[waiting]
                is_found = is_own.any(0)
                chosen[waiting[is_found]] = drawn[is_own.argmax(0), np.arange(len(waiting))][is_found]
                if not len(waiting := waiting[~is_found]):
                    break
        return chosen % replay.capacity


def _ask(
    function: GoalFunction, replay: ReplayStorage, steps: np.ndarray, reached: np.ndarray, goals: np.ndarray
) -> np.ndarray:
    """What `function` says of each of `steps`, had it led to the slot `reached` and aimed at that goal."""
    columns = replay.columns
    environments = columns["environment"][steps].tolist() if "environment" in columns else [0] * len(steps)
    calls = list(zip(columns[_ACHIEVED][reached], goals, _infos(replay, steps), strict=True))
    return np.ravel(function(environments, calls))


def _infos(replay: ReplayStorage, steps: np.ndarray) -> list[Info]:
    """Copies, since an environment may write to them."""
    return (
        [dict(info or {}) for info in replay.columns[INFOS][steps]] if INFOS in replay.columns else [{} for _ in steps]
    )
