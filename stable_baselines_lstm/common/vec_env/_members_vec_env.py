"""What DummyVecEnv and SubprocVecEnv have in common: everything but where their members live."""

import operator
import secrets
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._engine.aliases import Action, Env, Observation
from ..._engine.envs.adapter import EnvStep
from ..._engine.envs.batch import combined, saved_members
from ..._engine.envs.transition import Transition
from ..._engine.network.actions import each_action
from ._nest import stack
from .base_vec_env import Indices, State, VecEnv

EnvFactory = Callable[[], Env]
Calls = Sequence[tuple[int, tuple[Any, ...]]]


def checked_factories(env_fns: Iterable[EnvFactory]) -> list[EnvFactory]:
    factories = list(env_fns) if isinstance(env_fns, Iterable) else None
    if not factories or not all(map(callable, factories)):
        raise TypeError(
            f"expected a list of functions that each make an environment, such as [lambda: env], but got {env_fns!r}"
        )
    return factories


class MembersVecEnv(VecEnv):
    """A VecEnv of `MemberEnv`s, which a subclass reaches through `_call`."""

    def __init__(self, num_envs: int) -> None:
        [(observation_space, action_space, metadata)] = self._call("describe", [(0, ())])
        super().__init__(num_envs, observation_space, action_space)
        self.metadata = metadata
        self._no_ends = np.broadcast_to(False, num_envs)

    @abstractmethod
    def _call(self, method: str, calls: Calls) -> list[Any]:
        """The results of a method of `MemberEnv`, for each `(index, arguments)`."""

    def _call_each(self, method: str, *arguments: object, indices: Indices = None) -> list[Any]:
        chosen = list(self._get_indices(indices))
        if not all(-self.num_envs <= index < self.num_envs for index in chosen):
            raise IndexError(f"got the indices {chosen}, but the environments are numbered 0 to {self.num_envs - 1}")
        return self._call(method, [(index, arguments) for index in chosen])

    def reset(self) -> Observation:
        return self._stack(self._call_each("reset"))

    def seed(self, seed: int | None = None) -> list[int | None]:
        first = secrets.randbits(31) if seed is None else operator.index(seed)
        self._call("seed", [(index, (first + index,)) for index in range(self.num_envs)])
        return list(range(first, first + self.num_envs))

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self._call_each("get_attr", attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        self._call_each("set_attr", attr_name, value, indices=indices)

    def env_method(
        self, method_name: str, *method_args: object, indices: Indices = None, **method_kwargs: object
    ) -> list:
        return self._call_each("env_method", method_name, method_args, method_kwargs, indices=indices)

    def map_method(self, method_name: str, calls: dict[int, list[tuple[Any, ...]]]) -> list[list[Any]]:
        """Internal. Many calls of a method, by environment, with one message to each worker."""
        return self._call("map_method", [(index, (method_name, own)) for index, own in calls.items()])

    def get_images(self) -> Sequence[np.ndarray]:
        images = self._call_each("render", "rgb_array")
        for index, image in enumerate(images):
            if not isinstance(image, np.ndarray):
                raise NotImplementedError(
                    f"environment {index} rendered {type(image).__name__} instead of an RGB array; "
                    "make it with render_mode='rgb_array'"
                )
        return images

    def render(self, mode: str = "human") -> Any:
        """A single environment renders itself, in any of its modes. The pictures of several are tiled."""
        return self._call_each("render", mode)[0] if self.num_envs == 1 else super().render(mode)

    def action_masks(self) -> list[np.ndarray | None]:
        return self._call_each("copy_of_masks")

    def state_dict(self) -> State:
        return {"environments": self._call_each("state_dict")}

    def load_state_dict(self, state: State | None) -> bool:
        saved = saved_members(state, self.num_envs)
        return all(self._call("load_state_dict", [(index, (part,)) for index, part in enumerate(saved)]))

    def _each_checked(self, actions: Action) -> Sequence[Action]:
        try:
            actions = each_action(self.action_space, actions)
            count = len(actions)
        except (LookupError, TypeError):
            count = 0
        if count != self.num_envs:
            problem = f"expected one action for each of {self.num_envs} environment(s), as in [action], not {actions!r}"
            if count < self.num_envs:
                raise ValueError(problem)
            # Scripts pad a recurrent policy's input to its training width, and pass all its actions on.
            warnings.warn(f"got {count} actions for {self.num_envs} environment(s); the rest are unused", stacklevel=4)
        return actions

    def _stack(self, observations: Sequence[Observation]) -> Observation:
        return stack(self.observation_space, observations)

    def _combined(self, steps: Iterable[EnvStep]) -> Transition:
        return combined(steps, self._stack, self._no_ends)
