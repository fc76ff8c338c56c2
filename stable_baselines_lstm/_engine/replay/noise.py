"""The noises that `common.noise` offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

__all__ = ["ActionNoise", "AdaptiveParamNoiseSpec", "NormalActionNoise", "OrnsteinUhlenbeckActionNoise"]


class ActionNoise(ABC):
    """The base class of action noises. Each environment gets a copy, and checkpoints keep its `noise_prev`."""

    def reset(self) -> None:  # noqa: B027
        """Called when an episode starts."""

    @abstractmethod
    def __call__(self) -> np.ndarray:
        """The noise of one step."""


@dataclass(eq=False)
class _Centred(ActionNoise):
    mean: np.ndarray | float
    sigma: np.ndarray | float

    # Upstream's names, which scripts set to anneal the noise.
    _mu = property(lambda self: self.mean, lambda self, value: setattr(self, "mean", value))
    _sigma = property(lambda self: self.sigma, lambda self, value: setattr(self, "sigma", value))


@dataclass(eq=False)
class NormalActionNoise(_Centred):
    """Gaussian noise of this `mean` and standard deviation `sigma`, independent from step to step."""

    def __call__(self) -> np.ndarray:
        return np.random.normal(self.mean, self.sigma)

    def _recurrence(self, count: int) -> tuple[float, np.ndarray | float, np.ndarray]:
        """As x ← decay·x + push: the decay, an episode's first x, and the next `count` pushes."""
        return 0.0, 0.0, np.random.normal(self.mean, self.sigma, (count, *np.broadcast(self.mean, self.sigma).shape))


@dataclass(eq=False)
class OrnsteinUhlenbeckActionNoise(_Centred):
    """x ← x + θ·(mean - x)·dt + σ·√dt·N(0, 1), which wanders slowly."""

    theta: float = 0.15
    dt: float = 1e-2
    initial_noise: np.ndarray | None = None
    noise_prev: np.ndarray = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.noise_prev = np.zeros(np.shape(self.mean)) if self.initial_noise is None else self.initial_noise

    def __call__(self) -> np.ndarray:
        pull = self.theta * self.dt * (self.mean - self.noise_prev)
        push = np.random.normal(size=np.shape(self.mean))
        self.noise_prev = self.noise_prev + pull + self.sigma * self.dt**0.5 * push
        return self.noise_prev

    def _recurrence(self, count: int) -> tuple[float, np.ndarray | float, np.ndarray]:
        normal = np.random.normal(size=(count, *np.shape(self.mean)))
        pushes = self.theta * self.dt * self.mean + self.sigma * self.dt**0.5 * normal
        return 1 - self.theta * self.dt, 0.0 if self.initial_noise is None else self.initial_noise, pushes


@dataclass(eq=False)
class AdaptiveParamNoiseSpec:
    """Noise on the actor's weights, sized to move its actions by `desired_action_stddev` (Plappert et al. 2018)."""

    initial_stddev: float = 0.1
    desired_action_stddev: float = 0.1
    adoption_coefficient: float = 1.01
    current_stddev: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.current_stddev = self.initial_stddev

    def adapt(self, distance: float) -> None:
        """Lower `current_stddev` if the noise has moved the actions by more than desired, and otherwise raise it."""
        self.current_stddev *= self.adoption_coefficient ** (-1 if distance > self.desired_action_stddev else 1)

    def get_stats(self) -> dict[str, float]:
        """The current standard deviation, for the log."""
        return {"param_noise_stddev": self.current_stddev}
