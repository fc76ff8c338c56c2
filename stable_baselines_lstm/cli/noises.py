"""Exploration noise from settings."""

from collections.abc import Callable

import numpy as np

from ..common.base_class import BaseRLModel
from ..common.noise import ActionNoise, AdaptiveParamNoiseSpec, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from .errors import UsageError
from .settings import Settings


class _FadingNoise(ActionNoise):
    """Gaussian, with a size that goes by the model's steps, so that a resumed run finds it where it was."""

    def __init__(self, shape: tuple[int, ...], first: float, last: float, progress: Callable[[], float]) -> None:
        self._shape = shape
        self._sizes = (first, last)
        self._progress = progress

    def __call__(self) -> np.ndarray:
        return np.random.normal(0, np.interp(self._progress(), (0, 1), self._sizes), self._shape)


def add_noise(model: BaseRLModel, settings: Settings) -> BaseRLModel:
    """Its shape is that of the model's actions."""
    kind = settings.noise_type
    size = settings.noise_std
    if kind is None and size is None:
        return model
    if kind is None or size is None:
        raise UsageError("noise_type and noise_std go together; give both")
    name = "param_noise" if kind == "adaptive-param" else "action_noise"
    known = model.config_class.settings()
    if "action_noise" not in known or name not in known:
        raise UsageError(f"{settings.algorithm} takes no noise of the type {kind}")
    if settings.arguments.get(name) is not None:
        raise UsageError(f"noise_type and {name} are both given; keep one")
    shape = model.action_space.shape or ()
    noises = {
        "normal": NormalActionNoise(np.zeros(shape), size),
        "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise(np.zeros(shape), size),
        "lin_normal": _FadingNoise(
            shape, size, settings.noise_std_final or 0.0, lambda: model.num_timesteps / settings.steps
        ),
        "adaptive-param": AdaptiveParamNoiseSpec(size, size),
    }
    setattr(model, name, noises[kind])
    return model
