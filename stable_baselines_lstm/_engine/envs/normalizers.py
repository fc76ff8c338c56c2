"""How a VecNormalize tells a model its transform and gives the raw step, wherever it sits among the wrappers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..aliases import Env, Observation, Tree
from ..network.leaves import Leaf, array_leaves
from ..network.normalization import Normalization, Rows
from ..parallel.group import Group
from ..unsupported import PACKAGE
from .gym_compat import convert_space, layers


class RawObservations(NamedTuple):
    """Of a wrapper's latest `reset` or `step`. Each is nested like the observation space."""

    observations: Observation  # [N, ...], as they would be with no VecNormalize
    finals: dict[int, Observation]  # likewise, the last observation of each episode that ended
    shown: Observation  # [N, ...]: a copy of what the wrapper returned


class RawSource(ABC):
    """A wrapper whose output may be normalised, and that can tell what it would be if it were not."""

    observation_space: Any

    @property
    @abstractmethod
    def normalized_frames(self) -> int:
        """How many normalised frames an observation holds; 0 if it is not normalised."""

    @property
    def joined_frames(self) -> int:
        """How many observations of the layer below it joins into one."""
        return 1

    @abstractmethod
    def raw_observations(self) -> RawObservations | None:
        """None if they cannot be had."""


class Stacker(RawSource):
    """What the library needs of a VecFrameStack."""

    stackedobs: Observation  # [N, ...]


class WholeRollout(NamedTuple):
    """T steps that compiled code has taken past a wrapper, as they would have reached it."""

    observations: Rows  # [T, N, ...], after any reset
    finals: Rows  # [E, ...]: the last observations of the episodes that ended, in the order of `ended`
    rewards: np.ndarray  # [T, N]
    ended: np.ndarray  # [T, N]


class Normalizer(RawSource):
    """What the library needs of a VecNormalize."""

    norm_reward: bool
    training: bool

    @abstractmethod
    def take_whole(self, steps: WholeRollout) -> tuple[Rows, np.ndarray]:
        """End up as if it had seen each step. Returns the `finals` and the `rewards` that it would have given."""

    @abstractmethod
    def normalization(self) -> Normalization:
        """What it does now."""

    @abstractmethod
    def adopt(self, normalization: Normalization) -> None:
        """Take over statistics that fit."""

    @abstractmethod
    def evaluating(self, normalization: Normalization | None) -> AbstractContextManager[None]:
        """Meanwhile it learns nothing, and normalises observations as given."""

    @abstractmethod
    def hold_statistics(self, frames: Rows, group: Group) -> None:
        """Collective. Count these observations in, and let no later one change the statistics."""

    @abstractmethod
    def statistics_state(self) -> Tree:
        """A copy of the statistics."""

    @abstractmethod
    def load_statistics_state(self, tree: Tree) -> None:
        """Replace the statistics."""

    @abstractmethod
    def pool(self, group: Group) -> None:
        """Collective. Give all ranks the statistics of all their steps."""

    @abstractmethod
    def take_rewards(self) -> tuple[np.ndarray, np.ndarray] | None:
        """[N]: the sum of the raw rewards since the last call, and the latest as `normalization` scales them.

        None if it has seen no step since.
        """


def normalizers_in(env: Env) -> list[Normalizer]:
    """The VecNormalizes among an environment's wrappers, the outermost first."""
    return [layer for layer in layers(env) if isinstance(layer, Normalizer)]


def raw_source(env: Env) -> RawSource | None:
    """The outermost wrapper that knows its output to be normalised."""
    return next((layer for layer in layers(env) if isinstance(layer, RawSource) and layer.normalized_frames), None)


def stacked_frames(env: Env) -> int:
    return math.prod(layer.joined_frames for layer in layers(env) if isinstance(layer, RawSource))


def is_unchanged(raw: RawObservations | None, observations: Observation, leaves: list[Leaf]) -> bool:
    """Whether `observations` are still what the source of `raw` returned."""
    return raw is not None and all(
        leaf.is_in(raw.shown) and np.array_equal(leaf.pick(raw.shown), leaf.pick(observations), equal_nan=True)
        for leaf in leaves
    )


class Normalizers:
    """The VecNormalizes among an environment's wrappers, and what lay beneath them in the latest step.

    Attributes:
        raw: None if observations are not normalised, or if `is_opaque`.
        rewards: [N], the environment's own.
        is_reward_changed: [N]: another wrapper has changed the scaled reward, so it cannot be scaled anew.
        is_opaque: Another wrapper has been seen to change the normalised observations.
    """

    def __init__(self, env: Env, wrappers: list[Normalizer]) -> None:
        self._env = env
        self._wrappers = wrappers
        self._leaves = array_leaves(convert_space(env.observation_space))
        self.raw: RawObservations | None = None
        self.rewards = np.zeros(env.num_envs)
        self.is_reward_changed = np.zeros(env.num_envs, bool)
        self.is_opaque = self._is_reshaped()
        self._has_blank_frames = False

    @classmethod
    def of(cls, env: Env) -> "Normalizers | None":
        wrappers = normalizers_in(env)
        return cls(env, wrappers) if wrappers else None

    @property
    def normalize_observations(self) -> bool:
        return any(wrapper.normalized_frames for wrapper in self._wrappers)

    def normalization(self) -> Normalization:
        parts = [wrapper.normalization() for wrapper in self._wrappers]
        rewards = next((part.rewards for part in reversed(parts) if part.rewards is not None), None)
        if (source := raw_source(self._env)) is None:
            return Normalization(rewards=rewards)
        outermost = next((part for part in parts if part.observations), parts[0])
        is_opaque = self.is_opaque or outermost.is_opaque
        return replace(
            outermost,
            rewards=rewards,
            frames=source.normalized_frames,
            has_blank_frames=self._has_blank_frames,
            is_opaque=is_opaque,
        )

    def note_observations(self, observations: Observation) -> None:
        source = raw_source(self._env)
        self.raw = None if source is None else source.raw_observations()
        if source is not None and (self.raw is None or not self._ends_with(source)):
            self.is_opaque |= not is_unchanged(self.raw, observations, self._leaves)
        if self.is_opaque:
            self.raw = None
        if source is not None and self.raw is not None and (frames := source.normalized_frames) > 1:
            self._has_blank_frames = self._has_blank_frames or self._is_any_blank(self.raw.observations, frames)

    def open_step(self) -> None:
        for wrapper in self._wrappers:
            wrapper.take_rewards()

    def note_rewards(self, rewards: np.ndarray) -> None:
        scaling = [wrapper for wrapper in self._wrappers if wrapper.norm_reward]
        unknown = np.full(len(rewards), np.nan)
        self.rewards, scaled = (scaling[-1].take_rewards() or (rewards, unknown)) if scaling else (rewards, rewards)
        self.is_reward_changed = rewards.astype(np.float32) != scaled.astype(np.float32)

    # Statistics that a model brings along

    def fit(self, normalization: Normalization) -> bool:
        own = self.normalization()
        shapes = {name: np.shape(part.mean) for name, part in own.observations.items()}
        return own.frames == normalization.frames and _fit(shapes, normalization)

    def adopt(self, normalization: Normalization, overwrite: bool) -> None:
        """Take over a model's statistics. Without `overwrite`, only where the wrappers have none of their own yet."""
        own = self.normalization()
        is_new = all(part.is_new for part in own.observations.values())
        if own.observations and normalization.observations and (overwrite or is_new):
            if not self.fit(normalization):
                raise ValueError(
                    f"the model was trained on {_in_words(normalization)}, but this environment's VecNormalize gives "
                    f"{_in_words(own)}; put the wrappers in the order of training, or leave the VecNormalize out"
                )
            self._observing().adopt(replace(normalization, rewards=None))
        if own.rewards is not None and (overwrite or own.rewards.mean == 0):
            scaling = next(wrapper for wrapper in reversed(self._wrappers) if wrapper.norm_reward)
            scaling.adopt(Normalization(rewards=normalization.rewards))

    def hold_statistics(self, observations: Rows, group: Group) -> None:
        """Collective."""
        for wrapper in self._wrappers:
            wrapper.hold_statistics({} if self.normalization().is_opaque else observations, group)

    @contextmanager
    def evaluating(self, normalization: Normalization) -> Iterator[None]:
        lends = bool(normalization.observations) and self.fit(normalization)
        with ExitStack() as stack:
            for wrapper in self._wrappers:
                stack.enter_context(
                    wrapper.evaluating(normalization if lends and wrapper is self._observing() else None)
                )
            yield

    def _ends_with(self, source: RawSource) -> bool:
        """Whether nothing can have changed its output. A user's subclass may have."""
        return source is self._env and type(source).__module__.startswith(f"{PACKAGE}.")

    def _observing(self) -> Normalizer:
        return next(wrapper for wrapper in self._wrappers if wrapper.normalized_frames)

    def _is_any_blank(self, stacks: Observation, frames: int) -> bool:
        """Of the newest frames."""
        boxes = [leaf for leaf in self._leaves if isinstance(leaf.space, spaces.Box) and leaf.shape]
        newest = (leaf.pick(stacks)[..., -(leaf.shape[-1] // frames) :] for leaf in boxes)
        return any(not frame.reshape(len(frame), -1).any(1).all() for frame in newest)

    def _is_reshaped(self) -> bool:
        if (source := raw_source(self._env)) is None:
            return False
        beneath = {leaf.name: leaf.shape for leaf in array_leaves(source.observation_space)}
        return any(beneath.get(leaf.name) != leaf.shape for leaf in self._leaves)


def _fit(shapes: Mapping[str, tuple[int, ...]], normalization: Normalization) -> bool:
    shared = shapes.keys() & normalization.observations.keys()
    return bool(shared) and all(shapes[name] == np.shape(normalization.observations[name].mean) for name in shared)


def _in_words(normalization: Normalization) -> str:
    shapes = {name: np.shape(part.mean) for name, part in normalization.observations.items()}
    return f"{normalization.frames} normalised frame(s) of the shapes {shapes}"
