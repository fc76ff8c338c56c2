"""Exploration noise. Noise on actions treats them as if they lay in [-1, 1], and uses NumPy's global generator."""

from .._engine.replay.noise import ActionNoise, AdaptiveParamNoiseSpec, NormalActionNoise, OrnsteinUhlenbeckActionNoise

__all__ = ["ActionNoise", "AdaptiveParamNoiseSpec", "NormalActionNoise", "OrnsteinUhlenbeckActionNoise"]
