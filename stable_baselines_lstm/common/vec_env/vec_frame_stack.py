"""The last few observations as one."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from ..._engine.trees import mapped, named_leaves, rows_of
from ._nest import detached, fits, map_space
from .base_vec_env import State, StepResult, VecEnv, VecEnvWrapper

__all__ = ["VecFrameStack"]


class VecFrameStack(VecEnvWrapper):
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

    def reset(self) -> Any:
        self.stackedobs = self._pushed(self._blank(), self.venv.reset())
        return detached(self.stackedobs)

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones).tolist():
            info = infos[index]
            if "terminal_observation" not in info:
                warnings.warn(f"{type(self.unwrapped).__name__} gave no terminal_observation to stack", stacklevel=3)
            elif fits(self._frame_space, info["terminal_observation"]):
                info["terminal_observation"] = self._pushed(
                    rows_of(self.stackedobs, index), info["terminal_observation"]
                )
            for _, frames in named_leaves(self.stackedobs, ""):
                frames[index] = 0
        self.stackedobs = self._pushed(self.stackedobs, observations)
        return detached(self.stackedobs), rewards, dones, infos

    def state_dict(self) -> State:
        frames = {name: leaf.copy() for name, leaf in named_leaves(self.stackedobs, "frames") if leaf.dtype != object}
        return {"frame_stack": frames, "venv": self.venv.state_dict()}

    def load_state_dict(self, state: State | None) -> bool:
        state = state or {}
        restored = self.venv.load_state_dict(state.get("venv"))
        self.stackedobs = self._blank()
        for name, frames in named_leaves(self.stackedobs, "frames"):
            saved = state.get("frame_stack", {}).get(name)
            if saved is None or saved.shape != frames.shape:
                return False
            frames[...] = saved
        return restored

    def _blank(self) -> Any:
        return mapped(lambda leaf: np.zeros((self.num_envs, *(leaf.shape or ())), leaf.dtype), self.observation_space)

    def _pushed(self, stacked: Any, newest: Any) -> Any:
        return mapped(_push, self._frame_space, stacked, newest)


def _stackable(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.shape != ()


def _push(space: Any, stacked: np.ndarray, newest: np.ndarray) -> np.ndarray:
    if not _stackable(space):
        return detached(newest)
    return np.concatenate([stacked[..., space.shape[-1] :], newest], axis=-1, dtype=space.dtype, casting="unsafe")


def _stacked_space(space: Any, count: int) -> spaces.Space:
    if _stackable(space):
        return spaces.Box(np.tile(space.low, count), np.tile(space.high, count), dtype=space.dtype)
    return space
