"""A model's settings as text, which a checkpoint keeps to compare with those of a later run."""

import zlib

import numpy as np

from .. import _saved_code
from .._engine.training.agreement import hyperparameters, in_words
from .._engine.training.job import Job
from .._engine.training.rerun import ENVIRONMENT_PREFIX, spec_of

_NOISES = ("action_noise", "param_noise")
_VEC_NORMALIZE_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


def settings_in_words(job: Job) -> dict[str, str]:
    """Unlike `agreement.hyperparameters`, these tell two schedules apart, and have what may differ between ranks."""
    words = hyperparameters(job)
    for name, value in job.settings().items():
        if name in _NOISES:
            words[name] = in_words(_saved_code.fields_of(value))
        elif name in words and callable(value) and (samples := _saved_code.samples_of(value)) is not None:
            values = samples[1].astype(np.float32)
            words[name] = f"a schedule from {values[-1]:g} to {values[0]:g} ({zlib.crc32(values.tobytes()):08x})"
    if (normalizer := job.workspace.normalizer) is not None:
        for name in _VEC_NORMALIZE_SETTINGS:
            words[f"VecNormalize's {name}"] = in_words(getattr(normalizer, name))
    arguments = getattr(spec_of(job.workspace.env), "kwargs", None) or {}
    for name, value in arguments.items():
        if name != "render_mode":
            words[ENVIRONMENT_PREFIX + name] = in_words(value)
    return words
