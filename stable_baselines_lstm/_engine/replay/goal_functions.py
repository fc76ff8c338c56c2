"""A goal environment's `compute_reward` and `compute_terminated`, called where the environment lives."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..aliases import Env
from ..envs.gym_compat import is_gym_vector, is_vec_env, layers

Arguments = tuple[Any, Any, dict[str, Any]]  # the achieved goal, the desired one, and the step's info


class GoalFunction:
    """It is called for one step at a time, since older environments take no batch."""

    def __init__(self, owner: Env, name: str, is_vector: bool) -> None:
        self._owner = owner
        self._name = name
        self._is_vector = is_vector

    @classmethod
    def of(cls, env: Env, name: str) -> "GoalFunction | None":
        """That of the outermost layer which has one."""
        *wrappers, innermost = layers(env)
        for layer in [*wrappers, innermost]:
            if hasattr(type(layer), name) or name in getattr(layer, "__dict__", ()):
                return cls(layer, name, is_vector=False) if callable(getattr(layer, name)) else None
        is_vector = is_gym_vector(innermost) or is_vec_env(innermost)
        is_there = _members_have(innermost, name) if is_vector else hasattr(innermost, name)
        return cls(innermost, name, is_vector) if is_there else None

    def __call__(self, environments: Sequence[int], calls: Sequence[Arguments]) -> list[Any]:
        """Each call goes to the environment that took the step."""
        if not self._is_vector:
            method = getattr(self._owner, self._name)
            return [method(*arguments) for arguments in calls]
        members = [index % self._owner.num_envs for index in environments]
        by_member: dict[int, list[Arguments]] = defaultdict(list)
        for index, arguments in zip(members, calls, strict=True):
            by_member[index].append(arguments)
        answers = dict(zip(by_member, map(iter, self._ask(by_member)), strict=True))
        return [next(answers[index]) for index in members]

    def _ask(self, calls: dict[int, list[Arguments]]) -> list[list[Any]]:
        if hasattr(self._owner, "map_method"):
            return self._owner.map_method(self._name, calls)
        return [[self._ask_once(index, arguments) for arguments in own] for index, own in calls.items()]

    def _ask_once(self, index: int, arguments: Arguments) -> Any:
        if not is_gym_vector(self._owner):
            return self._owner.env_method(self._name, *arguments, indices=[index])[0]
        if hasattr(self._owner, "envs"):
            return self._owner.envs[index].get_wrapper_attr(self._name)(*arguments)
        return self._owner.call(self._name, *arguments)[index]


def _members_have(env: Env, name: str) -> bool:
    if is_gym_vector(env):
        return hasattr(env, "call") and all(env.call("has_wrapper_attr", name))
    try:
        env.map_method(name, {0: []}) if hasattr(env, "map_method") else env.get_attr(name, [0])
    except AttributeError:
        return False
    return True
