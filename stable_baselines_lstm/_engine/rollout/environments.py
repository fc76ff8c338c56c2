"""Whatever a user calls an environment, as one batch that resets itself."""

import inspect
import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv

from ..network.action_masks import has_mask, masks_in
from ..network.leaves import ACTION_MASK, flatten, leaves_of, stack, unflatten, usable
from .env_adapter import EnvAdapter, as_number
from .final_observations import Audit
from .functional_envs import is_functional, rules_of
from .gym_compat import calm_old_checker, convert_space, layers, make_env, split_reset
from .normalizers import Normalizers
from .transition import TERMINAL_MASK, Rows, Transition, mentions, split_info
from .watched import watched

_transition = partial(tuple.__new__, Transition)  # a third of the constructor's time


class Environments(Protocol):
    size: int
    whole_space: gymnasium.Space
    observation_space: gymnasium.Space  # without its entries that are no arrays
    action_space: gymnasium.Space

    @property
    def normalizers(self) -> Normalizers | None: ...

    def seed(self, seeds: Sequence[int]) -> None: ...
    def reset(self) -> Any: ...
    def step(self, actions: np.ndarray) -> Transition: ...
    def action_masks(self) -> list[Any] | None: ...
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any) -> bool: ...


def as_environments(env: Any) -> Environments:
    """From an environment, an id, a list of those or of factories, a VecEnv, or a vector or compiled environment."""
    _refuse_lookalikes(env)
    if is_gym_vector(env):
        return _GymnasiumVector(env)
    if is_vec_env(env):
        # A subclass of CompiledVecEnv may have a `step_wait` of its own.
        return env._compiled_envs if "_of_compiled_envs" in vars(type(env)) else _UpstreamVector(env)
    members = [instantiate(one) for one in (env if isinstance(env, list | tuple) else [env])]
    return _compiled(members) if is_functional(members) else _Singles(members)


def _refuse_lookalikes(env: Any) -> None:
    """SuperSuit's vector environments derive from gymnasium's, but keep an older API."""
    if type(env).__module__.startswith("supersuit.") and hasattr(env, "num_envs"):
        raise TypeError(
            f"got SuperSuit's {type(env).__name__}, which follows neither gymnasium's vector API nor VecEnv's; pass "
            "the parallel game itself to common.games.TeamPlay(game, n_games), with any of SuperSuit's other wrappers"
        )


def _compiled(members: list[Any]) -> Environments:
    from .compiled_envs import CompiledEnvs

    members = [tuple(members)] if len(members) == 2 and not is_functional(members[1]) else members
    if any(one is not members[0] and cloudpickle.dumps(one) != cloudpickle.dumps(members[0]) for one in members):
        raise ValueError("the compiled environments in the list differ; expected N of one kind, with equal parameters")
    return CompiledEnvs(rules_of(members[0], None), len(members))


def is_gym_vector(env: Any) -> bool:
    """gymnasium's, or old gym's, whose spaces describe the whole batch."""
    return any(kind.__name__ == "VectorEnv" for kind in type(env).__mro__) and hasattr(env, "single_action_space")


def is_vec_env(env: Any) -> bool:
    return hasattr(env, "num_envs") and hasattr(env, "step_wait") and not is_gym_vector(env)


def is_vector(env: Any) -> bool:
    return is_vec_env(env) or is_gym_vector(env)


def instantiate(env: Any) -> Any:
    if isinstance(env, str):
        return make_env(env)
    return env() if isinstance(env, type) or (callable(env) and not hasattr(env, "step")) else env


def _if_any(masks: list[Any]) -> list[Any] | None:
    for mask in masks:
        if mask is not None:
            return masks
    return None


@watched
class _Singles:
    normalizers = None

    def __init__(self, envs: Sequence[Any]) -> None:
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
        nested = isinstance(self.observation_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
        self._stack: Any = partial(stack, self.observation_space) if nested else np.array
        self._none = np.broadcast_to(False, self.size)

    def seed(self, seeds: Sequence[int]) -> None:
        for adapter, seed in zip(self._adapters, seeds, strict=True):
            adapter.seed(seed)

    def reset(self) -> Any:
        return self._stack([adapter.reset()[0] for adapter in self._adapters])

    def step(self, actions: np.ndarray) -> Transition:
        observations = []
        rewards = []
        infos = []
        finals = {}
        terminated = truncated = self._none
        for adapter in self._adapters:
            observation, reward, ended, cut_short, info = adapter.step(actions[index := adapter.index])
            if ended or cut_short:
                terminated = terminated.copy()
                truncated = truncated.copy()
                terminated[index] = ended
                truncated[index] = cut_short and not ended
                finals[index] = self._stack([observation])
                observation, info = adapter.reset_after(info)
            observations.append(observation)
            rewards.append(reward if type(reward) is float else as_number(reward))
            infos.append(info)
        return _transition((self._stack(observations), rewards, terminated, truncated, infos, None, finals))

    def action_masks(self) -> list[Any] | None:
        for adapter in self._adapters:
            if adapter.may_mask:
                return _if_any([adapter.action_masks() for adapter in self._adapters])
        return None

    def state_dict(self) -> Any:
        return {"environments": [adapter.state_dict() for adapter in self._adapters]}

    def load_state_dict(self, state: Any) -> bool:
        states = (state or {}).get("environments", [])
        states = states if len(states) == self.size else [None] * self.size
        restored = [adapter.load_state_dict(own) for adapter, own in zip(self._adapters, states, strict=True)]
        return all(restored)


def _terminal_observations(result: Any) -> dict[int, Any]:
    ended = np.flatnonzero(result[2]).tolist()
    return {i: result[3][i]["terminal_observation"] for i in ended if "terminal_observation" in result[3][i]}


def _final_observations(result: Any) -> dict[int, Any]:
    infos = result[-1]
    finals: Any = infos.get("final_obs", infos.get("final_observation", ())) if isinstance(infos, dict) else ()
    return {index: final for index, final in enumerate(finals) if final is not None}


def _trusted(space: Space, final: Any, audit: Audit, is_needed: bool, key: str) -> Any:
    """An episode's last observation as a batch of one; None unless it is what the policy would have seen."""
    try:
        fits = all(np.size(leaf.pick(final)) == math.prod(leaf.shape) for leaf in leaves_of(space))
    except ValueError:
        fits = False
    if final is not None and fits and audit.culprit is None:
        return stack(space, [final])
    if is_needed and not audit.has_warned:
        audit.has_warned = True
        fault = f"{audit.culprit} changes the observations but not info[{key!r}]"
        if audit.culprit is None:
            fault = f"info[{key!r}] " + ("is missing" if final is None else "does not fit the observation space")
        warnings.warn(
            f"{fault}, so a time limit is bootstrapped from the last step's value; for the exact one, put the "
            "episode's last observation there, transformed like the others",
            stacklevel=2,
        )
    return None


@watched
class _UpstreamVector:
    """A VecEnv. One written for upstream lacks the methods for masks and checkpoints."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.size = env.num_envs
        self.whole_space = convert_space(env.observation_space)
        self.observation_space = usable(self.whole_space)
        self.action_space = convert_space(env.action_space)
        self._audit = Audit(env, "step_wait", _terminal_observations)
        self._innermost = getattr([env, *layers(env)][-1], "__dict__", {})  # a team's says who has been away
        self._none = np.broadcast_to(False, self.size)
        self.normalizers = Normalizers.of(env)
        self._has_mask = has_mask(self.whole_space, self.action_space)
        self._observations: Any = None  # the latest

    def seed(self, seeds: Sequence[int]) -> None:
        self._env.seed(seeds[0])

    def reset(self) -> Any:
        self._observations = self._env.reset()
        if self.normalizers is not None:
            self.normalizers.note_observations(self._observations)
        return self._observations

    def step(self, actions: np.ndarray) -> Transition:
        if self.normalizers is not None:
            self.normalizers.open_step()
        observations, rewards, dones, infos = self._audit.step(actions)
        rewards = np.asarray(rewards, np.float64).reshape(self.size)
        dones = np.asarray(dones, bool)
        self._observations = observations
        if self.normalizers is not None:
            self.normalizers.note_observations(observations)
            self.normalizers.note_rewards(rewards)
        ended = dones.nonzero()[0].tolist()
        idle = idle if (idle := self._innermost.get("_idle_players")) is not None and idle.any() else None
        if not ended:
            return Transition(observations, rewards, self._none, self._none, infos, idle, {})
        truncated = np.zeros(self.size, bool)
        finals = {}
        for index in ended:
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
            final = infos[index].get("terminal_observation")
            finals[index] = _trusted(
                self.observation_space, final, self._audit, truncated[index], "terminal_observation"
            )
        return Transition(observations, rewards, dones ^ truncated, truncated, infos, idle, finals)

    def action_masks(self) -> list[Any] | None:
        masks = _if_any(list(self._env.action_masks())) if hasattr(self._env, "action_masks") else None
        if masks is None and self._has_mask and self._observations is not None:  # a wrapper has added the key
            return list(masks_in(self._observations, self.size, self.action_space))
        return masks

    def state_dict(self) -> Any:
        return self._env.state_dict() if hasattr(self._env, "state_dict") else None

    def load_state_dict(self, state: Any) -> bool:
        self._observations = None
        restored = hasattr(self._env, "load_state_dict") and self._env.load_state_dict(state)
        return restored and not (self._has_mask and self.action_masks() is None)


@watched
class _GymnasiumVector:
    """Or one of old gym's, which resets within the step."""

    normalizers = None

    def __init__(self, env: Any) -> None:
        self._env = env
        self._is_old = not isinstance(env, VectorEnv)
        self.size = env.num_envs
        self.whole_space = convert_space(env.single_observation_space)
        self.observation_space = usable(self.whole_space)
        self.action_space = convert_space(env.single_action_space)
        self._leaves = leaves_of(self.observation_space)
        mode = AutoresetMode.SAME_STEP if self._is_old else env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", mode))
        if self._mode is AutoresetMode.DISABLED:
            raise ValueError("the vector environment has autoreset disabled; expected NEXT_STEP or SAME_STEP")
        self._audit = Audit(env, "step", _final_observations)
        self._final_key = "final_observation" if self._is_old else "final_obs"
        self._has_members = hasattr(env.unwrapped, "call") and not self._is_old
        self._has_mask_method = self._has_members and all(self._base.call("has_wrapper_attr", "action_masks"))
        for member in getattr(self._base, "envs", ()) if self._is_old else ():
            calm_old_checker(member)
        self._seed: int | None = None
        self._ended = np.zeros(self.size, bool)
        self._latest: Sequence[dict[str, Any]] = []
        self._has_mask = has_mask(self.whole_space, self.action_space)
        self._observations: Any = None  # the latest

    @property
    def _base(self) -> Any:
        return self._env.unwrapped

    def seed(self, seeds: Sequence[int]) -> None:
        if self._is_old and "seed" not in inspect.signature(self._base.reset).parameters:
            self._env.seed(seeds[0])
        else:
            self._seed = seeds[0]

    def reset(self) -> Any:
        result = self._env.reset() if self._seed is None else self._env.reset(seed=self._seed)
        observations, info = split_reset(result, self.observation_space)
        self._seed = None
        self._ended = np.zeros(self.size, bool)
        self._latest = split_info(info, self.size)
        self._observations = observations
        return observations

    def step(self, actions: np.ndarray) -> Transition:
        result = self._audit.step(actions) if self._mode is AutoresetMode.SAME_STEP else self._env.step(actions)
        observations, rewards, ended, *cut_short, info = result
        infos: Any = split_info(info, self.size) if isinstance(info, list | tuple) else Rows(info, self.size)
        self._latest = infos
        self._observations = observations
        truncated = cut_short[0] > ended if cut_short else ended & [x.get("TimeLimit.truncated", False) for x in infos]
        ended = ended | truncated
        idle = None
        if self._mode is AutoresetMode.SAME_STEP:
            finals = {}
            infos = list(infos) if ended.any() else infos
            key = self._final_key
            for i in ended.nonzero()[0].tolist():
                finals[i] = _trusted(self.observation_space, infos[i].get(key), self._audit, truncated[i], key)
                # Vector wrappers put their keys beside the step's own, among those of the reset.
                beside = {name: one for name, one in infos[i].items() if name not in (key, "final_info")}
                own = infos[i].get("final_info", {})
                final = infos[i].get(key)
                infos[i] = beside | own
                if truncated[i] and ACTION_MASK in own:
                    infos[i][TERMINAL_MASK] = own[ACTION_MASK]
                elif truncated[i] and self._has_mask and final is not None:
                    infos[i][TERMINAL_MASK] = masks_in(final, 1, self.action_space)[0]
        else:
            finals = {index: self._row(observations, index) for index in ended.nonzero()[0].tolist()}
            idle = self._ended if np.count_nonzero(self._ended) else None
            self._ended = ended
            if finals and truncated.any() and (masks := self._masks()) is not None:
                infos = [x | {TERMINAL_MASK: masks[i]} if truncated[i] else x for i, x in enumerate(infos)]
        return _transition(
            (observations, np.asarray(rewards, float), ended ^ truncated, truncated, infos, idle, finals)
        )

    def _row(self, observations: Any, index: int) -> Any:
        arrays = flatten(self._leaves, observations)
        return unflatten(self.observation_space, {name: array[[index]] for name, array in arrays.items()})

    def _masks(self) -> Sequence[Any] | None:
        if self._has_mask_method:
            return self._base.call("action_masks")
        if mentions(self._latest, ACTION_MASK):
            return [info.get(ACTION_MASK) for info in self._latest]
        return list(masks_in(self._observations, self.size, self.action_space)) if self._has_mask else None

    def action_masks(self) -> list[Any] | None:
        if (masks := self._masks()) is None:
            return None
        # A finished game may have no legal move, and the dummy step's action is ignored anyway.
        return _if_any([None if ended else mask for mask, ended in zip(masks, self._ended, strict=False)])

    def state_dict(self) -> Any:
        if self._is_old:
            return None
        generators = self._base.get_attr("np_random") if self._has_members else [self._base.np_random]
        return {"random": [generator.bit_generator.state for generator in generators]}

    def load_state_dict(self, state: Any) -> bool:
        """Only the random streams go on: the members' episodes cannot be replayed one by one."""
        if self._has_members and all(self._base.call("has_wrapper_attr", "continue_log")):
            self._base.call("continue_log")
        if isinstance(state, dict) and "random" in state and not self._is_old:
            generators = [np.random.default_rng() for _ in state["random"]]
            for generator, saved in zip(generators, state["random"], strict=True):
                generator.bit_generator.state = saved
            if self._has_members:
                self._base.set_attr("np_random", generators)
            else:
                self._base.np_random = generators[0]
            self._seed = None
        return False
