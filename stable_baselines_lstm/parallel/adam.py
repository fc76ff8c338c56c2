"""Adam on a flat vector. Ranks that feed it the same summed gradient stay bit-identical."""

import math
from typing import Any

import numpy as np

# A dozen passes over one block stay in the core's cache; over a whole large vector they would not.
_BLOCK = 16384
# Moments of a weight that gets no gradient decay into denormal numbers, on which some CPUs are very slow.
_FLUSH_EVERY = 64
_NEGLIGIBLE = 1e-33


class Adam:
    """Kingma and Ba 2015, in the form of their section 2: bias correction is folded into the step size."""

    def __init__(self, size: int, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> None:
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.mean = np.zeros(size, np.float32)
        self.square = np.zeros(size, np.float32)
        self.steps = 0
        self._scratch = np.empty(min(size, _BLOCK), np.float32)

    def step(self, parameters: np.ndarray, gradient: np.ndarray, stepsize: float, scale: float = 1.0) -> None:
        """Move `parameters`, in place, against `scale · gradient`. The gradient's surplus length is ignored."""
        self.steps += 1
        rate = float(stepsize) * math.sqrt(1 - self.beta2**self.steps) / (1 - self.beta1**self.steps)
        to_mean, to_root = (1 - self.beta1) * scale, math.sqrt(1 - self.beta2) * scale
        for start in range(0, len(parameters), _BLOCK):
            block = slice(start, min(start + _BLOCK, len(parameters)))
            mean, square, part = self.mean[block], self.square[block], gradient[block]
            scratch = self._scratch[: len(mean)]
            mean *= self.beta1
            mean += np.multiply(part, to_mean, scratch)
            square *= self.beta2
            square += np.square(np.multiply(part, to_root, scratch), scratch)
            np.sqrt(square, scratch)
            scratch += self.epsilon
            np.divide(mean, scratch, scratch)
            scratch *= rate
            parameters[block] -= scratch
        if self.steps % _FLUSH_EVERY == 0:
            self.mean *= np.abs(self.mean) > _NEGLIGIBLE
            self.square *= self.square > _NEGLIGIBLE

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean.copy(), "square": self.square.copy(), "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean[:], self.square[:], self.steps = state["mean"], state["square"], state["steps"]
