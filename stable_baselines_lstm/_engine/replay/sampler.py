"""Sampling sequences of steps from the replay storage. Without memory, a sequence is a single step."""

from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from ..network.transform import AGE, AS_SHOWN, InputTransform
from ..rollout.sequences import Sequences
from .buffer import ReplayStorage
from .hindsight import Hindsight

TimeIndex = int | slice | EllipsisType | tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _Reader:
    """The columns of some stored sequences, as arrays [length + n_step, B, ...]."""

    replay: ReplayStorage
    indices: np.ndarray  # [length + n_step, B]
    relabelled: dict[str, np.ndarray]  # columns that hindsight has replaced

    def __call__(self, name: str, times: TimeIndex = ...) -> np.ndarray:
        if name in self.relabelled:
            return self.relabelled[name][times]
        return self.replay.columns[name].take(self.indices[times], axis=0)

    def has(self, name: str) -> bool:
        return name in self.replay.columns


@dataclass(frozen=True)
class SequenceSampler:
    """Builds the batch that off-policy losses see (Kapturowski et al. 2019).

    Attributes:
        length: Steps in a sequence.
        burn_in: How many of the first steps only refresh the stored memory state, and count in no loss.
        n_step: Rewards in a return, before it bootstraps.
    """

    length: int
    burn_in: int
    n_step: int
    gamma: float
    reward_scale: float = 1.0
    hindsight: Hindsight | None = None

    def at(
        self, replay: ReplayStorage, transform: InputTransform, rng: np.random.Generator, first: np.ndarray
    ) -> Sequences:
        """The sequences [length, B] that start at the indices `first` [B].

        Each step has its n-step `returns`, and the column "discounts" for the value that it bootstraps from. The
        result's `window` holds the steps of those values. With memory, the window starts where the sequence does, and
        the column "bootstrap_offset" says how many steps later each value lies.
        """
        indices = replay.consecutive_indices(first, self.length + self.n_step)
        relabelled = {} if self.hindsight is None else self.hindsight.relabelled(replay, rng, indices, self.burn_in)
        read = _Reader(replay, indices, relabelled)

        rewards = self.reward_scale * _scaled_rewards(read, transform)
        returns, discounts, bootstrap_offset = self._n_step_returns(rewards, read("is_step"), read("terminated"))

        valid = read("valid", slice(self.length))
        # From an episode's first step on, the memory is exact, and needs no burn-in.
        valid[: self.burn_in] &= np.logical_or.accumulate(read("starts", slice(self.burn_in)))

        if transform.network.state_size:
            state = read("states", 0)
            window = _steps(read, transform, state, ...)
        else:
            state = np.zeros((len(first), 0))
            window = _steps(read, transform, state, (bootstrap_offset, np.arange(len(first))))
        return _steps(read, transform, state, slice(self.length))._replace(
            valid=valid,
            returns=returns[..., None],
            rewards=rewards[: self.length, :, None],
            columns={"discounts": discounts, "bootstrap_offset": bootstrap_offset},
            window=window,
        )

    def _n_step_returns(
        self, rewards: np.ndarray, is_step: np.ndarray, terminated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each step's discounted rewards, the discount after them, and their number. An episode's end stops the sum."""
        shape = (self.length, rewards.shape[1])
        returns = np.zeros(shape, np.float32)
        discounts = np.ones(shape, np.float32)
        counts = np.zeros(shape, np.int32)
        for k in range(self.n_step):
            ahead = slice(k, k + self.length)
            goes_on = (counts == k) & is_step[ahead]
            returns += goes_on * discounts * rewards[ahead]
            discounts *= np.where(goes_on, self.gamma * ~terminated[ahead], 1)
            counts += goes_on
        return returns, discounts, counts


def sequences_in(replay: ReplayStorage, transform: InputTransform, indices: np.ndarray) -> Sequences:
    """The slots `indices` [L, B], with their rewards and the memory that was stored before the first."""
    read = _Reader(replay, indices, relabelled={})
    state = read("states", 0) if transform.network.state_size else np.zeros((indices.shape[1], 0))
    steps = _steps(read, transform, state, ...)
    return steps._replace(valid=read("valid"), rewards=_scaled_rewards(read, transform)[..., None])


def _scaled_rewards(read: _Reader, transform: InputTransform) -> np.ndarray:
    rewards = read("rewards")
    scaled = transform.normalization.normalize_rewards(rewards)
    return np.where(read("reward_as_shown"), rewards, scaled) if read.has("reward_as_shown") else scaled


def _steps(read: _Reader, transform: InputTransform, state: np.ndarray, times: TimeIndex) -> Sequences:
    names = [name for name in (*transform.network.input_types, AGE, AS_SHOWN) if read.has(name)]
    starts = read("starts", times)
    return Sequences(
        observations=transform({name: read(name, times) for name in names}),
        actions=read("actions", times),
        starts=starts,
        valid=np.ones_like(starts),
        present=np.ones_like(starts),
        state=state,
        legal=~read("illegal", times) if read.has("illegal") else None,
    )
