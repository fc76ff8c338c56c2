"""Action distributions, as pure functions of a `head` [R, head_size] that holds their parameters.

Inside the library an action is a row [R, action_size]: zero-based indices, or unclipped reals.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import DTypeLike

from .. import checks, numpy_ops
from ..aliases import Action
from ..ops import Array, Ops, on_host
from ..parameters import constant
from .scope import Scope

HEAD_GAIN = 0.01
_SDE_FEATURES = 32
# Finite, so that probability × log-probability is 0 and not NaN.
IMPOSSIBLE = np.float32(-1e20)


class Choice(NamedTuple):
    """How the earlier parts of an action are settled, where later ones depend on them."""

    actions: Array = None  # [R, action_size]: they are given
    noise: Array = None  # [R, noise_size]: or else they are sampled; with neither, the likeliest are taken


class _Plain:
    """One array of actions, whose elements are independent."""

    space: Any
    action_size: int
    is_autoregressive = False

    def conditional_head(self, scope: Scope, latent: Array, legal: Array | None, choice: Choice) -> Array:
        return self.head(scope, latent, legal)

    def head(self, scope: Scope, latent: Array, legal: Array | None) -> Array:
        raise NotImplementedError

    def entropy(self, ops: Ops, head: Array) -> Array:
        raise NotImplementedError

    def entropy_along(self, ops: Ops, head: Array, actions: Array) -> Array:
        return self.entropy(ops, head)

    def parts(self) -> list["Part"]:
        return [Part((), self, slice(0, self.action_size))]


class Part(NamedTuple):
    """Some columns of an action."""

    path: tuple[Hashable, ...]  # through the space's Dicts and Tuples
    distribution: Any
    columns: slice


class Categorical(_Plain):
    """Independent choices, one per branch. The head is a [branches, widest] grid of logits, flattened.

    Discrete is one branch. A MultiBinary element is a branch with the logits (0, x).
    """

    action_dtype: DTypeLike = np.int32

    def __init__(self, space: Any) -> None:
        self.space = space
        self._binary = isinstance(space, spaces.MultiBinary)
        sizes = (
            np.full(space.shape, 2) if self._binary else space.n if isinstance(space, spaces.Discrete) else space.nvec
        )
        self.sizes: list[int] = np.ravel(sizes).tolist()
        self._start = np.ravel(getattr(space, "start", 0)).astype(np.int64)
        self._shifted = bool(self._start.any())
        self._shape = (-1, *space.shape)
        self._dtype = space.dtype
        self._grid = (-1, len(self.sizes), max(self.sizes))
        self.action_size = len(self.sizes)
        self.head_size = self.noise_size = len(self.sizes) * max(self.sizes)
        self.mask_size = self.encoded_size = sum(self.sizes)

    def head(self, scope: Scope, latent: Array, legal: Array | None) -> Array:
        ops = scope.ops
        logits = scope.linear(latent, "pi", self.action_size if self._binary else self.mask_size, HEAD_GAIN)
        if self._binary:
            logits = ops.reshape(logits[..., None] * np.array([0, 1], np.float32), (-1, self.mask_size))
        if legal is not None:
            logits = ops.where(legal, logits, IMPOSSIBLE)
        if self.head_size == self.mask_size:
            return logits
        padded = []
        for branch, size in zip(ops.split(logits, self.sizes), self.sizes, strict=True):
            padded.append(branch)
            if size < self._grid[2]:
                padded.append(ops.spread(np.full((1, self._grid[2] - size), IMPOSSIBLE), branch))
        return ops.concat(padded)

    def noise(self, rng: np.random.Generator, rows: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=(*rows, self.noise_size)).astype(np.float32)

    def choose(self, ops: Ops, head: Array, noise: Array | None) -> Array:
        """A sample by the Gumbel-max trick, or the mode when there is no noise."""
        return ops.argmax(ops.reshape(head if noise is None else head + noise, self._grid))

    def log_probability(self, ops: Ops, head: Array, actions: Array) -> Array:
        return self._sum(ops, self._logs(ops, head) * ops.one_hot(actions, self._grid[2]))

    def entropy(self, ops: Ops, head: Array) -> Array:
        logs = self._logs(ops, head)
        return -self._sum(ops, ops.exp(logs) * logs)

    def kl(self, ops: Ops, head: Array, other: Array) -> Array:
        """KL(head ‖ other)."""
        logs = self._logs(ops, head)
        return self._sum(ops, ops.exp(logs) * (logs - self._logs(ops, other)))

    def metric(self, ops: Ops, head: Array, tangent: Array) -> Array:
        """The Fisher matrix in the head's coordinates, diag(p) - p·pᵀ, times `tangent`."""
        probabilities = ops.exp(self._logs(ops, head))
        weighted = probabilities * ops.reshape(tangent, self._grid)
        return ops.reshape(weighted - probabilities * ops.total(weighted, keepdims=True), (-1, self.head_size))

    def cloning_error(self, ops: Ops, head: Array, actions: Array) -> Array:
        return -self.log_probability(ops, head, actions)

    def is_legal(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """[R]."""
        return ~(on_host(self.encode(numpy_ops, actions)).astype(bool) & ~legal).any(1)

    def encode(self, ops: Ops, actions: Array) -> Array:
        """An action as the network's next input."""
        return ops.concat([ops.one_hot(actions[:, branch], size) for branch, size in enumerate(self.sizes)])

    def probabilities(self, head: np.ndarray) -> Any:
        """In the form of upstream's `proba_step`."""
        grid = np.exp(on_host(self._logs(numpy_ops, head)))
        if self._binary:
            return grid[:, :, 1].reshape(self._shape)
        branches = [grid[:, branch, :size] for branch, size in enumerate(self.sizes)]
        return branches[0] if isinstance(self.space, spaces.Discrete) else branches

    def described(self, ops: Ops, head: Array) -> dict[str, Array]:
        """For an export. The branches lie end to end, as in a mask."""
        grid = ops.exp(self._logs(ops, head))
        return {"probabilities": ops.concat([grid[:, branch, :size] for branch, size in enumerate(self.sizes)])}

    def to_space(self, actions: np.ndarray) -> np.ndarray:
        return (actions + self._start if self._shifted else actions).astype(self._dtype).reshape(self._shape)

    def from_space(self, actions: Action) -> np.ndarray:
        rows = _as_rows(actions, self.action_size, self.space) - self._start
        outside = ~((rows >= 0) & (rows < self.sizes) & (rows % 1 == 0))
        if outside.any():
            raise ValueError(f"got the action {(rows + self._start)[outside.any(1)][0]}; expected one in {self.space}")
        return rows.astype(np.int32)

    def _logs(self, ops: Ops, head: Array) -> Array:
        return ops.log_softmax(ops.reshape(head, self._grid))

    def _sum(self, ops: Ops, grid: Array) -> Array:
        return ops.total(ops.reshape(grid, (-1, self.head_size)))


@dataclass(frozen=True)
class Exploration:
    """How a policy samples. All but `autoregressive` concern a Box."""

    log_std_init: float = 0.0
    squash_output: bool = False
    use_sde: bool = False
    sde_sample_freq: int = 8
    autoregressive: bool = False

    def __post_init__(self) -> None:
        checks.number("log_std_init", self.log_std_init, -20, 20)
        checks.count("sde_sample_freq", self.sde_sample_freq)
        checks.flag("squash_output", self.squash_output)
        checks.flag("use_sde", self.use_sde)
        checks.flag("autoregressive", self.autoregressive)


class Gaussian(_Plain):
    """Independent normals. The head is [mean, log-std], and the log-std does not depend on the state."""

    action_dtype: DTypeLike = np.float32
    mask_size = 0

    def __init__(self, space: spaces.Box, exploration: Exploration) -> None:
        self.space = space
        self._exploration = exploration
        self._shape = (-1, *space.shape)
        self.action_size = self.noise_size = self.encoded_size = math.prod(space.shape)
        self.head_size = 2 * self.action_size
        self._low, self._high = (np.ravel(bound).astype(np.float32) for bound in (space.low, space.high))

    def head(self, scope: Scope, latent: Array, legal: Array | None) -> Array:
        mean = scope.linear(latent, "pi", self.action_size, HEAD_GAIN)
        log_std = scope.weight("pi/logstd", (1, self.action_size), constant(self._exploration.log_std_init))
        return scope.ops.concat([mean, scope.ops.spread(log_std, mean)])

    def noise(self, rng: np.random.Generator, rows: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal((*rows, self.noise_size), np.float32)

    def choose(self, ops: Ops, head: Array, noise: Array | None) -> Array:
        mean, log_std = self._parts(ops, head)
        return mean if noise is None else mean + ops.exp(log_std) * noise

    def log_probability(self, ops: Ops, head: Array, actions: Array) -> Array:
        mean, log_std = self._parts(ops, head)
        score = (actions - mean) * ops.exp(-log_std)
        return -ops.total(0.5 * score * score + log_std + 0.5 * math.log(2 * math.pi))

    def entropy(self, ops: Ops, head: Array) -> Array:
        return ops.total(self._parts(ops, head)[1] + 0.5 * math.log(2 * math.pi * math.e))

    def kl(self, ops: Ops, head: Array, other: Array) -> Array:
        """KL(head ‖ other)."""
        mean, log_std = self._parts(ops, head)
        other_mean, other_log_std = self._parts(ops, other)
        gap = log_std - other_log_std
        score = (mean - other_mean) * ops.exp(-other_log_std)
        return ops.total(0.5 * (ops.exp(2 * gap) + score * score - 1) - gap)

    def metric(self, ops: Ops, head: Array, tangent: Array) -> Array:
        """The Fisher matrix in the head's coordinates, diag(1 / σ², 2), times `tangent`."""
        along_mean, along_log_std = self._parts(ops, tangent)
        rest = tangent[:, 2 * self.action_size :] * 0
        return ops.concat([along_mean * ops.exp(-2 * self._parts(ops, head)[1]), 2 * along_log_std, rest])

    def cloning_error(self, ops: Ops, head: Array, actions: Array) -> Array:
        error = self.choose(ops, head, None) - actions
        return ops.total(error * error) / self.action_size

    def meant(self, ops: Ops, actions: Array) -> Array:
        """The library's actions in the space's units, before any clipping."""
        return actions

    def encode(self, ops: Ops, actions: Array) -> Array:
        """An action as the network's next input: what the environment was given."""
        return ops.minimum(ops.maximum(self.meant(ops, actions), self._low), self._high)

    def probabilities(self, head: np.ndarray) -> list[np.ndarray]:
        """In the form of upstream's `proba_step`: the mean and the standard deviation."""
        return list(map(on_host, Gaussian.described(self, numpy_ops, head).values()))

    def described(self, ops: Ops, head: Array) -> dict[str, Array]:
        mean, log_std = self._parts(ops, head)
        return {"mean": ops.reshape(mean, self._shape), "std": ops.reshape(ops.exp(log_std), self._shape)}

    def to_space(self, actions: np.ndarray) -> np.ndarray:
        return on_host(self.meant(numpy_ops, actions)).reshape(self._shape).copy()

    def from_space(self, actions: Action) -> np.ndarray:
        return _as_rows(actions, self.action_size, self.space).astype(np.float32)

    def _parts(self, ops: Ops, head: Array) -> list[Array]:
        return ops.split(head, [self.action_size] * 2 + [head.shape[1] - 2 * self.action_size])[:2]


class Squashed(Gaussian):
    """The sample goes through tanh into the bounds (Haarnoja et al. 2018). The library's action is that before it."""

    def __init__(self, space: spaces.Box, exploration: Exploration) -> None:
        super().__init__(space, exploration)
        self._centre, self._radius = centre_and_radius(space)

    def log_probability(self, ops: Ops, head: Array, actions: Array) -> Array:
        return super().log_probability(ops, head, actions) - self._log_slope(ops, actions)

    def entropy(self, ops: Ops, head: Array) -> Array:
        """The slope's mean is taken by Gauss and Hermite's rule of three points."""
        mean, log_std = self._parts(ops, head)
        reach = math.sqrt(3) * ops.exp(log_std)
        slopes = (
            self._log_slope(ops, mean - reach) + 4 * self._log_slope(ops, mean) + self._log_slope(ops, mean + reach)
        )
        return super().entropy(ops, head) + slopes / 6

    def meant(self, ops: Ops, actions: Array) -> Array:
        return ops.tanh(actions) * self._radius + self._centre

    def from_space(self, actions: Action) -> np.ndarray:
        return np.arctanh(np.clip((super().from_space(actions) - self._centre) / self._radius, -1 + 1e-6, 1 - 1e-6))

    def _log_slope(self, ops: Ops, x: Array) -> Array:
        return ops.total(2 * (math.log(2) - x - ops.softplus(-2 * x)) + np.log(self._radius))


class StateDependent(Gaussian):
    """gSDE (Raffin et al. 2021): the noise is a random linear function of the features, and is kept for some steps.

    The features have unit length, so each step's action is distributed exactly as without it. They end the head.
    """

    def __init__(self, space: spaces.Box, exploration: Exploration) -> None:
        super().__init__(space, exploration)
        self.head_size = self.head_size + _SDE_FEATURES
        self.noise_size = self.action_size * _SDE_FEATURES

    def head(self, scope: Scope, latent: Array, legal: Array | None) -> Array:
        ops = scope.ops
        used = min(latent.shape[1], _SDE_FEATURES - 1)
        filler = np.zeros((1, _SDE_FEATURES - used), np.float32)
        filler[0, 0] = 0.1  # so that features of zero have a direction too
        features = ops.concat([ops.stop_gradient(latent[:, :used]), ops.spread(filler, latent)])
        direction = features / ops.sqrt(ops.total(features * features, keepdims=True))
        return ops.concat([super().head(scope, latent, legal), direction])

    def noise(self, rng: np.random.Generator, rows: tuple[int, ...]) -> np.ndarray:
        period = self._exploration.sde_sample_freq if len(rows) > 1 else 1
        return np.repeat(super().noise(rng, (-(-rows[0] // period), *rows[1:])), period, axis=0)[: rows[0]]

    def choose(self, ops: Ops, head: Array, noise: Array | None) -> Array:
        if noise is not None:
            noise = ops.total(
                ops.reshape(noise, (-1, self.action_size, _SDE_FEATURES)) * head[:, None, -_SDE_FEATURES:]
            )
        return super().choose(ops, head, noise)


class SquashedStateDependent(StateDependent, Squashed):
    pass


def centre_and_radius(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
    if not np.all((high > low) & (high - low < 1e30)):
        raise ValueError(f"the actions' bounds are {space.low} and {space.high}; expected finite ones that differ")
    return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)


def plain_distribution(space: Space, exploration: Exploration) -> Categorical | Gaussian:
    if isinstance(space, spaces.Box):
        kinds: Any = [[Gaussian, Squashed], [StateDependent, SquashedStateDependent]]
        return kinds[exploration.use_sde][exploration.squash_output](space, exploration)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Categorical(space)
    raise TypeError(
        f"the action space holds {space}; expected Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of them"
    )


def _as_rows(actions: Action, size: int, space: Space) -> np.ndarray:
    array = np.asarray(actions)
    if array.size % size or array.dtype.kind not in "biuf":
        raise ValueError(f"got actions of shape {array.shape} and type {array.dtype}; expected actions of {space}")
    return array.reshape(-1, size)
