"""How a script that is run again differs from the one that wrote a checkpoint."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..rollout.environments import is_vec_env
from . import agreement, saved_code
from .job import Job

_WITHOUT_EFFECT = ("info_keys", "backend")  # on what is learned
_OF_THE_ENVIRONMENT = "the environment's "
_NOISES = ("action_noise", "param_noise")
_OF_A_VEC_NORMALIZE = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


def settings_in_words(job: Job) -> dict[str, str]:
    """Unlike `agreement.hyperparameters`, these tell two schedules apart, and have what may differ between ranks."""
    words = agreement.hyperparameters(job)
    for name, value in job.settings().items():
        if name in _NOISES:
            words[name] = agreement.in_words(saved_code.fields_of(value))
        elif name in words and callable(value) and (samples := saved_code.samples_of(value)) is not None:
            values = samples[1].astype(np.float32)
            words[name] = f"a schedule from {values[-1]:g} to {values[0]:g} ({zlib.crc32(values.tobytes()):08x})"
    if (normalizer := job.workspace.normalizer) is not None:
        words |= {
            f"VecNormalize's {name}": agreement.in_words(getattr(normalizer, name)) for name in _OF_A_VEC_NORMALIZE
        }
    arguments = getattr(spec_of(job.workspace.env), "kwargs", None) or {}
    return words | {
        _OF_THE_ENVIRONMENT + name: agreement.in_words(x) for name, x in arguments.items() if name != "render_mode"
    }


def spec_of(env: Any) -> Any:
    """gymnasium's record of how the environment was made, if there is one."""
    try:
        return env.get_attr("spec", 0)[0] if is_vec_env(env) else getattr(env, "spec", None)
    except (AttributeError, NotImplementedError):
        return None


def data_in_words(by_rank: list[dict[str, str]]) -> dict[str, str]:
    """Data that is shared out among the ranks can be compared only with that of as many ranks."""
    if all(own == by_rank[0] for own in by_rank):
        return by_rank[0]
    return {f"{name} on {len(by_rank)} ranks": " ".join(own[name] for own in by_rank) for name in by_rank[0]}


def changes(job: Job, run: Mapping[str, Any], now: dict[str, str]) -> dict[str, str]:
    """By setting, in words. A value that the call began or ended with is no change."""
    if "settings" not in run:  # formats 1 and 2
        now = agreement.hyperparameters(job)
    at_end = run.get("settings", run["hyperparameters"])
    at_start = run.get("settings_at_start", at_end)
    if "settings" in run:  # an argument that is not given has its default
        absent = {name: "its default" for name in (*now, *at_start) if name.startswith(_OF_THE_ENVIRONMENT)}
        now = absent | now
        at_start = absent | at_start
    found = {
        name: f"from {at_start[name]} to {words}"
        for name, words in now.items()
        if name in at_start and words not in (at_start[name], at_end.get(name))
    }
    found.pop("observation_range", None)  # it is a part of the network, which was compared already
    return found


def steered(run: Mapping[str, Any]) -> set[str]:
    """The settings that changed during the call. A script that skips the call never makes those changes."""
    at_end = run.get("settings", {})
    return {name for name, words in run.get("settings_at_start", {}).items() if at_end.get(name) != words}


def that_matter(found: dict[str, str], steered_earlier: set[str]) -> dict[str, str]:
    return {name: change for name, change in found.items() if name not in (*_WITHOUT_EFFECT, *steered_earlier)}
