"""Environments that take turns in this process."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ._auto_reset import AutoResetEnv
from ._auto_reset_vec_env import AutoResetVecEnv, Calls, EnvFactory, checked_factories
from .base_vec_env import NotSteppingError, StepResult

__all__ = ["DummyVecEnv"]


class DummyVecEnv(AutoResetVecEnv):
    """Steps the environments that `env_fns` make one after another. The fastest choice when a step is cheap.

    `envs` lists the environments. `buf_rews`, `buf_dones` and `buf_infos` hold the latest step's results.
    """

    def __init__(self, env_fns: Iterable[EnvFactory]) -> None:
        self.envs = [make() for make in checked_factories(env_fns)]
        if len(set(map(id, self.envs))) < len(self.envs):
            raise ValueError(
                "several of env_fns returned the same object, whose episodes would be mixed up; "
                "make a new environment inside each function"
            )
        self._driven = list(self.envs)
        self._auto_reset_envs = [AutoResetEnv(env, index) for index, env in enumerate(self.envs)]
        super().__init__(len(self.envs))
        self.actions: Any = None
        self.buf_rews: np.ndarray = np.zeros(self.num_envs, np.float32)
        self.buf_dones: np.ndarray = np.zeros(self.num_envs, bool)
        self.buf_infos: list[dict[str, Any]] = [{} for _ in self.envs]

    def step_async(self, actions: Any) -> None:
        self._check_actions(actions)
        self.actions = actions

    def step_wait(self) -> StepResult:
        actions = self.actions
        if actions is None:
            raise NotSteppingError
        result = self._batch(list(map(AutoResetEnv.step, self._current_envs(), actions)))
        _, self.buf_rews, self.buf_dones, self.buf_infos = result
        return result

    def action_masks(self) -> list[np.ndarray | None]:
        return [
            auto_reset_env.action_masks() if auto_reset_env.adapter.may_mask else None
            for auto_reset_env in self._current_envs()
        ]

    def close(self) -> None:
        self._call_each("close")

    def _call(self, method: str, calls: Calls) -> list[Any]:
        members = self._current_envs()
        return [getattr(members[index], method)(*arguments) for index, arguments in calls]

    def _current_envs(self) -> list[AutoResetEnv]:
        """The members, after any assignment to `envs[i]`."""
        if self.envs != self._driven:
            for index, env in enumerate(self.envs):
                if env is not self._driven[index]:
                    self._auto_reset_envs[index] = AutoResetEnv(env, index)
                    self._driven[index] = env
        return self._auto_reset_envs
