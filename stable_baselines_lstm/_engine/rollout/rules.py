"""One environment that is written as array functions, in gymnax's interface or in gymnasium's `FuncEnv`."""

from typing import Any, NamedTuple

from .gym_compat import convert_space


class Outcome(NamedTuple):
    observation: Any
    state: Any
    reward: Any
    terminated: Any
    truncated: Any  # other than by the time limit
    info: dict[str, Any]


def is_functional(env: Any) -> bool:
    """Also the pair that `gymnax.make` returns, and a list of such environments."""
    if isinstance(env, list | tuple):
        return bool(env) and is_functional(env[0])
    return hasattr(type(env), "step_env") or (hasattr(type(env), "initial") and hasattr(type(env), "transition"))


def rules_of(env: Any, params: Any) -> "Gymnax | Functional":
    if isinstance(env, tuple) and len(env) == 2 and params is None:
        env, params = env
    if isinstance(env, list | tuple) or not is_functional(env):
        raise TypeError(f"got {env!r}; expected one of gymnax's environments, or a gymnasium FuncEnv")
    params = getattr(env, "default_params", None) if params is None else params
    return Gymnax(env, params) if hasattr(env, "step_env") else Functional(env, params)


class Gymnax:
    def __init__(self, env: Any, params: Any) -> None:
        self.env, self.params = env, params
        self.observation_space = convert_space(env.observation_space(params))
        self.action_space = convert_space(env.action_space(params))
        limit = getattr(params, "max_steps_in_episode", None)
        self.limit = None if limit is None else int(limit)
        # Before 1.0 a step said only that it was the last.
        self._tells_ends_apart = hasattr(env, "is_truncated")
        self.cuts_short = self._tells_ends_apart and env.is_truncated.__module__ != "gymnax.environments.environment"

    def reset(self, keys: Any) -> tuple[Any, Any]:
        return self.env.reset_env(keys[0], self.params)

    def step(self, keys: Any, state: Any, action: Any) -> Outcome:
        observation, state, reward, ended, info = self.env.step_env(keys[0], state, action, self.params)
        if not self._tells_ends_apart and self.limit is not None and hasattr(state, "time"):
            ended &= state.time < self.limit
        return Outcome(
            observation, state, reward, ended, self.cuts_short and self.env.is_truncated(state, self.params), info
        )

    def legal(self, state: Any) -> Any:
        return None


class Functional:
    limit, cuts_short = None, False

    def __init__(self, env: Any, params: Any) -> None:
        self.env, self.params = env, params
        self.observation_space, self.action_space = (
            convert_space(env.observation_space),
            convert_space(env.action_space),
        )
        self._more = () if params is None else (params,)

    def reset(self, keys: Any) -> tuple[Any, Any]:
        state = self.env.initial(keys[0], *self._more)
        return self.env.observation(state, keys[1], *self._more), state

    def step(self, keys: Any, state: Any, action: Any) -> Outcome:
        env, more = self.env, self._more
        after = env.transition(state, action, keys[0], *more)
        observation, reward = env.observation(after, keys[1], *more), env.reward(state, action, after, keys[2], *more)
        info = env.transition_info(state, action, after, *more)
        return Outcome(observation, after, reward, env.terminal(after, keys[3], *more), False, info)

    def legal(self, state: Any) -> Any:
        return self.env.state_info(state, *self._more).get("action_mask")
