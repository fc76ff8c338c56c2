"""What every vectorised environment, and every wrapper of one, offers."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space

from ..._engine.aliases import Action, Info, Observation
from ..._engine.envs.gym_compat import convert_space
from ..._engine.envs.transition import Transition
from ..._engine.trees import rows_of
from ..tile_images import tile_images
from ._rendering import show

__all__ = ["AlreadySteppingError", "CloudpickleWrapper", "NotSteppingError", "VecEnv", "VecEnvWrapper"]

Indices = int | Iterable[int] | None
State = dict[str, Any]
StepResult = tuple[Observation, np.ndarray, np.ndarray, list[Info]]


def note_episode_end(info: Info, final: Observation, truncated: bool) -> None:
    """Internal. Add upstream's keys to the last `info` of an episode. `final` is a batch of one."""
    info["terminal_observation"] = rows_of(final, 0)
    info["TimeLimit.truncated"] = truncated


def as_step_result(step: Transition) -> StepResult:
    """Internal. What upstream's `step` returns."""
    return step.observations, np.array(step.rewards, np.float32), step.terminated | step.truncated, list(step.infos)


class AlreadySteppingError(Exception):
    """The environments were asked for something between `step_async` and `step_wait`."""

    def __init__(self, message: str = "a step is under way; call step_wait() first") -> None:
        super().__init__(message)


class NotSteppingError(Exception):
    """`step_wait` was called with no step under way."""

    def __init__(self, message: str = "no step is under way; call step_async(actions) first") -> None:
        super().__init__(message)


class VecEnv(ABC):
    """`num_envs` environments that step together. The spaces describe one of them.

    An environment whose episode ends is reset within the same step, so the observation returned opens the next
    episode. Its info then holds the last one as `terminal_observation`, and `TimeLimit.truncated`.
    """

    metadata: dict[str, Any] = {"render.modes": ["human", "rgb_array"]}  # noqa: RUF012 (instances replace it)

    def __init__(self, num_envs: int, observation_space: Space, action_space: Space) -> None:
        self.num_envs = num_envs
        self.observation_space: Any = convert_space(observation_space)
        self.action_space: Any = convert_space(action_space)

    @abstractmethod
    def reset(self) -> Observation:
        """Start an episode in every environment, dropping any step under way, and return the observations."""

    @abstractmethod
    def step_async(self, actions: Action) -> None:
        """Begin a step, with one action per environment."""

    @abstractmethod
    def step_wait(self) -> StepResult:
        """Finish the step, and return `(observations, rewards, dones, infos)`."""

    @abstractmethod
    def close(self) -> None:
        """Close the environments."""

    @abstractmethod
    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        """An attribute of each chosen environment (all of them by default)."""

    @abstractmethod
    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        """Set an attribute of each chosen environment."""

    @abstractmethod
    def env_method(
        self, method_name: str, *method_args: object, indices: Indices = None, **method_kwargs: object
    ) -> list:
        """Call a method of each chosen environment, and return the results."""

    @abstractmethod
    def seed(self, seed: int | None = None) -> list[int | None]:
        """Give environment i the seed `seed + i`, and return the seeds. None draws a new `seed`."""

    def step(self, actions: Action) -> StepResult:
        """Take one action in each environment, and return `(observations, rewards, dones, infos)`."""
        self.step_async(actions)
        return self.step_wait()

    def get_images(self) -> Sequence[np.ndarray]:
        """Each environment's picture, as an RGB array."""
        raise NotImplementedError(f"{type(self).__name__} draws no pictures; define its get_images()")

    def render(self, mode: str = "human") -> Any:
        """Tile the environments' pictures, and show the result ("human") or return it ("rgb_array")."""
        if mode not in ("human", "rgb_array"):
            raise NotImplementedError(f"cannot tile pictures in mode {mode!r}; use 'human' or 'rgb_array'")
        try:
            images = self.get_images()
        except NotImplementedError as error:
            warnings.warn(f"nothing was rendered: {error}", stacklevel=2)
            return None
        if mode == "rgb_array":
            return tile_images(images)
        show(tile_images(images))
        return None

    @property
    def unwrapped(self) -> "VecEnv":
        """The VecEnv beneath all wrappers."""
        return self

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        """The name of the class whose attribute `name` an outer wrapper hides, if there is one."""
        return _class_name(self) if already_found and hasattr(self, name) else None

    def action_masks(self) -> list[np.ndarray | None]:
        """For each environment, the actions that are legal in its current observation, or None if all are."""
        return [None] * self.num_envs

    def state_dict(self) -> State:
        """Internal. What a checkpoint keeps of these environments, as a tree of JSON values and arrays."""
        return {}

    def load_state_dict(self, state: State | None) -> bool:
        """Internal. Go on from a checkpoint, which may hold no `state` for us. True if all episodes were restored."""
        return False

    def _get_indices(self, indices: Indices) -> Iterable[int]:
        if indices is None:
            return range(self.num_envs)
        return [int(indices)] if isinstance(indices, int | np.integer) else indices


class VecEnvWrapper(VecEnv):
    """A VecEnv around another, `venv`, to which it passes whatever it does not define itself.

    A subclass defines `reset` and `step_wait`. If it changes observations, it changes `terminal_observation` alike.
    """

    def __init__(self, venv: VecEnv, observation_space: Space | None = None, action_space: Space | None = None) -> None:
        if not hasattr(venv, "step_async") or not hasattr(venv, "step_wait"):
            raise TypeError(
                f"{type(self).__name__} wraps a VecEnv, but got {venv!r}; "
                "pass DummyVecEnv([lambda: env]) or make_vec_env(...)"
            )
        self.venv = venv
        super().__init__(
            venv.num_envs,
            venv.observation_space if observation_space is None else observation_space,
            venv.action_space if action_space is None else action_space,
        )
        if type(self).metadata is VecEnv.metadata:
            self.metadata = venv.metadata

    def step_async(self, actions: Action) -> None:
        self.venv.step_async(actions)

    def seed(self, seed: int | None = None) -> list[int | None]:
        return self.venv.seed(seed)

    def close(self) -> None:
        self.venv.close()

    def render(self, mode: str = "human") -> Any:
        return self.venv.render(mode=mode)

    def get_images(self) -> Sequence[np.ndarray]:
        return self.venv.get_images()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self.venv.get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        self.venv.set_attr(attr_name, value, indices)

    def env_method(
        self, method_name: str, *method_args: object, indices: Indices = None, **method_kwargs: object
    ) -> list:
        return self.venv.env_method(method_name, *method_args, indices=indices, **method_kwargs)

    def action_masks(self) -> list[np.ndarray | None]:
        return self.venv.action_masks()

    def state_dict(self) -> State:
        return self.venv.state_dict()

    def load_state_dict(self, state: State | None) -> bool:
        return self.venv.load_state_dict(state)

    @property
    def unwrapped(self) -> VecEnv:
        return self.venv.unwrapped

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling probe an instance that has no `venv` yet.
        if name.startswith("__") or vars(self).get("venv") is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if hidden := self.getattr_depth_check(name, already_found=False):
            raise AttributeError(
                f"{name!r} is ambiguous: {hidden} has it, and so has a wrapper around that; "
                "go through .venv to the one you mean"
            )
        return self.getattr_recursive(name)

    def getattr_recursive(self, name: str) -> Any:
        """The attribute `name` of the outermost layer that has it."""
        layer: VecEnv = self
        while isinstance(layer, VecEnvWrapper):
            if layer._defines(name):
                return object.__getattribute__(layer, name)
            layer = layer.venv
        return getattr(layer, name)

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        here = self._defines(name)
        return (
            _class_name(self) if here and already_found else self.venv.getattr_depth_check(name, here or already_found)
        )

    def _defines(self, name: str) -> bool:
        return name in vars(self) or hasattr(type(self), name)


def _class_name(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__name__}"


class CloudpickleWrapper:
    """Lets `var`, such as a lambda, through the standard pickle."""

    def __init__(self, var: np.ndarray) -> None:
        self.var = var

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.var)

    def __setstate__(self, state: bytes) -> None:
        self.var = cloudpickle.loads(state)


def has_own_step(env: VecEnv, base: type[VecEnv]) -> bool:
    """Internal. Whether a subclass or a script has replaced one of the methods by which `base` takes a step."""
    methods = ("step", "step_async", "step_wait")
    return any(getattr(getattr(env, name), "__func__", None) is not getattr(base, name) for name in methods)
