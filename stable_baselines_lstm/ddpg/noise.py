"""Where scripts from before Stable Baselines 2.10 look for these."""

from ..common.noise import ActionNoise, AdaptiveParamNoiseSpec, NormalActionNoise, OrnsteinUhlenbeckActionNoise

__all__ = ["ActionNoise", "AdaptiveParamNoiseSpec", "NormalActionNoise", "OrnsteinUhlenbeckActionNoise"]
