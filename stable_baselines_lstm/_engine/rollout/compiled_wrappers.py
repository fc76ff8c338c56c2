"""What VecFrameStack and VecNormalize do to observations, as calls that join a compiled rollout's steps."""

import math
from collections.abc import Callable

import numpy as np

from ..addresses import EachStep, aligned
from ..backends.compiled import Compiler
from ..envs.compiled_layers import CompiledLayers
from ..envs.normalizers import WholeRollout
from ..network.leaves import array_leaves, flatten, unflatten
from ..network.normalization import Rows
from ..ops import Array, TrainingOps


def push_frame(ops: TrainingOps, stacks: Array, frames: Array, ended: Array) -> Array:
    ended = ops.reshape(ended, (-1,) + (1,) * (len(stacks.shape) - 1))
    older = stacks[..., frames.shape[-1] :]
    return ops.concat([ops.where(ended, ops.cast(0, stacks.dtype), older), frames])  # type: ignore[union-attr]


def standardize(ops: TrainingOps, raw: Array, moments: Array, settings: Array) -> tuple[Array, Array]:
    """`moments` [3, size] are the count, the mean and the variance. `settings` are 1 if they learn, ε and the clip."""
    count, mean, variance = (moments[row] for row in range(3))
    learns, epsilon, clip = (settings[index] for index in range(3))
    rows = raw.shape[0]
    deviations = ops.reshape(ops.to_float(raw), (rows, -1)) - mean

    def mean_of(x: Array) -> Array:
        return ops.total(ops.transpose(x, (1, 0))) / rows

    count = count + learns * rows
    share = ops.where(learns > 0, rows / count, 0.0)
    shift = share * mean_of(deviations)
    variance = ops.maximum(variance + share * (mean_of(deviations * deviations) - variance) - shift * shift, 0.0)
    shown = ops.minimum(ops.maximum((deviations - shift) / ops.sqrt(variance + epsilon), -clip), clip)
    return ops.reshape(ops.concat([count, mean + shift, variance]), (3, -1)), ops.reshape(shown, tuple(raw.shape))


class CompiledWrappers:
    """Arrays [T + 1, N, ...] by leaf, for each layer's output. A layer that changes nothing shares the next one's.

    Compiled code has only float32. So a VecNormalize's own statistics, in float64, are brought up to date from the
    whole rollout afterwards, and start the next one's.

    Attributes:
        frames: What the environments give.
        stacks: What a VecNormalize is given.
    """

    def __init__(self, layers: CompiledLayers, shown: Rows, steps: int) -> None:
        """`shown` are the collector's, which lack any leaf that the model ignores."""
        self._layers = layers
        self._shown = shown
        normalized = {} if layers.normalizer is None else layers.normalizer.normalization().observations
        stacked = layers.stacker or layers.envs
        shapes = {leaf.name: leaf.shape for leaf in array_leaves(stacked.observation_space)}
        self.frames: Rows = {}
        self.stacks: Rows = {}
        self._moments: Rows = {}
        self._settings = aligned((3,))
        for name, frame in layers.envs.record.observations.items():
            if name in shown and name not in normalized:
                self.stacks[name] = shown[name]
            else:
                self.stacks[name] = aligned((steps + 1, len(frame), *shapes[name]), frame.dtype)
            is_stacked = shapes[name] != frame.shape[1:]
            self.frames[name] = aligned((steps + 1, *frame.shape), frame.dtype) if is_stacked else self.stacks[name]
            if name in shown and name in normalized:
                self._moments[name] = aligned((3, math.prod(shapes[name])))

    def calls(self, compiler: Compiler, ended: np.ndarray) -> list[Callable[..., object]]:
        """Those that follow the environments' step."""
        calls = []
        for name, stacks in self.stacks.items():
            if self.frames[name] is not stacks:
                given = map(EachStep, (stacks[:-1], self.frames[name][1:], ended))
                calls.append(compiler.bind(push_frame, (), *given, into=[EachStep(stacks[1:])]).run)
            if (moments := self._moments.get(name)) is not None:
                into = [moments, EachStep(self._shown[name][1:])]
                calls.append(
                    compiler.bind(standardize, (), EachStep(stacks[1:]), moments, self._settings, into=into).run
                )
        return calls

    def begin(self) -> None:
        """Take the wrappers' state."""
        stacker = self._layers.stacker
        normalizer = self._layers.normalizer
        if stacker is not None:
            for name, stacks in flatten(array_leaves(stacker.observation_space), stacker.stackedobs).items():
                self.stacks[name][0] = stacks
        if normalizer is not None:
            statistics = normalizer.normalization().observations
            for name, moments in self._moments.items():
                own = statistics[name]
                moments[:] = np.broadcast_arrays(own.count, own.mean.ravel(), own.var.ravel())
                self._settings[:] = normalizer.training, own.epsilon, own.clip

    def end(self, final_frames: Rows, rewards: np.ndarray, ended: np.ndarray) -> tuple[Rows, Rows, np.ndarray]:
        """Leave the wrappers as if they had seen each step. All arguments are [T, N, ...].

        Returns the episodes' last observations [E, ...] as they are shown and as they are raw, and the rewards as paid.
        """
        stacker = self._layers.stacker
        normalizer = self._layers.normalizer
        finals = {name: frames[ended] for name, frames in final_frames.items()}
        for name, stacks in self.stacks.items():
            if self.frames[name] is not stacks:
                older = stacks[:-1][ended][..., finals[name].shape[-1] :]
                finals[name] = np.concatenate([older, finals[name]], axis=-1)
        if stacker is not None:
            leaves = array_leaves(stacker.observation_space)
            latest = {leaf.name: self.stacks[leaf.name][-1].astype(leaf.space.dtype) for leaf in leaves}
            stacker.stackedobs = unflatten(stacker.observation_space, latest)
        if normalizer is None:
            return finals, finals, rewards
        observations = {name: stacks[1:] for name, stacks in self.stacks.items()}
        for name in self._moments:
            if not np.isfinite(observations[name]).all():  # it has spoilt the others; the collector must find it alone
                self._shown[name][1:] = observations[name]
        shown_finals, paid = normalizer.take_whole(WholeRollout(observations, finals, rewards, ended))
        return shown_finals, finals, paid
