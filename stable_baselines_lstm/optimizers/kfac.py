"""Kronecker-factored approximate curvature (Martens and Grosse 2015), as section 3 of Wu et al. 2017 uses it."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .._engine import checks
from .base import Curvature, LayerwiseOptimizer

_COLD_STEPS = 11
_EQUALLY_WEIGHTED_STEPS = 10
_SMALLEST_EIGENVALUE = 1e-6


class _Eigen(NamedTuple):
    values: np.ndarray  # [n]
    vectors: np.ndarray  # [n, n], as columns


@dataclass(frozen=True)
class KFAC(LayerwiseOptimizer):
    """The natural gradient (F + damping)⁻¹·g with momentum, where each layer's block of F is A ⊗ S.

    A new network first takes 11 steps of clipped gradient descent, while the factors A and S settle.

    Args:
        kl_clip: A step Δ is shortened until Δᵀ·F·Δ, which is twice the KL divergence, is at most this.
        damping: Is added to each eigenvalue of F.
        momentum: The decay of the mean direction.
        decay: That of the running means of the factors.
        update_interval: The number of steps between two eigendecompositions of the factors.
        value_noise: As in `LayerwiseOptimizer`.
        cold_max_grad_norm: Clip the gradient of those first steps to this norm.
    """

    name: ClassVar = "kfac"
    kl_clip: float = 0.001
    damping: float = 0.01
    momentum: float = 0.9
    decay: float = 0.99
    update_interval: int = 1
    value_noise: float = 2.0
    cold_max_grad_norm: float | None = 0.5

    def __post_init__(self) -> None:
        for name in ("kl_clip", "damping"):
            checks.number(name, getattr(self, name), above=True)
        for name in ("momentum", "decay"):
            checks.number(name, getattr(self, name), 0, 1 - 1e-7)
        checks.count("update_interval", self.update_interval)
        checks.number("value_noise", self.value_noise)
        if self.cold_max_grad_norm is not None:
            checks.number("cold_max_grad_norm", self.cold_max_grad_norm, above=True)

    def direction(self, gradient: np.ndarray, curvature: Curvature, stepsize: float) -> np.ndarray:
        steps = curvature.buffer("steps", ())
        cold_steps = curvature.buffer("cold_steps", ())
        if steps == 0:  # nothing bounds what those steps do to the policy, so they would undo a trained one
            cold_steps[...] = _COLD_STEPS if curvature.is_untrained else 0
        steps += 1
        self._update_running_means(curvature, int(steps))
        if steps <= cold_steps:
            return self._cold_direction(gradient, curvature)
        if steps == cold_steps + 1 or steps % self.update_interval == 0:
            _decompose(curvature)

        natural = self._natural_gradient(gradient, curvature)
        twice_kl = stepsize * stepsize * float(natural @ gradient)
        if twice_kl > self.kl_clip:  # the trust region of section 3.2
            natural *= math.sqrt(self.kl_clip / twice_kl)
        mean = curvature.buffer("mean_direction", gradient.shape)
        mean += (1 - self.momentum) * (natural - mean)
        return mean

    def _update_running_means(self, curvature: Curvature, steps: int) -> None:
        share = 1 / steps if steps <= _EQUALLY_WEIGHTED_STEPS else 1 - self.decay
        for name, latest in (_factors(curvature) | {"diagonal": curvature.diagonal}).items():
            mean = curvature.buffer(name, latest.shape)
            mean += share * (latest - mean)

    def _cold_direction(self, gradient: np.ndarray, curvature: Curvature) -> np.ndarray:
        norm = float(np.linalg.norm(gradient))
        limit = self.cold_max_grad_norm or math.inf
        velocity = curvature.buffer("cold_velocity", gradient.shape)
        velocity *= self.momentum
        velocity += gradient * (limit / norm if norm > limit else 1.0)
        return velocity

    def _natural_gradient(self, gradient: np.ndarray, curvature: Curvature) -> np.ndarray:
        """A ⊗ S is diagonal in the basis of the factors' eigenvectors."""
        natural = gradient / (curvature.buffer("diagonal", gradient.shape) + self.damping)
        for layer in curvature.layers:
            a = _eigen(curvature, f"{layer.name}/inputs", len(layer.inputs))
            s = _eigen(curvature, f"{layer.name}/outputs", len(layer.outputs))
            rotated = a.vectors.T @ gradient[layer.kernel].reshape(len(layer.inputs), -1) @ s.vectors
            rotated /= np.outer(a.values, s.values) + self.damping
            natural[layer.kernel] = (a.vectors @ rotated @ s.vectors.T).ravel()
            if layer.bias is not None:  # its input is always 1
                natural[layer.bias] = s.vectors @ (gradient[layer.bias] @ s.vectors / (s.values + self.damping))
        return natural


def _factors(curvature: Curvature) -> dict[str, np.ndarray]:
    factors = {}
    for layer in curvature.layers:
        factors[f"{layer.name}/inputs"] = layer.inputs
        factors[f"{layer.name}/outputs"] = layer.outputs
    return factors


def _eigen(curvature: Curvature, name: str, size: int) -> _Eigen:
    """The latest decomposition of a factor's running mean."""
    return _Eigen(
        values=curvature.buffer(f"{name}/eigenvalues", (size,)),
        vectors=curvature.buffer(f"{name}/eigenvectors", (size, size)),
    )


def _decompose(curvature: Curvature) -> None:
    for name, latest in _factors(curvature).items():
        values, vectors = np.linalg.eigh(curvature.buffer(name, latest.shape))
        kept = _eigen(curvature, name, len(latest))
        kept.values[...] = np.maximum(values, _SMALLEST_EIGENVALUE)
        kept.vectors[...] = vectors
