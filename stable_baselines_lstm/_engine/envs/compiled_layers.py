"""Compiled environments, with those wrappers around them that compiled code can stand in for."""

from dataclasses import dataclass
from typing import Any

from ..aliases import Env
from ..unsupported import PACKAGE
from .batch import BatchFace, Environments
from .gym_compat import layers
from .normalizers import Normalizer, Stacker

_STEP_METHODS = {"step", "step_async", "step_wait", "normalize_obs", "normalize_reward"}


@dataclass(frozen=True)
class CompiledLayers:
    """From the inside out."""

    envs: Any  # `CompiledEnvs`, whose module imports JAX
    stacker: Stacker | None = None
    normalizer: Normalizer | None = None


def compiled_layers(env: Env, batch: Environments) -> CompiledLayers | None:
    """None if the environments are not compiled, or if a wrapper needs Python at each step."""
    if _is_compiled(batch):
        return CompiledLayers(batch)
    *wrappers, innermost = list(layers(env)) or [env]
    envs = innermost._own_batch() if isinstance(innermost, BatchFace) else None
    if not _is_compiled(envs) or not all(map(_is_as_shipped, wrappers)):
        return None
    match wrappers:
        case [Normalizer() as normalizer]:
            return CompiledLayers(envs, normalizer=normalizer)
        case [Stacker() as stacker]:
            return CompiledLayers(envs, stacker)
        case [Normalizer() as normalizer, Stacker() as stacker]:
            return CompiledLayers(envs, stacker, normalizer)
    return None


def _is_compiled(batch: Environments | None) -> bool:
    return hasattr(batch, "advance")


def _is_as_shipped(wrapper: Env) -> bool:
    return type(wrapper).__module__.startswith(f"{PACKAGE}.") and not _STEP_METHODS & vars(wrapper).keys()
