"""What one rollout leaves behind."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

# The square of a gradient that is quadratic in such a number is near the end of float32.
HUGE = 1e9


class Episode(NamedTuple):
    reward: float  # as a Monitor reports it, if there is one
    length: int
    numbers: dict[str, float] | None = None  # those in its last info


class Fault(NamedTuple):
    """A NaN or an infinity, and where it was met."""

    source: str
    value: float
    step: int | None = None  # within the segment
    environment: int | None = None


class UpdateFault(Exception):
    """Raised on all ranks together."""

    def __init__(self, fault: Fault, rank: int) -> None:
        self.fault = fault
        self.rank = rank


@dataclass(frozen=True)
class Segment:
    """T steps of N environments, with K reward streams."""

    observations: dict[str, np.ndarray]  # [T, N, ...]
    actions: np.ndarray  # [T, N, action_size], unclipped
    heads: np.ndarray  # [T, N, head_size]: the distribution that each action was drawn from
    rewards: np.ndarray  # [T, N, K]
    values: np.ndarray  # [T + 1, N, K], raw; the last row is that of the observation after the rollout
    final_values: np.ndarray  # [T, N, K]: where `truncated`, the value of the episode's last observation
    starts: np.ndarray  # [T + 1, N]: this step starts an episode
    terminated: np.ndarray  # [T, N]
    truncated: np.ndarray  # [T, N]
    valid: np.ndarray  # [T, N]: this step counts in losses and statistics
    idle: np.ndarray  # [T, N]: a dummy step of next-step autoreset, which is never valid
    legal: np.ndarray | None  # [T, N, mask_size]
    states: np.ndarray | None  # [ceil(T / L), N, state_size]: the memory before each sequence
    episodes: list[Episode]  # those that ended
    finals: dict[tuple[int, int], dict[str, np.ndarray]] = field(default_factory=dict)  # by step and environment
    following: dict[str, np.ndarray] = field(default_factory=dict)  # [N, ...]: the observations after the rollout
    raw: "Segment | None" = None  # the same steps before the model's input transform, if that changes them
    # What only a replay buffer needs:
    final_legal: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)  # as `finals`, where it is known
    following_legal: np.ndarray | None = None  # [N, mask_size]
    is_reward_as_shown: np.ndarray | None = None  # [T, N], in `raw`: the reward must not be scaled again
    infos: np.ndarray | None = None  # [T, N] of dicts or None, if they were asked for

    def copy(self) -> "Segment":
        """The collector overwrites the arrays in its next rollout."""
        arrays = {name: value.copy() for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, observations={name: x.copy() for name, x in self.observations.items()}, **arrays)  # type: ignore[arg-type]

    def next_observations(self) -> dict[str, np.ndarray]:
        """[T, N, ...]: what each step led to, before any reset."""
        after = {name: np.concatenate([x[1:], self.following[name][None]]) for name, x in self.observations.items()}
        for name, last in self.last_observations().items():
            after[name][self.terminated | self.truncated] = last
        return after

    def last_legal(self) -> np.ndarray | None:
        """A row for each episode that ended. Where it is not known, what was legal a step before."""
        if self.legal is None and not self.final_legal:
            return None
        ends = self.terminated | self.truncated
        size = len(next(iter(self.final_legal.values()))) if self.legal is None else self.legal.shape[-1]
        legal = np.ones((ends.sum(), size), bool) if self.legal is None else self.legal[ends]
        for row, (t, index) in enumerate(np.argwhere(ends).tolist()):
            legal[row] = self.final_legal.get((t, index), legal[row])
        return legal

    def last_observations(self) -> dict[str, np.ndarray]:
        """A row for each episode that ended. Where its last observation is not known, the one before."""
        ends = self.terminated | self.truncated
        lasts = {name: array[ends] for name, array in self.observations.items()}
        for row, place in enumerate(map(tuple, np.argwhere(ends).tolist())):
            for name, final in self.finals.get(place, {}).items():  # type: ignore[arg-type]
                lasts[name][row] = final[0]
        return lasts


def first_fault(source: str, array: np.ndarray, step: int | None = None) -> Fault | None:
    """`array` is [N, ...] for a given `step`, and otherwise [T, N, ...]."""
    # The cheapest screen. It can overflow on finite numbers, so it is never the verdict.
    if math.isfinite(np.vdot(array, array)) or not len(bad := np.argwhere(~np.isfinite(array))):
        return None
    place = bad[0].tolist()
    return Fault(source, float(array[tuple(place)]), *(place[:2] if step is None else (step, place[0])))
