"""The one way from an environment's own numbers to a network's input.

    raw step ── normalize ──► what `predict` takes ── cast ──► the network

Steps are stored raw. Acting, replay, cloning, evaluation, exports, opponents and peers all come through here.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np
from gymnasium import spaces

from ..aliases import Tree
from .architecture import FLAT
from .definition import Network
from .leaves import ACTION_MASK, PREVIOUS_REWARD, Leaf
from .normalization import Normalization, Rows

# Beside the leaves of raw observations, where they are needed:
AGE = "age"  # the steps since the episode started, which tell a stack's padding from real zeros
AS_SHOWN = "as_shown"  # True where the raw observation could not be had, and the normalised one stands in

OFFSETS = "model/offsets/"  # among the names that `get_parameters` gives
_OFFSET_FRAMES = f"{OFFSETS}frames:0"

UNKNOWN_DISTANCE = 1.0  # as `distance_learned` of weights that do not say: about their own size

# From here on, float32 is coarser than the smallest deviation that running statistics resolve.
LARGE_READING = 2.0**10
# No layer learns from such an input as it is, so centring it takes nothing from upstream's maths.
_HUGE_READING = 2.0**20
_IDENTITY = Normalization()


class LiveNormalization(Protocol):
    """The wrappers of an environment, whose statistics go on changing."""

    def normalization(self) -> Normalization: ...


class InputTransform:
    """It belongs to a model, and is saved with it.

    Attributes:
        offsets: What is subtracted from leaves whose readings are too large for float32. None until it is decided.
        offset_frames: How many frames a VecFrameStack has joined in those leaves.
        needs_masks: Action masks have limited the training, so nothing has taught the policy to avoid illegal actions.
        distance_learned: The sum, over all updates, of the most that a weight of the policy moved.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.offsets: Rows | None = None
        self.offset_frames = 1
        self.needs_masks = False
        self.distance_learned = 0.0
        self._kept: Normalization | None = None  # None for new weights and for upstream's, which do not say
        self._live: LiveNormalization | None = None

    def __getstate__(self) -> Tree:
        """A copy keeps the statistics as they are now, and none of the environment."""
        return {**vars(self), "_kept": self.normalization if self.is_known or self._live else None, "_live": None}

    @property
    def has_learned(self) -> bool:
        """If so, the weights depend on what the network was shown, which therefore must not change at a stroke."""
        return self.distance_learned > 0

    # Applying it

    def __call__(self, raw: Rows) -> Rows:
        """The network's input for stored observations, with any leading axes."""
        normalization = self.normalization
        if PREVIOUS_REWARD in raw:
            raw = raw | {PREVIOUS_REWARD: normalization.normalize_rewards(raw[PREVIOUS_REWARD])}
        if not normalization.observations or (AS_SHOWN in raw and raw[AS_SHOWN].all()):
            return self.cast(raw)
        shown = normalization.normalize_observations(raw, raw.get(AGE))
        if AS_SHOWN in raw and raw[AS_SHOWN].any():
            for name in normalization.observations.keys() & raw.keys():
                shown[name][raw[AS_SHOWN]] = raw[name][raw[AS_SHOWN]]
        return self.cast(shown)

    def normalize(self, raw: Rows, ages: np.ndarray | None = None) -> Rows:
        """What `predict` takes, for observations that no VecNormalize has touched."""
        return self.repeatable_normalization().normalize_observations(raw, ages)

    def cast(self, observations: Rows) -> Rows:
        """Those that the network takes, in its types. Large readings are centred before they are rounded."""
        offsets = self.offsets or {}
        return {
            name: (self._centred(name, observations[name]) if name in offsets else observations[name]).astype(
                dtype, copy=False
            )
            for name, dtype in self.network.input_types.items()
            if name in observations
        }

    @property
    def reads_masks(self) -> bool:
        """Whether an observation's "action_mask" limits the actions in play."""
        if self.network.architecture.format_2_inputs:
            return self.needs_masks and f"observation/{ACTION_MASK}" not in self.normalization.observations
        return True

    def outline(self) -> tuple[object, ...]:
        """All that decides which arrays it needs and gives."""
        now = self.normalization
        return (*(self.offsets or ()), *now.observations), now.rewards is not None, now.frames

    @property
    def changes_nothing(self) -> bool:
        return not any(self.outline()[:2])

    # A VecNormalize's part

    @property
    def normalization(self) -> Normalization:
        kept = self._kept or _IDENTITY
        if self._live is None:
            return kept
        live = self._live.normalization()
        if not live.observations:
            return replace(kept, rewards=live.rewards)
        return replace(live, has_blank_frames=True) if kept.has_blank_frames and live.frames > 1 else live

    @property
    def is_known(self) -> bool:
        """Whether the model knows how its observations were normalised, if only that they were not."""
        return self._kept is not None

    @property
    def is_following(self) -> bool:
        return self.is_known and self._live is not None

    def repeatable_normalization(self) -> Normalization:
        normalization = self.normalization
        if normalization.is_opaque:
            raise ValueError(
                "the model was trained under a VecNormalize whose output another wrapper changed, so it cannot take "
                "raw observations. Give it those wrappers' output (in play, with normalize=False), or train with the "
                "VecNormalize outside that wrapper"
            )
        return normalization

    def meet(self, wrappers: LiveNormalization | None) -> None:
        """The model has another environment. Until it trains there, its wrappers serve if nothing else is known."""
        if self.is_known:
            self._kept = self.normalization
        self._live = None if self.is_known else wrappers

    def follow(self, wrappers: LiveNormalization | None) -> None:
        """The model trains under these wrappers. With none, it goes on normalising as it did."""
        if self._live is not wrappers or not self.is_known:
            self._kept = self.normalization if self.is_known else _IDENTITY
            self._live = wrappers
        if self.normalization.observations:
            self.offsets = {}

    def keep(self, normalization: Normalization | None) -> None:
        self._kept = normalization
        self._live = None

    # Large readings

    @property
    def awaits_offsets(self) -> bool:
        return self.offsets is None and not self.has_learned and bool(self._wide_leaves())

    def choose_offsets(self, first: Rows, frames: int) -> None:
        """From an episode's first observation, of the kind that `predict` takes, which is a stack of `frames`."""
        standardized = self.network.standardized_leaves
        leaves = self._wide_leaves()
        readings = [np.reshape(first[leaf.name], leaf.shape) for leaf in leaves]
        if not all(_opens_a_stack(reading, frames) for reading in readings):
            frames = 1  # a wrapper further out has rearranged them
        self.offsets = {}
        self.offset_frames = frames
        for leaf, reading in zip(leaves, readings, strict=True):
            if reading.ndim:
                reading = np.tile(reading[..., -(reading.shape[-1] // frames) :], frames)
            reading = reading.astype(np.float64 if leaf.space.dtype.kind == "f" else np.int64)
            threshold = LARGE_READING if leaf in standardized else _HUGE_READING
            is_large = np.isfinite(reading) & (abs(reading) >= threshold)
            if is_large.any():
                self.offsets[leaf.name] = np.where(is_large, reading, 0)

    def padded_elements(self, name: str) -> np.ndarray | None:
        """The elements of a leaf in which a zero is a stack's padding, and must not become minus a huge offset."""
        if self.offset_frames == 1 or (offset := (self.offsets or {}).get(name)) is None or not offset.ndim:
            return None
        width = offset.shape[-1]
        is_earlier_frame = np.arange(width) < width - width // self.offset_frames
        return is_earlier_frame & (abs(offset) >= _HUGE_READING)

    def offsets_as_parameters(self) -> Rows:
        parameters = {f"{OFFSETS}{name}:0": offset.copy() for name, offset in (self.offsets or {}).items()}
        if parameters and self.offset_frames > 1:
            parameters[_OFFSET_FRAMES] = np.array(self.offset_frames)
        return parameters

    def load_offsets(self, parameters: Rows) -> None:
        self.offset_frames = int(parameters.get(_OFFSET_FRAMES, 1))
        self.offsets = {
            name.removeprefix(OFFSETS).removesuffix(":0"): np.array(offset)
            for name, offset in parameters.items()
            if name != _OFFSET_FRAMES
        }

    def _centred(self, name: str, readings: np.ndarray) -> np.ndarray:
        assert self.offsets is not None
        centred = _minus(readings, self.offsets[name])
        padded = self.padded_elements(name)
        return centred if padded is None else np.where(padded & (readings == 0), 0, centred)

    def _wide_leaves(self) -> list[Leaf]:
        """Those whose numbers float32 may not hold, and that no code of a user's reads."""
        architecture = self.network.architecture
        return [
            leaf
            for leaf, encoder in zip(self.network.leaves, architecture.encoders, strict=True)
            if architecture.extractor is None
            and encoder == FLAT
            and isinstance(leaf.space, spaces.Box)
            and not np.can_cast(leaf.space.dtype, np.float32)
        ]

    # Files

    def state_dict(self) -> Tree:
        normalization = self.normalization
        has_statistics = any(not part.is_new for part in normalization.observations.values())
        return {
            "normalization": normalization.to_tree() if self.is_known or has_statistics else None,
            "offsets": self.offsets,
            "offset_frames": self.offset_frames,
            "needs_masks": self.needs_masks,
            "distance_learned": self.distance_learned,
        }

    def load_state_dict(self, state: Tree) -> None:
        saved = state["normalization"]
        self.keep(None if saved is None else Normalization.from_tree(saved))
        self.offsets = None if state["offsets"] is None else dict(state["offsets"])
        self.offset_frames = state["offset_frames"]
        self.needs_masks = state["needs_masks"]
        self.distance_learned = float(state["distance_learned"])


def _opens_a_stack(reading: np.ndarray, frames: int) -> bool:
    """Whether all its frames but the newest are padding. A scalar is never stacked."""
    if not reading.ndim:
        return True
    width, rest = divmod(reading.shape[-1], frames)
    return not rest and not reading[..., :-width].any()


def _minus(values: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """NumPy would subtract an int64 from a uint64 as floats."""
    return (values.astype(np.int64) if values.dtype == np.uint64 else values) - offset


class FrameAges:
    """Counts the steps of the episodes that a player is shown, also if nobody says when one opens."""

    def __init__(self) -> None:
        self._ages = np.zeros(0, np.int64)
        self._stacks: Rows = {}

    def advance(self, raw: Rows, starts: np.ndarray | None, normalization: Normalization) -> np.ndarray | None:
        """[rows]; None if the network sees no stacks."""
        if normalization.frames == 1:
            return None
        names = [name for name, part in normalization.observations.items() if name in raw and np.ndim(part.mean)]
        rows = len(next(iter(raw.values())))
        goes_on = np.full(rows, len(self._ages) == rows) & (True if starts is None else ~starts)
        for name in names if goes_on.any() else ():
            width = raw[name].shape[-1] // normalization.frames
            goes_on &= (raw[name][..., :-width] == self._stacks[name][..., width:]).reshape(rows, -1).all(1)
        self._ages = np.where(goes_on, self._ages + 1, 0) if goes_on.any() else np.zeros(rows, np.int64)
        self._stacks = {name: raw[name].copy() for name in names}
        return self._ages

    def restart(self, rows: np.ndarray) -> None:
        if len(self._ages) == len(rows):
            self._ages[rows] = -1
