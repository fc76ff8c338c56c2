"""The last few observations as one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from ..._engine.aliases import Observation
from ..._engine.envs.normalizers import RawObservations, Stacker, is_unchanged, raw_source
from ..._engine.network.leaves import array_leaves
from ..._engine.trees import detached, mapped, named_leaves, rebuilt, rows_of
from ._nest import fits, map_space
from .base_vec_env import State, StepResult, VecEnv, VecEnvWrapper

__all__ = ["VecFrameStack"]


class VecFrameStack(VecEnvWrapper, Stacker):
    """Joins the last `n_stack` observations along their last axis, oldest first, with zeros before an episode's start.

    In a Dict or Tuple observation each Box is stacked, and the other parts stay as they are.
    """

    def __init__(self, venv: VecEnv, n_stack: int) -> None:
        super().__init__(venv)
        if not isinstance(n_stack, int | np.integer) or n_stack < 1:
            raise ValueError(f"n_stack is {n_stack!r}; expected a whole number of frames, 1 or more")
        self.n_stack = n_stack
        self._frame_space = self.observation_space
        if not any(_stackable(leaf) for _, leaf in named_leaves(self._frame_space, "")):
            raise ValueError(
                f"only Box observations can be stacked, and {self._frame_space} holds none; "
                "gymnasium.wrappers.FlattenObservation makes one"
            )
        self.observation_space = map_space(lambda leaf: _stacked_space(leaf, n_stack), self._frame_space)
        self.stackedobs = self._blank()
        self._leaves = array_leaves(self._frame_space)
        self._raw: RawObservations | None = None  # the same stacks, of the frames beneath a VecNormalize

    def reset(self) -> Observation:
        observations = self.venv.reset()
        self.stackedobs = self._pushed(self._blank(), observations)
        self._stack_raw(observations, None)
        return detached(self.stackedobs)

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = self.venv.step_wait()
        ended = np.flatnonzero(dones).tolist()
        for index in ended:
            info = infos[index]
            if "terminal_observation" in info and fits(self._frame_space, info["terminal_observation"]):
                info["terminal_observation"] = self._pushed(
                    rows_of(self.stackedobs, index), info["terminal_observation"]
                )
        self.stackedobs = self._pushed(_cleared(self.stackedobs, ended), observations)
        self._stack_raw(observations, ended)
        return detached(self.stackedobs), rewards, dones, infos

    @property
    def normalized_frames(self) -> int:
        """Internal."""
        source = raw_source(self.venv)
        return 0 if source is None else source.normalized_frames * int(self.n_stack)

    @property
    def joined_frames(self) -> int:
        """Internal."""
        return int(self.n_stack)

    def raw_observations(self) -> RawObservations | None:
        """Internal."""
        return self._raw

    def state_dict(self) -> State:
        state = {"frame_stack": _by_name(self.stackedobs), "venv": self.venv.state_dict()}
        return state if self._raw is None else state | {"raw_frames": _by_name(self._raw.observations)}

    def load_state_dict(self, state: State | None) -> bool:
        state = state or {}
        restored = self.venv.load_state_dict(state.get("venv"))
        if (stacks := self._restored(state.get("frame_stack", {}))) is None:
            self.stackedobs = self._blank()
            return False
        self.stackedobs = stacks
        raw = self._restored(state.get("raw_frames", {}))
        self._raw = None if raw is None else RawObservations(raw, {}, stacks)
        return restored

    def _restored(self, saved: dict[str, np.ndarray]) -> Any:
        """None if they do not fit."""
        blanks = named_leaves(self._blank(), "frames")
        if any(
            name not in saved or saved[name].shape != blank.shape for name, blank in blanks if blank.dtype != object
        ):
            return None
        return rebuilt(self._blank(), [np.array(saved.get(name, blank)) for name, blank in blanks])

    def _stack_raw(self, observations: Observation, ended: list[int] | None) -> None:
        """`ended` is None after a reset."""
        source = raw_source(self.venv)
        frames = source.raw_observations() if source is not None and source.normalized_frames == 1 else None
        earlier = self._blank() if ended is None else self._raw and self._raw.observations
        if frames is None or earlier is None or not is_unchanged(frames, observations, self._leaves):
            self._raw = None
            return
        finals = {index: self._pushed(rows_of(earlier, index), x, _push_raw) for index, x in frames.finals.items()}
        stacks = self._pushed(_cleared(earlier, ended or []), frames.observations, _push_raw)
        self._raw = RawObservations(stacks, finals, self.stackedobs)

    def _blank(self) -> Observation:
        return mapped(
            lambda leaf: np.zeros((self.num_envs, *(leaf.shape or ())), leaf.dtype or object), self.observation_space
        )

    def _pushed(
        self, stacked: Observation, newest: Observation, push: Callable[..., np.ndarray] | None = None
    ) -> Observation:
        return mapped(push or _push, self._frame_space, stacked, newest)


def _cleared(stacks: Observation, rows: list[int]) -> Observation:
    for _, frames in named_leaves(stacks, "") if rows else ():
        frames[rows] = 0
    return stacks


def _by_name(stacks: Observation) -> dict[str, np.ndarray]:
    return {name: leaf.copy() for name, leaf in named_leaves(stacks, "frames") if leaf.dtype != object}


def _stackable(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.shape != ()


def _push(space: Any, stacked: np.ndarray, newest: np.ndarray) -> np.ndarray:
    if not _stackable(space):
        return detached(newest)
    return np.concatenate([stacked[..., space.shape[-1] :], newest], axis=-1, dtype=space.dtype, casting="unsafe")


def _push_raw(space: Any, stacked: np.ndarray, newest: np.ndarray) -> np.ndarray:
    """In the frames' own type, which the normalised space may not be able to hold."""
    if not _stackable(space):
        return detached(newest)
    return np.concatenate([stacked[..., space.shape[-1] :], newest], axis=-1, dtype=newest.dtype, casting="unsafe")


def _stacked_space(space: Any, count: int) -> spaces.Space:
    if _stackable(space):
        return spaces.Box(np.tile(space.low, count), np.tile(space.high, count), dtype=space.dtype)
    return space
