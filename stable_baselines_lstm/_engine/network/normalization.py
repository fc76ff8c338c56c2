"""What a VecNormalize does to observations and rewards, as a value that a model can keep."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import numpy as np

from ..aliases import Tree

Rows = dict[str, np.ndarray]  # by the names of an observation's leaves


def clipped(values: np.ndarray, limit: float) -> np.ndarray:
    """An infinity stays, so that training reports it instead of learning from the limit."""
    return np.where(np.isinf(values), values, np.minimum(np.maximum(values, -limit), limit))


@dataclass(frozen=True)
class Standardizer:
    """The statistics of one array, which map x to (x − mean) / std, clipped to ±clip."""

    mean: np.ndarray
    var: np.ndarray
    count: float
    epsilon: float
    clip: float

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.var + self.epsilon)

    @property
    def is_new(self) -> bool:
        """Whether they have neither seen data nor been set."""
        return self.count < 1 and not np.any(self.mean) and bool(np.all(self.var == 1))

    def tiled(self, frames: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of a stack of frames. A scalar is never stacked."""
        if frames == 1 or np.ndim(self.mean) == 0:
            return self.mean, self.std
        return np.tile(self.mean, frames), np.tile(self.std, frames)


@dataclass(frozen=True)
class Normalization:
    """The empty one changes nothing.

    Attributes:
        observations: By leaf, the statistics of one frame.
        rewards: Those of the discounted return, whose deviation divides the rewards.
        frames: How many normalised frames a VecFrameStack then joins.
        has_blank_frames: Real frames of nothing but zeros occur, so only an episode's age tells them from padding.
        is_opaque: Something else changed the observations afterwards, so only those wrappers can repeat the whole.
    """

    observations: Mapping[str, Standardizer] = field(default_factory=dict)
    rewards: Standardizer | None = None
    frames: int = 1
    has_blank_frames: bool = False
    is_opaque: bool = False

    def normalize_observations(self, raw: Rows, ages: np.ndarray | None = None) -> Rows:
        """Of arrays [..., *leaf's shape]. `ages` [...] tell that at least so many earlier frames are real."""
        normalized = dict(raw)
        for name in self.observations.keys() & raw.keys():
            standardizer = self.observations[name]
            mean, std = standardizer.tiled(self.frames)
            values = clipped((raw[name] - mean) / std, standardizer.clip)
            if np.shape(mean) != np.shape(standardizer.mean):
                values = np.where(self._padding(raw[name], np.ndim(mean), ages), 0.0, values)
            normalized[name] = values
        return normalized

    def normalize_rewards(self, raw: np.ndarray) -> np.ndarray:
        return raw if self.rewards is None else clipped(raw / self.rewards.std, self.rewards.clip)

    def to_tree(self) -> Tree:
        return asdict(self)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Normalization":
        return cls(
            observations={name: Standardizer(**fields) for name, fields in tree["observations"].items()},
            rewards=None if tree["rewards"] is None else Standardizer(**tree["rewards"]),
            frames=tree["frames"],
            has_blank_frames=tree["has_blank_frames"],
            is_opaque=tree["is_opaque"],
        )

    def _padding(self, stacks: np.ndarray, axes: int, ages: np.ndarray | None) -> np.ndarray:
        """Where VecFrameStack has put zeros for the time before the episode. The network saw those as zeros too."""
        leading = stacks.shape[: stacks.ndim - axes]
        width = stacks.shape[-1] // self.frames
        is_blank = ~stacks.reshape(*leading, -1, self.frames, width).any(axis=(-3, -1))
        steps_back = np.arange(self.frames)[::-1]
        is_blank &= steps_back > (0 if ages is None else ages[..., None])
        is_padding = np.logical_and.accumulate(is_blank, axis=-1)
        return is_padding.repeat(width, axis=-1).reshape(*leading, *[1] * (axes - 1), -1)
