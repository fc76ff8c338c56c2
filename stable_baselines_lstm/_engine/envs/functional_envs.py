"""One environment that is written as array functions, in gymnax's interface or in gymnasium's `FuncEnv`."""

import copy
import operator
from functools import reduce
from typing import NamedTuple

from ..aliases import Env, Info, Nest
from .gym_compat import convert_space

_LIMIT = "max_steps_in_episode"
_BASE_MODULE = "gymnax.environments.environment"


class Outcome(NamedTuple):
    observation: Nest
    state: Nest
    reward: Nest
    terminated: Nest
    truncated: Nest  # other than by the time limit
    info: Info


def is_functional(env: Env) -> bool:
    """Also the pair that `gymnax.make` returns, and a list of such environments."""
    if isinstance(env, list | tuple):
        return bool(env) and is_functional(env[0])
    return hasattr(type(env), "step_env") or (hasattr(type(env), "initial") and hasattr(type(env), "transition"))


def rules_of(env: Env, params: Nest) -> "Gymnax | Functional":
    if isinstance(env, tuple) and len(env) == 2 and params is None:
        env, params = env
    if isinstance(env, list | tuple) or not is_functional(env):
        raise TypeError(f"got {env!r}; expected one of gymnax's environments, or a gymnasium FuncEnv")
    params = getattr(env, "default_params", None) if params is None else params
    return Gymnax(env, params) if hasattr(env, "step_env") else Functional(env, params)


def _inherits_limit(params: Nest) -> bool:
    """gymnax's base class says 1, which means nothing to an environment that never reads it."""
    declaring = next((kind for kind in type(params).__mro__ if _LIMIT in vars(kind).get("__annotations__", ())), None)
    return getattr(declaring, "__module__", "") == _BASE_MODULE and getattr(params, _LIMIT) == getattr(
        declaring, _LIMIT
    )


class Gymnax:
    def __init__(self, env: Env, params: Nest) -> None:
        self.env = env
        self.params = params
        self.observation_space = convert_space(env.observation_space(params))
        self.action_space = convert_space(env.action_space(params))
        limit = getattr(params, _LIMIT, None)
        self.limit = None if limit is None or _inherits_limit(params) else int(limit)
        # Before 1.0 a step said only that it was the last.
        self._tells_ends_apart = hasattr(env, "is_truncated")
        self.cuts_short = self._tells_ends_apart and env.is_truncated.__module__ != _BASE_MODULE

    def reset(self, keys: Nest) -> tuple[Nest, Nest]:
        return self.env.reset_env(keys[0], self.params)

    def step(self, keys: Nest, state: Nest, action: Nest) -> Outcome:
        before = state
        observation, state, reward, ended, info = self.env.step_env(keys[0], before, action, self.params)
        if not self._tells_ends_apart and self.limit is not None:
            ended &= self._is_true_end(keys[0], before, action, observation)
        return Outcome(
            observation, state, reward, ended, self.cuts_short and self.env.is_truncated(state, self.params), info
        )

    def _is_true_end(self, key: Nest, before: Nest, action: Nest, observation: Nest) -> Nest:
        """It is if the step would be the last under a later limit too, or if the task shows how much time is left.

        The compiler merges what the two steps have in common, which as a rule is all but one comparison.
        """
        from ..backends.jax_runtime import jax

        assert self.limit is not None
        later = copy.copy(self.params)
        object.__setattr__(later, _LIMIT, min(2 * self.limit, 2**31 - 1))
        try:
            other, _, _, ended, _ = self.env.step_env(key, before, action, later)
            differences = jax.tree.map(lambda one, two: (one != two).any(), observation, other)
        except (TypeError, ValueError):  # the limit is the size of an array, so the task is built around it
            return True
        return reduce(operator.or_, jax.tree.leaves(differences), ended)

    def legal(self, state: Nest) -> Nest:
        return None


class Functional:
    limit = None
    cuts_short = False

    def __init__(self, env: Env, params: Nest) -> None:
        self.env = env
        self.params = params
        self.observation_space = convert_space(env.observation_space)
        self.action_space = convert_space(env.action_space)
        self._more = () if params is None else (params,)

    def reset(self, keys: Nest) -> tuple[Nest, Nest]:
        state = self.env.initial(keys[0], *self._more)
        return self.env.observation(state, keys[1], *self._more), state

    def step(self, keys: Nest, state: Nest, action: Nest) -> Outcome:
        env = self.env
        more = self._more
        after = env.transition(state, action, keys[0], *more)
        observation = env.observation(after, keys[1], *more)
        reward = env.reward(state, action, after, keys[2], *more)
        info = env.transition_info(state, action, after, *more)
        return Outcome(observation, after, reward, env.terminal(after, keys[3], *more), False, info)

    def legal(self, state: Nest) -> Nest:
        return self.env.state_info(state, *self._more).get("action_mask")
