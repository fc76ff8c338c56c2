"""The settings files of rl-baselines-zoo, as our own settings.

A file is named after its algorithm, and has a section for each environment. The zoo runs some of its values as Python;
here they are only parsed.
"""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from .._engine import checks
from .._engine.aliases import Action, Arguments, Env, Observation
from .._engine.extras import require
from . import catalogue
from .errors import PROGRAM, UsageError
from .values import literal

SUFFIXES = (".yml", ".yaml")
_NAMES = {"n_timesteps": "steps", "n_envs": "envs", "memory_limit": "buffer_size"}
# The policies that the zoo defines for itself.
_POLICIES = {
    "CustomMlpPolicy": ("MlpPolicy", [16]),
    "CustomDQNPolicy": ("LnMlpPolicy", [64]),
    "CustomSACPolicy": ("MlpPolicy", [256, 256]),
}
_WRAPPERS = {"utils.wrappers.TimeFeatureWrapper": f"{__name__}:TimeFeatureWrapper"}
_ATARI = {"env_type": "atari", "frame_stack": 4}


def read(path: Path, env: object, algorithm: object) -> Arguments:
    """The section for `env`, in the layout of a TOML file."""
    if not isinstance(env, str):
        raise UsageError(f"it has a section for each environment; name one, as in `{PROGRAM} train CartPole-v1`")
    named = path.stem.upper()
    if algorithm is None and named not in catalogue.ALGORITHMS:
        raise UsageError(f"its name is not that of one of {', '.join(catalogue.ALGORITHMS)}; name the algorithm")
    if named in catalogue.ALGORITHMS and catalogue.algorithm_named(algorithm or named) != named:
        raise UsageError(f"it holds the settings of {named}, not of {algorithm}")
    table = {_NAMES.get(name, name): value for name, value in _section(_sections(path), env).items()}
    policy_kwargs = _table("policy_kwargs", table.pop("policy_kwargs", {}))
    if table.get("policy") in _POLICIES:
        table["policy"], layers = _POLICIES[table["policy"]]
        policy_kwargs = {"layers": layers, **policy_kwargs}
    if "normalize" in table:
        table["normalize"] = _normalization(table["normalize"])
    if wrappers := table.pop("env_wrapper", None):
        table["wrappers"] = list(map(_wrapper, wrappers if isinstance(wrappers, list) else [wrappers]))
    scheduled = {name: _scheduled(value) for name, value in table.items() if name != "noise_type"}
    return table | scheduled | {"algorithm": algorithm or named, "policy_kwargs": policy_kwargs}


class TimeFeatureWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the share of the episode's time that is left to a flat observation."""

    def __init__(self, env: Env, max_steps: int = 1000) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
            raise TypeError(f"TimeFeatureWrapper got observations of {space}; expected a flat Box")
        bounds = (np.append(space.low, 0).astype(np.float32), np.append(space.high, 1).astype(np.float32))
        self.observation_space = gymnasium.spaces.Box(*bounds)
        self._limit = getattr(env.spec, "max_episode_steps", None) or max_steps
        self._steps = 0

    def reset(self, **options: Any) -> tuple[Observation, dict[str, Any]]:
        self._steps = 0
        observation, info = self.env.reset(**options)
        return self._timed(observation), info

    def step(self, action: Action) -> Any:
        self._steps += 1
        observation, *others = self.env.step(action)
        return self._timed(observation), *others

    def _timed(self, observation: Observation) -> np.ndarray:
        return np.append(observation, 1 - self._steps / self._limit).astype(np.float32)


def _sections(path: Path) -> Mapping[str, Arguments]:
    yaml = require("yaml", extra="zoo")
    try:
        sections = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UsageError(f"it is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(sections, Mapping) or not all(isinstance(one, Mapping) for one in sections.values()):
        raise UsageError("expected a section of settings for each environment, as in rl-baselines-zoo")
    return sections


def _section(sections: Mapping[str, Arguments], env: str) -> Arguments:
    """Gymnasium has retired many of the versions that the zoo names, so another version's section serves."""
    env_id = env.rpartition(":")[2]
    is_atari = "NoFrameskip" in env_id or env_id.startswith("ALE/")
    versions = [name for name in sections if _unversioned(name) == _unversioned(env_id)]
    for name in (env_id, *sorted(versions, reverse=True), *["atari"] * is_atari):
        if name in sections:
            return {**(_ATARI if is_atari else {}), **sections[name]}
    raise UsageError(f"it has no section for {env_id}{checks.suggestion(env_id, list(map(str, sections)))}")


def _unversioned(env_id: object) -> str:
    return re.sub(r"-v\d+$", "", str(env_id))


def _scheduled(value: object) -> object:
    """ "lin_3e-4" falls in a straight line to 0."""
    if isinstance(value, str) and value.startswith("lin_"):
        return {"initial": literal(value.removeprefix("lin_")), "final": 0.0, "power": 1.0}
    return value


def _normalization(given: object) -> bool | str:
    if isinstance(given, bool):
        return given
    table = {"norm_obs": True, "norm_reward": True} | _table("normalize", given)
    kinds = {"observations": table.pop("norm_obs"), "rewards": table.pop("norm_reward")}
    if table:
        raise UsageError(f"normalize holds {', '.join(table)}; expected only norm_obs and norm_reward")
    return all(kinds.values()) or next((kind for kind, is_scaled in kinds.items() if is_scaled), False)


def _wrapper(given: object) -> Arguments:
    """From "package.module.Class", or from a table of such a name and its arguments."""
    ((name, arguments),) = (given if isinstance(given, Mapping) else {given: None}).items()
    module, _, kind = str(name).replace("gym_minigrid.", "minigrid.").rpartition(".")
    return {"use": _WRAPPERS.get(str(name), f"{module}:{kind}"), **(arguments or {})}


def _table(name: str, given: object) -> Arguments:
    try:
        table = _value(ast.parse(given.strip(), mode="eval").body) if isinstance(given, str) else given
    except (SyntaxError, ValueError):
        table = None
    if not isinstance(table, Mapping):
        raise UsageError(f"{name} is {given!r}; expected dict(…) of plain values, since we run no code from a file")
    return dict(table)


def _value(node: ast.expr) -> object:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_value, items))
        case ast.Attribute(attr=activation) if ast.unparse(node).startswith("tf."):  # such as tf.nn.relu
            return activation
    return ast.literal_eval(node)
