"""How off-policy algorithms act. All their exploration is in the noise that `choose` is given."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from .. import numpy_ops
from ..aliases import Action
from ..ops import Array, Ops, on_host
from .distributions import IMPOSSIBLE, Categorical, Exploration, Gaussian, centre_and_radius

_OUTWEIGHS_ANY_VALUE = 1e12  # and still not a mask
_LOG_STD_RANGE = (-20.0, 2.0)
_SLOPE_FLOOR = 1e-6


class Greedy(Categorical):
    """The head is Q. Plain noise samples from its softmax."""

    def parameters(self, ops: Ops, raw: Array, baseline: Array, legal: Array) -> Array:
        """With a `baseline` V, Q = V + A - mean(A) (Wang et al. 2016, eq. 9)."""
        if baseline is not None:
            raw = raw + (baseline - ops.total(raw, keepdims=True) / self.head_size)
        return raw if legal is None else ops.where(legal, raw, IMPOSSIBLE)

    def exploring(self, rng: np.random.Generator, is_random: np.ndarray) -> np.ndarray:
        """Noise that takes any legal action where `is_random`, and elsewhere the best."""
        return rng.random((*is_random.shape, self.noise_size)) * (_OUTWEIGHS_ANY_VALUE * is_random[..., None])

    def distance(self, head: np.ndarray, other: np.ndarray) -> np.ndarray:
        return on_host(self.kl(numpy_ops, head, other))


class Bounded(Gaussian):
    """The library's action is tanh of the head, in [-1, 1]. The noise is [a term to add, the policy's share]."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, Exploration())
        self._centre, self._radius = centre_and_radius(space)
        self.head_size = self.action_size
        self.noise_size = self.action_size + 1

    def parameters(self, ops: Ops, raw: Array, baseline: None, legal: None) -> Array:
        return raw

    def noise(self, rng: np.random.Generator, rows: tuple[int, ...]) -> np.ndarray:
        return self.exploring(rng, np.zeros(rows, bool))

    def exploring(self, rng: np.random.Generator, is_random: np.ndarray) -> np.ndarray:
        noise = rng.standard_normal((*is_random.shape, self.noise_size), np.float32)
        noise[..., : self.action_size] = rng.uniform(-1, 1, (*is_random.shape, self.action_size)) * is_random[..., None]
        noise[..., self.action_size] = ~is_random
        return noise

    def choose(self, ops: Ops, head: Array, noise: Array | None) -> Array:
        if noise is None:
            return ops.tanh(head[:, : self.action_size])
        added, share, normal = ops.split(noise, [self.action_size, 1, self.noise_size - self.action_size - 1])
        return ops.minimum(ops.maximum(share * self._drawn(ops, head, normal) + added, -1.0), 1.0)

    def log_probability(self, ops: Ops, head: Array, actions: Array) -> Array:
        """There is no density to speak of."""
        return ops.total(actions) * math.nan

    def meant(self, ops: Ops, actions: Array) -> Array:
        return actions * self._radius + self._centre

    def encode(self, ops: Ops, actions: Array) -> Array:
        return actions

    def from_space(self, actions: Action) -> np.ndarray:
        return np.clip((super().from_space(actions) - self._centre) / self._radius, -1, 1)

    def probabilities(self, head: np.ndarray) -> Any:
        return np.tanh(head)

    def described(self, ops: Ops, head: Array) -> dict[str, Array]:
        raise ValueError("got probabilities=True, but this model's policy is deterministic")

    def distance(self, head: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.square(on_host(self.choose(numpy_ops, head, None) - self.choose(numpy_ops, other, None))).mean(1)

    def _drawn(self, ops: Ops, head: Array, normal: Array) -> Array:
        return ops.tanh(head)


class BoundedGaussian(Bounded):
    """tanh of a normal whose mean and log-std are the head (Haarnoja et al. 2018). Its sample ends the noise."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.head_size = 2 * self.action_size
        self.noise_size = 2 * self.action_size + 1

    def parameters(self, ops: Ops, raw: Array, baseline: None, legal: None) -> Array:
        mean, log_std = self._parts(ops, raw)
        return ops.concat([mean, ops.minimum(ops.maximum(log_std, _LOG_STD_RANGE[0]), _LOG_STD_RANGE[1])])

    def sample(self, ops: Ops, head: Array, normal: Array) -> tuple[Array, Array]:
        """An action, and its log-density (their appendix C). Gradients flow through both."""
        actions = self._drawn(ops, head, normal)
        log_slope = ops.log(ops.maximum(1 - actions * actions, 0.0) + _SLOPE_FLOOR)
        surprise = 0.5 * normal * normal + self._parts(ops, head)[1] + 0.5 * math.log(2 * math.pi)
        return actions, -ops.total(surprise + log_slope)

    probabilities = Gaussian.probabilities
    described = Gaussian.described

    def _drawn(self, ops: Ops, head: Array, normal: Array) -> Array:
        mean, log_std = self._parts(ops, head)
        return ops.tanh(mean + ops.exp(log_std) * normal)
