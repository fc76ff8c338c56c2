"""The one interface through which the engine steps environments, and a batch of single ones that has it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from ..aliases import Action, Env, Observation, Tree
from ..network.actions import each_action
from ..network.leaves import stack, usable
from .adapter import EnvAdapter, EnvStep
from .gym_compat import layers
from .normalizers import Normalizers
from .transition import Transition, new_transition
from .watched import watched
from .workers import Workers

Masks = list[ArrayLike | None]  # for each environment: its legal actions, or None if all are legal
Stack = Callable[[Sequence[Observation]], Observation]


class Environments(Protocol):
    """`size` environments that step together. One whose episode ends is reset, so they can be stepped for ever."""

    size: int
    whole_space: Space
    observation_space: Space  # without its entries that are no arrays
    action_space: Space

    @property
    def normalizers(self) -> Normalizers | None: ...

    def seed(self, seeds: Sequence[int]) -> None: ...
    def reset(self) -> Observation: ...
    def step(self, actions: Action) -> Transition: ...
    def action_masks(self) -> Masks | None: ...
    def state_dict(self) -> Tree | None: ...

    def load_state_dict(self, state: Tree | None) -> bool:
        """True if the episodes that were under way are under way again."""


class BatchFace:
    """A base of the library's own VecEnvs, by which they tell the engine more than upstream's `step` can."""

    _critic_only: Sequence[str] = ()  # entries of its observations that a new model's policy must not see

    def _own_batch(self) -> Environments | None:
        """The batch that it is only a face of, if the engine may use that in its place."""
        return None

    def _steps_as_its_batch(self) -> bool:
        """Whether `_step_batch` may be called in place of `step`. It may not if a user has overridden that."""
        return False

    def _step_batch(self, actions: Action) -> Transition:
        raise NotImplementedError

    def _may_mask(self) -> bool:
        """False if it is known, without asking each environment, that `action_masks` has nothing to say."""
        return True

    def _own_workers(self) -> Workers | None:
        """If its environments run in processes of their own."""
        return None

    def _idle(self) -> np.ndarray | None:
        """[N]: the environments that took no part in the latest step, if there were any."""
        return None


def combined(steps: Iterable[EnvStep], stack: Stack, no_ends: np.ndarray) -> Transition:
    """One step of each environment as a step of their batch. `no_ends` is a read-only array [N] of False."""
    observations = []
    rewards = []
    infos: list[dict] = []
    finals = {}
    terminated = truncated = no_ends
    for observation, reward, has_terminated, info, final in steps:
        if final is not None:
            index = len(infos)
            terminated = terminated.copy()
            truncated = truncated.copy()
            terminated[index] = has_terminated
            truncated[index] = not has_terminated
            finals[index] = final
        observations.append(observation)
        rewards.append(reward)
        infos.append(info)
    return new_transition((stack(observations), rewards, terminated, truncated, infos, None, finals))


def if_any(masks: Masks) -> Masks | None:
    for mask in masks:
        if mask is not None:
            return masks
    return None


@watched
class SerialEnvs:
    """Single environments that take turns in this process."""

    normalizers = None

    def __init__(self, envs: Sequence[Env]) -> None:
        if not envs:
            raise ValueError("got an empty list of environments; expected at least one")
        if len({id(env) for env in envs}) < len(envs):
            raise ValueError("the same environment object is in the list twice; make a new one for each place")
        self._adapters = [EnvAdapter(env, index) for index, env in enumerate(envs)]
        self.size = len(envs)
        self.whole_space = self._adapters[0].observation_space
        self.observation_space = usable(self.whole_space)
        self.action_space = self._adapters[0].action_space
        for index, adapter in enumerate(self._adapters):
            if (usable(adapter.observation_space), adapter.action_space) != (self.observation_space, self.action_space):
                raise ValueError(
                    f"environment {index} has the spaces {adapter.observation_space} and {adapter.action_space}; "
                    f"expected those of environment 0, {self.observation_space} and {self.action_space}"
                )
        is_no_array = self.observation_space.shape is None
        self._stack: Stack = partial(stack, self.observation_space) if is_no_array else np.array
        self._no_ends = np.broadcast_to(False, self.size)

    def seed(self, seeds: Sequence[int]) -> None:
        for adapter, seed in zip(self._adapters, seeds, strict=True):
            adapter.seed(seed)

    def reset(self) -> Observation:
        return self._stack([adapter.reset() for adapter in self._adapters])

    def step(self, actions: Action) -> Transition:
        if type(actions) is not np.ndarray:
            actions = each_action(self.action_space, actions)
        if self.size == 1:
            step = observation, reward, _, info, final = self._adapters[0].step(actions[0], self._stack)
            if final is not None:
                return combined([step], self._stack, self._no_ends)
            # The commonest step of all, without the loop and the lists of `combined`.
            no_ends = self._no_ends
            return new_transition((self._stack([observation]), [reward], no_ends, no_ends, [info], None, {}))
        steps = []
        for adapter in self._adapters:
            steps.append(adapter.step(actions[adapter.index], self._stack))
        return combined(steps, self._stack, self._no_ends)

    def action_masks(self) -> Masks | None:
        for adapter in self._adapters:
            if adapter.may_mask:
                return if_any([adapter.action_masks() for adapter in self._adapters])
        return None

    def state_dict(self) -> Tree:
        return {"environments": [adapter.state_dict() for adapter in self._adapters]}

    def load_state_dict(self, state: Tree | None) -> bool:
        states = saved_members(state, self.size)
        restored = [adapter.load_state_dict(own) for adapter, own in zip(self._adapters, states, strict=True)]
        return all(restored)


def saved_members(state: Tree | None, size: int) -> list[Tree | None]:
    """Each environment's part of a checkpoint; None for all, if that has another number of them."""
    states = (state or {}).get("environments", [])
    return states if len(states) == size else [None] * size


def workers_of(env: Env) -> tuple[Workers | None, str | None]:
    """Those beneath any wrappers, and why they must step together, if they must."""
    *outer, innermost = list(layers(env)) or [env]
    workers = innermost._own_workers() if isinstance(innermost, BatchFace) else None
    if workers is None:
        return None, None
    if outer:
        return workers, f"the wrapper {type(outer[-1]).__name__} sees all their steps at once"
    return workers, None if innermost._steps_as_its_batch() else f"{type(innermost).__name__} has a step of its own"
