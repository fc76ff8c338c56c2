"""How a script that is run again differs from the one that wrote a checkpoint."""

import zlib

import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..aliases import Env, Tree
from ..config import saved_code
from ..config.config import Config
from ..envs.gym_compat import is_vec_env
from ..trainer.trainer import Trainer
from ..trainer.words import hyperparameters_in_words, in_words

_NOISES = ("action_noise", "param_noise")
_VEC_NORMALIZE_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")
_WITHOUT_EFFECT = ("info_keys", "backend")  # on what is learned
_ENVIRONMENT_PREFIX = "the environment's "


def settings_in_words(trainer: Trainer) -> dict[str, str]:
    """Unlike the hyperparameters that ranks compare, these tell two schedules apart, and include the noises."""
    words = hyperparameters_in_words(trainer.config)
    for name, value in trainer.config.saved().items():
        if name in _NOISES:
            words[name] = in_words(saved_code.fields_of(value))
        elif name in words and callable(value) and (samples := saved_code.samples_of(value)) is not None:
            values = samples[1].astype(np.float32)
            words[name] = f"a schedule from {values[-1]:g} to {values[0]:g} ({zlib.crc32(values.tobytes()):08x})"
    if (normalizer := trainer.vec_normalize) is not None:
        for name in _VEC_NORMALIZE_SETTINGS:
            words[f"VecNormalize's {name}"] = in_words(getattr(normalizer, name))
    arguments = getattr(spec_of(trainer.env), "kwargs", None) or {}
    for name, value in arguments.items():
        if name != "render_mode":
            words[_ENVIRONMENT_PREFIX + name] = in_words(value)
    return words


def spec_of(env: Env) -> EnvSpec | None:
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


def changes(config: Config, run: Tree, now: dict[str, str]) -> dict[str, str]:
    """By setting, in words. A value that the call began or ended with is no change."""
    if "settings" not in run:  # formats 1 and 2
        now = hyperparameters_in_words(config)
    at_end = run.get("settings") or run["hyperparameters"]
    at_start = run.get("settings_at_start") or at_end
    if "settings" in run:  # an argument that is not given has its default
        absent = {name: "its default" for name in (*now, *at_start) if name.startswith(_ENVIRONMENT_PREFIX)}
        now = absent | now
        at_start = absent | at_start
    found = {
        name: f"from {at_start[name]} to {words}"
        for name, words in now.items()
        if name in at_start and words not in (at_start[name], at_end.get(name))
    }
    found.pop("observation_range", None)  # it is a part of the network, which was compared already
    return found


def steered(run: Tree) -> set[str]:
    """The settings that changed during the call. A script that skips the call never makes those changes."""
    at_end = run.get("settings", {})
    return {name for name, words in run.get("settings_at_start", {}).items() if at_end.get(name) != words}


def that_matter(found: dict[str, str], steered_earlier: set[str]) -> dict[str, str]:
    return {name: change for name, change in found.items() if name not in (*_WITHOUT_EFFECT, *steered_earlier)}
