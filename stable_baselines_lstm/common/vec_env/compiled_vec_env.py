"""Environments that are written as array functions."""

from typing import Any

import numpy as np

from ..._engine import checks
from ..._engine.aliases import Env, Observation
from ..._engine.envs.batch import BatchFace, Environments
from ..._engine.envs.functional_envs import rules_of
from ._local_vec_env import LocalVecEnv
from .base_vec_env import Indices, State, StepResult, as_step_result, note_episode_end

__all__ = ["CompiledVecEnv"]


class CompiledVecEnv(LocalVecEnv, BatchFace):
    """`n_envs` of one of gymnax's environments, or of a gymnasium `FuncEnv` that is written in JAX.

    A model runs their whole rollout as compiled code, unless a callback or a wrapper needs to see each step.

    Args:
        env: The environment, or the pair that `gymnax.make` returns.
        params: Its parameters, in place of its defaults. They are compiled in.
        max_episode_steps: A time limit, beside any of the environment's own.
    """

    def __init__(
        self, env: Env, n_envs: int = 1, *, params: object = None, max_episode_steps: int | None = None
    ) -> None:
        from ..._engine.envs.compiled_envs import CompiledEnvs

        limit = None if max_episode_steps is None else checks.count("max_episode_steps", max_episode_steps)
        self._adopt(CompiledEnvs(rules_of(env, params), checks.count("n_envs", n_envs), limit))

    @classmethod
    def _of_compiled_envs(cls, compiled_envs: Environments) -> "CompiledVecEnv":
        (env := cls.__new__(cls))._adopt(compiled_envs)
        return env

    def _adopt(self, compiled_envs: Any) -> None:
        super().__init__(compiled_envs.size, compiled_envs.observation_space, compiled_envs.action_space)
        self._compiled_envs = compiled_envs

    def _own_batch(self) -> Environments | None:
        """A subclass may have a `step_wait` or a `reset` of its own."""
        return self._compiled_envs if type(self) is CompiledVecEnv else None

    def reset(self) -> Observation:
        self._actions = None
        return self._compiled_envs.reset()

    def step_wait(self) -> StepResult:
        step = self._compiled_envs.step(self._take_actions())
        for index, final in step.finals.items():
            note_episode_end(step.infos[index], final, bool(step.truncated[index]))
        return as_step_result(step)

    def close(self) -> None:
        """They hold nothing that needs closing."""

    def seed(self, seed: int | None = None) -> list[int | None]:
        first = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        self._compiled_envs.seed(seeds := range(first, first + self.num_envs))
        return list(seeds)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return [getattr(self._compiled_envs.rules.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        raise NotImplementedError(f"{attr_name} is compiled in; make a new CompiledVecEnv, and pass it to set_env")

    def action_masks(self) -> list[np.ndarray | None]:
        return self._compiled_envs.action_masks() or super().action_masks()

    def state_dict(self) -> State:
        return self._compiled_envs.state_dict()

    def load_state_dict(self, state: State | None) -> bool:
        return self._compiled_envs.load_state_dict(state)
