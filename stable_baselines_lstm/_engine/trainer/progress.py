"""How far one call of `learn` has come."""

import math
import time
from collections import deque
from collections.abc import Sequence

from ..aliases import Tree
from ..rollout.segment import Episode


class Progress:
    """One call of `learn`, over all ranks."""

    def __init__(self, total: float, window: int, rounds_down: bool, info_keys: Sequence[str]) -> None:
        self.total = total
        self._rounds_down = rounds_down
        self.steps = 0
        self.iterations = 0
        self.episodes = 0
        self.num_timesteps = 0  # the model's, which may have begun before this call
        self.serial_steps = 0  # of each environment
        self.latest_steps = 0
        self.latest_episodes: Sequence[Episode] = ()
        self.returns: deque[float] = deque(maxlen=window)
        self.lengths: deque[int] = deque(maxlen=window)
        self.infos: dict[str, deque[float]] = {key: deque(maxlen=window) for key in info_keys}
        self.latest_seconds = 0.0
        self._began = self._ticked = time.monotonic()

    def remaining(self, batch_steps: int) -> float:
        whole = self.total - (self.total % batch_steps if self._rounds_down and self.total < math.inf else 0)
        return max(1 - self.steps / (whole or 1), 0.0)

    def is_complete(self, batch_steps: int) -> bool:
        return self.would_be_complete(self.steps, batch_steps)

    def would_be_complete(self, steps: int, batch_steps: int) -> bool:
        return steps + batch_steps > self.total if self._rounds_down else steps >= self.total

    def has_overshot(self, steps: int, batch_steps: int) -> bool:
        """Whether a call with this total would have ended a whole rollout before `steps`."""
        return self.would_be_complete(steps - batch_steps, batch_steps) and steps >= batch_steps

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def advance(self, steps: int, episodes: Sequence[Episode]) -> None:
        now = time.monotonic()
        self.latest_steps = steps
        self.latest_episodes = episodes
        self.latest_seconds = now - self._ticked
        self._ticked = now
        self.steps += steps
        self.iterations += 1
        self.episodes += len(episodes)
        self.returns.extend(episode.reward for episode in episodes)
        self.lengths.extend(episode.length for episode in episodes)
        for key, values in self.infos.items():
            values.extend(x.numbers[key] for x in episodes if x.numbers and key in x.numbers)

    def is_due(self, unit: str | None, interval: int) -> bool:
        """Whether the latest iteration gets a row of the log."""
        if unit == "episodes":
            return self.episodes // interval > (self.episodes - len(self.latest_episodes)) // interval
        return unit is None or self.iterations == 1 or self.iterations % interval == 0

    def state_dict(self) -> Tree:
        counters = {name: getattr(self, name) for name in ("steps", "iterations", "episodes", "seconds")}
        return {
            **counters,
            "returns": list(self.returns),
            "lengths": list(self.lengths),
            "infos": {key: list(values) for key, values in self.infos.items()},
        }

    def load_state_dict(self, state: Tree) -> None:
        self.steps = state["steps"]
        self.iterations = state["iterations"]
        self.episodes = state["episodes"]
        self._began = time.monotonic() - state["seconds"]
        self.returns.extend(state["returns"])
        self.lengths.extend(state["lengths"])
        for key, values in self.infos.items():
            values.extend(state.get("infos", {}).get(key, ()))


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else float("nan")
