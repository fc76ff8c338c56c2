"""Finding the usual mistakes in an environment before training on it."""

import warnings
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from .._engine.aliases import Action, Env, Info
from .._engine.envs.gym_compat import convert_space, layers, split_reset
from .._engine.network.action_masks import random_actions
from .._engine.network.actions import for_any_mask
from .._engine.network.leaves import leaves_of
from .._engine.trees import named_leaves, rows_of
from .vec_env._rendering import render, render_modes

__all__ = ["check_env"]

_STEPS = 10
_SMALLEST_IMAGE = 36  # for the default CNN


def check_env(env: Env, warn: bool = True, skip_render_check: bool = True) -> None:
    """Play a few random steps of an old gym, gymnasium or duck-typed environment.

    What would break training is an AssertionError. With `warn`, what could hinder it is a warning. Unless
    `skip_render_check`, each declared render mode is tried, and the environment is closed afterwards.
    """
    _expect(not hasattr(env, "num_envs"), "got a vectorised environment; check one of those inside it")
    for name in ("observation_space", "action_space", "reset", "step"):
        _expect(hasattr(env, name), f"the environment has no {name}")
    try:
        observation_space = convert_space(env.observation_space)
        action_space = convert_space(env.action_space)
        leaves_of(observation_space)
        for_any_mask(action_space)
    except TypeError as error:
        raise AssertionError(str(error)) from None
    advice = [*_observation_advice(observation_space), *_action_advice(action_space)]
    if not skip_render_check and not render_modes(env):
        advice.append("the environment declares no render modes; list them in metadata['render_modes']")
    for message in advice if warn else ():
        warnings.warn(message, stacklevel=2)
    _play(env, observation_space, action_space)
    if not skip_render_check:
        _check_rendering(env)


def _expect(condition: object, problem: str) -> None:
    if not condition:  # not an assert statement, which `python -O` would drop
        raise AssertionError(problem)


def _observation_advice(space: spaces.Space) -> Iterator[str]:
    for name, part in named_leaves(space, "observation"):
        if not isinstance(part, spaces.Box) or len(part.shape) == 1:
            continue
        if len(part.shape) != 3:
            yield f"{name} has shape {part.shape}, neither a vector nor an image [height, width, channels]; flatten it"
            continue
        if part.dtype != np.uint8:
            yield f"{name} looks like an image, but its dtype is {part.dtype}; use uint8, or flatten it if it is none"
        if (part.low != 0).any() or (part.high != 255).any():
            yield f"{name} looks like an image, but its bounds are not 0 and 255; CNN policies scale it by its bounds"
        if min(part.shape[:2]) < _SMALLEST_IMAGE:
            yield (
                f"{name} has shape {part.shape}, but the default CNN needs {_SMALLEST_IMAGE} × {_SMALLEST_IMAGE} "
                "pixels or more, channels last; enlarge it, or choose another cnn_extractor"
            )


def _action_advice(space: spaces.Space) -> Iterator[str]:
    if isinstance(space, spaces.Box) and ((space.low != -space.high).any() or (space.high > 1).any()):
        yield f"the action space is {space}, but a new policy's actions are about N(0, 1); rescale it to [-1, 1]"


def _play(env: Env, observation_space: spaces.Space, action_space: spaces.Space) -> None:
    ended = True
    for _ in range(_STEPS):
        if ended:
            observation, info = split_reset(env.reset(), observation_space)
            _check_observation(observation, observation_space, "reset()'s observation")
        result = env.step(_legal_action(env, info, action_space))
        _expect(
            isinstance(result, tuple | list) and len(result) in (4, 5),
            f"step() returned {result!r}; expected (observation, reward, terminated, truncated, info), "
            "or old gym's (observation, reward, done, info)",
        )
        observation, reward, *flags, info = result
        _check_observation(observation, observation_space, "step()'s observation")
        _expect(isinstance(reward, Real), f"step()'s reward is {reward!r}; expected a float")
        _expect(np.isfinite(reward), f"step()'s reward is {reward}; expected a finite number")
        for flag in flags:
            _expect(isinstance(flag, bool | np.bool_), f"step() marks an episode's end with {flag!r}; expected a bool")
        _expect(isinstance(info, dict), f"step()'s info is {info!r}; expected a dict")
        ended = any(flags)


def _legal_action(env: Env, info: Info, space: Space) -> Action:
    """A random action that the environment's mask, if it has one, allows."""
    source = next((layer for layer in layers(env) if hasattr(layer, "action_masks")), None)
    mask = info.get("action_mask") if source is None else source.action_masks
    mask = mask() if callable(mask) else mask
    if mask is None or not (distribution := for_any_mask(space)).mask_size:
        return space.sample()
    try:
        return rows_of(random_actions(distribution, [mask], 1, space.np_random), 0)
    except ValueError as error:
        raise AssertionError(str(error)) from None


def _check_observation(value: Any, space: Space, name: str) -> None:
    if isinstance(space, spaces.Dict):
        _expect(isinstance(value, Mapping), f"{name} is a {type(value).__name__}; expected a dict")
        _expect(set(value) == set(space), f"{name} has the keys {list(value)}; expected {list(space)}")
        for key in space:
            _check_observation(value[key], space[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        _expect(isinstance(value, tuple) and len(value) == len(space), f"{name} is not a tuple of {len(space)} parts")
        for index, part in enumerate(space):
            _check_observation(value[index], part, f"{name}[{index}]")
    elif isinstance(space, spaces.Sequence):
        _expect(isinstance(value, tuple | list | np.ndarray), f"{name} is {value!r}; expected a tuple or an array")
        for index, entity in enumerate(value):
            _check_observation(entity, space.feature_space, f"{name}[{index}]")
    else:
        _check_leaf(value, space, name)


def _check_leaf(value: Any, space: Any, name: str) -> None:
    if isinstance(space, spaces.Discrete):
        _expect(isinstance(value, int | np.integer), f"{name} is {value!r}; expected an int")
    else:
        _expect(hasattr(value, "__array__"), f"{name} is a {type(value).__name__}; expected a NumPy array")
        value = np.asarray(value)
        _expect(value.shape == space.shape, f"{name} has shape {value.shape}; expected {space.shape}")
        _expect(value.dtype.kind in "biuf", f"{name} holds {value.dtype}; expected numbers")
        _expect(np.isfinite(value).all(), f"{name} holds a NaN or an infinity: {value}")
        # Unlike gymnasium, old gym allowed a wider dtype than the space's.
        if space.dtype.kind == "f" or (value == value.astype(space.dtype)).all():
            value = value.astype(space.dtype)
    _expect(space.contains(value), f"{name} is {value!r}, which is outside its space {space}")


def _check_rendering(env: Env) -> None:
    chosen = getattr(env, "render_mode", None)
    for mode in [chosen] if chosen else render_modes(env):
        picture = render(env, mode)
        if mode == "rgb_array":
            _expect(
                isinstance(picture, np.ndarray) and picture.ndim == 3,
                f"render gave {picture!r} in mode 'rgb_array'; expected an array [height, width, 3]",
            )
    if hasattr(env, "close"):
        env.close()
