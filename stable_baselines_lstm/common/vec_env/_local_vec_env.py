"""What the VecEnvs that are not made of `AutoResetEnv`s have in common."""

import numpy as np

from ..._engine.aliases import Action
from ..._engine.network.actions import each_action, is_structured
from ..._engine.trees import detached
from .base_vec_env import AlreadySteppingError, Indices, NotSteppingError, VecEnv


class LocalVecEnv(VecEnv):
    """It lives in this process, so it keeps a step's actions, and does all the work in `step_wait`."""

    _actions: Action = None

    def step_async(self, actions: Action) -> None:
        if self._actions is not None:
            raise AlreadySteppingError
        actions = each_action(self.action_space, actions)
        if len(actions) != self.num_envs:
            raise ValueError(f"got {len(actions)} actions; expected one for each of the {self.num_envs} environments")
        self._actions = detached(list(actions)) if is_structured(self.action_space) else np.array(actions)

    def env_method(
        self, method_name: str, *method_args: object, indices: Indices = None, **method_kwargs: object
    ) -> list:
        return [method(*method_args, **method_kwargs) for method in self.get_attr(method_name, indices)]

    def _take_actions(self) -> Action:
        """One for each environment."""
        actions = self._actions
        self._actions = None
        if actions is None:
            raise NotSteppingError
        return actions
