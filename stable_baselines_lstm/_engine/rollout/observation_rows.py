"""A rollout's observations: as the network is shown them, and as the environments gave them."""

from collections.abc import Callable

import numpy as np

from ..addresses import aligned
from ..aliases import Observation
from ..envs.normalizers import Normalizers
from ..network.leaves import PREVIOUS_REWARD, Leaf, stack
from ..network.normalization import Rows
from ..network.transform import AGE, AS_SHOWN, InputTransform
from .segment import Fault, first_fault

Starts = Callable[[], np.ndarray | bool]  # which observations open an episode; asked only if it matters


class ObservationRows:
    """Arrays [T + 1, N, ...], by leaf. This kind is for observations that need no more than a cast.

    Attributes:
        shown: The network's input.
        raw: The environments' own numbers.
        fault: A NaN that was met where an integer belongs, and that the arrays therefore do not show.
    """

    def __init__(self, leaves: list[Leaf], shape: tuple[int, int], takes_previous_reward: bool) -> None:
        self._leaves = leaves
        self._size = shape[1]
        self.shown = {leaf.name: aligned((*shape, *leaf.shape), leaf.dtype) for leaf in leaves}
        self._places = self._places_in(self.shown)
        if takes_previous_reward:
            self.shown[PREVIOUS_REWARD] = aligned((*shape, 1))
        self.raw = self.shown
        self.fault: Fault | None = None

    @property
    def given(self) -> Rows:
        """What `predict` would take, which is what a user's code gets."""
        return self.shown

    def store(self, t: int, observations: Observation, starts: Starts) -> None:
        self._fill(self._places, t, observations)

    def store_whole(self, raw: Rows) -> None:
        """After compiled code has written all rows of `shown` but the first, from these [T + 1, N, ...]."""

    def store_previous_rewards(self, t: int, raw: np.ndarray) -> None:
        self.raw[PREVIOUS_REWARD][t, :, 0] = raw

    def final(self, t: int, index: int, observation: Observation) -> tuple[Rows, Rows]:
        """The observation, a batch of one, with which step `t` ended an episode: as it is shown, and raw."""
        shown = self._row(self.shown, t + 1, index, observation)
        return shown, shown

    def _places_in(self, arrays: Rows) -> list[tuple[Leaf, np.ndarray, tuple[int, ...]]]:
        return [(leaf, arrays[leaf.name], (self._size, *leaf.shape)) for leaf in self._leaves]

    def _fill(self, places: list[tuple[Leaf, np.ndarray, tuple[int, ...]]], t: int, observations: Observation) -> None:
        for leaf, stored, shape in places:
            array = leaf.array_in(observations) if leaf.path or leaf.is_list else np.asarray(observations)
            if array.shape != shape or array.dtype != stored.dtype:
                array = self._fitted(leaf, array, shape, stored.dtype, max(t - 1, 0))
            stored[t] = array

    def _fitted(self, leaf: Leaf, array: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, t: int) -> np.ndarray:
        if array.shape != shape and np.squeeze(array).shape != tuple(side for side in shape if side != 1):
            raise ValueError(f"the environment's {leaf.name} has shape {array.shape[1:]}; its space says {shape[1:]}")
        if array.dtype.kind == "f" and dtype.kind != "f" and (fault := first_fault(leaf.name, array, t)):
            self.fault = self.fault or fault
            return np.zeros(shape)
        return array.reshape(shape)

    def _row(self, arrays: Rows, t: int, index: int, observation: Observation) -> Rows:
        """One row of `arrays`, with the leaves of `observation` in place of its own."""
        row = {name: array[t, index : index + 1].copy() for name, array in arrays.items()}
        for leaf in self._leaves:
            row[leaf.name][...] = np.reshape(leaf.array_in(observation), (1, *leaf.shape))
        return row


class _ArrayRows(ObservationRows):
    """For an observation that is one array. Most batches of those need only be copied."""

    def __init__(self, leaves: list[Leaf], shape: tuple[int, int], takes_previous_reward: bool) -> None:
        super().__init__(leaves, shape, takes_previous_reward)
        [(_, self._stored, self._shape)] = self._places
        self._dtype = self._stored.dtype

    def store(self, t: int, observations: Observation, starts: Starts) -> None:
        if type(observations) is np.ndarray and observations.shape == self._shape and observations.dtype is self._dtype:
            self._stored[t] = observations
        else:
            self._fill(self._places, t, observations)


class _RowsWithRaw(ObservationRows):
    def __init__(
        self, leaves: list[Leaf], shape: tuple[int, int], takes_previous_reward: bool, transform: InputTransform
    ) -> None:
        super().__init__(leaves, shape, takes_previous_reward)
        self._transform = transform
        self.raw = self.shown | {leaf.name: np.zeros((*shape, *leaf.shape), self._raw_type(leaf)) for leaf in leaves}
        if takes_previous_reward:
            self.raw[PREVIOUS_REWARD] = np.zeros((*shape, 1), np.float32)
        self._raw_places = self._places_in(self.raw)
        if transform.normalization.frames > 1:
            self.raw[AGE] = np.zeros(shape, np.int32)

    def store_previous_rewards(self, t: int, raw: np.ndarray) -> None:
        super().store_previous_rewards(t, raw)
        self.shown[PREVIOUS_REWARD][t, :, 0] = self._transform.normalization.normalize_rewards(raw)

    def _raw_type(self, leaf: Leaf) -> np.dtype:
        if (offset := (self._transform.offsets or {}).get(leaf.name)) is not None:
            return offset.dtype
        is_normalized = leaf.name in self._transform.normalization.observations
        return np.dtype(np.float64) if is_normalized and len(leaf.shape) < 3 else leaf.dtype

    def _store_raw(self, t: int, observations: Observation, starts: Starts) -> None:
        self._fill(self._raw_places, t, observations)
        if AGE in self.raw:
            self.raw[AGE][t] = np.where(starts(), 0, self.raw[AGE][t - 1] + 1)

    def _raw_final(self, t: int, index: int, observation: Observation) -> Rows:
        raw = self._row(self.raw, t + 1, index, observation)
        if AGE in raw:
            raw[AGE] = self.raw[AGE][t, [index]] + 1
        return raw


class TransformedRows(_RowsWithRaw):
    """For an environment that gives raw observations to a model with a transform of its own."""

    @property
    def given(self) -> Rows:
        return self.shown | {name: self.raw[name] for name in self._transform.offsets or ()}

    def store(self, t: int, observations: Observation, starts: Starts) -> None:
        self._store_raw(t, observations, starts)
        for name, array in self._transform({name: array[t] for name, array in self.raw.items()}).items():
            self.shown[name][t] = array

    def final(self, t: int, index: int, observation: Observation) -> tuple[Rows, Rows]:
        raw = self._raw_final(t, index, observation)
        return self._transform(raw), raw


class WrappedRows(_RowsWithRaw):
    """For an environment whose VecNormalize has applied the transform already."""

    def __init__(
        self,
        leaves: list[Leaf],
        shape: tuple[int, int],
        takes_previous_reward: bool,
        transform: InputTransform,
        normalizers: Normalizers,
    ) -> None:
        super().__init__(leaves, shape, takes_previous_reward, transform)
        self._normalizers = normalizers
        self._space = transform.network.architecture.observation_space
        self.raw[AS_SHOWN] = np.zeros(shape, bool)

    def store(self, t: int, observations: Observation, starts: Starts) -> None:
        super().store(t, observations, starts)
        beneath = self._normalizers.raw
        self._store_raw(t, observations if beneath is None else beneath.observations, starts)
        self.raw[AS_SHOWN][t] = beneath is None

    def store_whole(self, raw: Rows) -> None:
        for leaf in self._leaves:
            self.raw[leaf.name][1:] = raw[leaf.name][1:]
        self.raw[AS_SHOWN][1:] = False

    def final(self, t: int, index: int, observation: Observation) -> tuple[Rows, Rows]:
        shown, _ = super().final(t, index, observation)
        beneath = self._normalizers.raw
        if beneath is None or index not in beneath.finals:
            return shown, self._raw_final(t, index, observation) | {AS_SHOWN: np.ones(1, bool)}
        return shown, self._raw_final(t, index, stack(self._space, [beneath.finals[index]]))


def rows_for(
    leaves: list[Leaf],
    shape: tuple[int, int],
    takes_previous_reward: bool,
    transform: InputTransform | None,
    normalizers: Normalizers | None,
) -> ObservationRows:
    """`transform` is None for a policy that is not one of ours."""
    if transform is None:
        return ObservationRows(leaves, shape, takes_previous_reward)
    if normalizers is not None and normalizers.normalize_observations:
        return WrappedRows(leaves, shape, takes_previous_reward, transform, normalizers)
    normalization = transform.repeatable_normalization()
    if transform.offsets or normalization.observations or (takes_previous_reward and normalization.rewards):
        return TransformedRows(leaves, shape, takes_previous_reward, transform)
    is_one_array = not leaves[0].path and not leaves[0].is_list
    return (_ArrayRows if is_one_array else ObservationRows)(leaves, shape, takes_previous_reward)
