"""Environments that take turns in this process."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..._engine.aliases import Action, Info
from ..._engine.envs.batch import BatchFace, combined
from ..._engine.envs.transition import Transition, new_transition
from ..._engine.network.actions import each_action
from ._member import MemberEnv
from ._members_vec_env import Calls, EnvFactory, MembersVecEnv, checked_factories
from .base_vec_env import NotSteppingError, StepResult, as_step_result, has_own_step

__all__ = ["DummyVecEnv"]


class DummyVecEnv(MembersVecEnv, BatchFace):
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
        self._members = [MemberEnv(env, index) for index, env in enumerate(self.envs)]
        super().__init__(len(self.envs))
        self.actions: Action = None
        self.buf_rews: np.ndarray = np.zeros(self.num_envs, np.float32)
        self.buf_dones: np.ndarray = np.zeros(self.num_envs, bool)
        self.buf_infos: Sequence[Info] = [{} for _ in self.envs]

    def step_async(self, actions: Action) -> None:
        self.actions = self._each_checked(actions)

    def step_wait(self) -> StepResult:
        actions = self.actions
        if actions is None:
            raise NotSteppingError
        result = as_step_result(self._combined(map(MemberEnv.take_step, self._current_members(), actions)))
        _, self.buf_rews, self.buf_dones, self.buf_infos = result
        return result

    def action_masks(self) -> list[np.ndarray | None]:
        return [member.copy_of_masks() if member.may_mask else None for member in self._current_members()]

    def _may_mask(self) -> bool:
        for member in self._current_members():
            if member.may_mask:
                return True
        return type(self) is not DummyVecEnv or "action_masks" in vars(self)

    def _steps_as_its_batch(self) -> bool:
        return not has_own_step(self, DummyVecEnv)

    def _step_batch(self, actions: Action) -> Transition:
        actions = self.actions = each_action(self.action_space, actions)
        step = combined(map(MemberEnv.take_step, self._current_members(), actions), self._stack, self._no_ends)
        observations, rewards, terminated, truncated, self.buf_infos, idle, finals = step
        self.buf_rews = np.array(rewards, np.float32)
        self.buf_dones = terminated | truncated if finals else terminated
        rounded = self.buf_rews.astype(np.float64)
        return new_transition((observations, rounded, terminated, truncated, self.buf_infos, idle, finals))

    def close(self) -> None:
        self._call_each("close")

    def _call(self, method: str, calls: Calls) -> list[object]:
        members = self._current_members()
        return [getattr(members[index], method)(*arguments) for index, arguments in calls]

    def _current_members(self) -> list[MemberEnv]:
        """The members, after any assignment to `envs[i]`."""
        if self.envs != self._driven:
            for index, env in enumerate(self.envs):
                if env is not self._driven[index]:
                    self._members[index] = MemberEnv(env, index)
                    self._driven[index] = env
        return self._members
