"""N compiled environments. Their step is one function of arrays, which also resets those that end."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from ..addresses import aligned
from ..aliases import Info, Nest, Tree
from ..backends.compiled import Compiler
from ..backends.jax_runtime import device_of, jax
from ..backends.jax_tracing import JaxFunction, explaining_trace_errors
from ..network.action_masks import has_mask
from ..network.actions import distribution_for, is_structured
from ..network.leaves import ACTION_MASK, leaves_of, unflatten
from ..trees import arrays_in, mapped
from .batch import Masks
from .functional_envs import Functional, Gymnax
from .transition import TERMINAL_MASK, Rows, Transition

jnp = jax.numpy
_KEYS = 4  # the most that one environment's step or reset takes
_NO_LIMIT = 2**31 - 1


class State(NamedTuple):
    """Each is [N, ...]. Keys and unsigned numbers are kept as int32."""

    key: Nest
    time: Nest
    own: tuple[Nest, ...]


class Record(NamedTuple):
    """What a step tells. Each is [N, ...]."""

    observations: dict[str, Nest]  # after any reset
    legal: Nest
    finals: dict[str, Nest]  # before it
    rewards: Nest  # [N, 1]
    ended: Nest
    truncated: Nest
    info: Info


class CompiledEnvs:
    """It is an `Environments`. A rollout that nobody watches does without its `step`, and binds `advance` itself."""

    normalizers = None

    def __init__(self, rules: Gymnax | Functional, size: int, limit: int | None = None) -> None:
        self.rules = rules
        self.size = size
        self.limit = min(limit or _NO_LIMIT, rules.limit or _NO_LIMIT)
        self.whole_space = self.observation_space = rules.observation_space
        self.action_space = rules.action_space
        self._leaves = leaves_of(rules.observation_space)
        if is_structured(self.action_space):
            raise TypeError(f"the action space is {self.action_space}; a compiled environment's must be one array")
        self._distribution = distribution_for(self.action_space)
        self._actions = aligned((size, self._distribution.action_size), self._distribution.action_dtype)
        self._reset = jax.jit(jax.vmap(explaining_trace_errors(self._new_episode)))
        self.state: State = _zeros(jax.eval_shape(self._reset, np.zeros((size, 2), np.int32))[0])
        step = jax.vmap(explaining_trace_errors(self.environment))
        self.record: Record = _zeros(jax.eval_shape(step, self.state, self._actions)[1])
        self.advance = JaxFunction(step, self.state, self._actions)
        self.seed(np.random.default_rng().integers(2**31, size=size).tolist())

    def __reduce__(self) -> tuple[object, ...]:
        """Compiled code holds addresses, so a copy needs arrays and calls of its own."""
        return CompiledEnvs, (self.rules, self.size, self.limit), self.state_dict()

    def __setstate__(self, state: Nest) -> None:
        self.load_state_dict(state)

    @property
    def cutoff_spacing(self) -> int:
        """The fewest steps between two episodes of one environment that are cut short."""
        return 1 if self.rules.cuts_short else self.limit

    def seed(self, seeds: Sequence[int]) -> None:
        self.state.key[:] = np.array([divmod(int(seed) % 2**64, 2**32) for seed in seeds], np.uint32).view(np.int32)

    def reset(self) -> Nest:
        with jax.default_device(device_of("cpu")):
            opened = self._reset(self.state.key.copy())
        for own, new in zip(arrays_in((self.state, *self.record[:2])), arrays_in(opened), strict=True):
            own[...] = new
        return self._observed(self.record.observations, slice(None))

    def step(self, actions: np.ndarray) -> Transition:
        self._actions[:] = self._distribution.from_space(actions)
        self._call()
        record = self.record
        truncated = self.record.truncated.copy()
        finals = {i: self._observed(record.finals, slice(i, i + 1)) for i in record.ended.nonzero()[0].tolist()}
        observations = self._observed(record.observations, slice(None))
        rewards = record.rewards[:, 0].astype(np.float64)
        infos = Rows(mapped(np.array, record.info), self.size)
        return Transition(observations, rewards, record.ended ^ truncated, truncated, infos, None, finals)

    def action_masks(self) -> Masks | None:
        return None if self.record.legal is None else list(self.record.legal.copy())

    def state_dict(self) -> Tree:
        return {"arrays": [array.copy() for array in arrays_in((self.state, self.record.legal))]}

    def load_state_dict(self, state: Nest) -> bool:
        own = arrays_in((self.state, self.record.legal))
        saved = (state or {}).get("arrays", [])
        if [(x.shape, x.dtype) for x in own] != [(x.shape, x.dtype) for x in saved]:
            return False
        for array, values in zip(own, saved, strict=True):
            array[...] = values
        return True

    @cached_property
    def _call(self) -> Any:
        into = [x for x in arrays_in((self.state, self.record)) if x.size]
        return Compiler().bind(self.advance, (), self.state, self._actions, into=into).run

    def _observed(self, arrays: dict[str, np.ndarray], rows: slice) -> Nest:
        return unflatten(
            self.observation_space, {x.name: arrays[x.name][rows].astype(x.space.dtype) for x in self._leaves}
        )

    # What follows is traced, and is of one environment.

    def _new_episode(self, key: Nest) -> tuple[State, dict[str, Nest], Nest]:
        key, *keys = _split(key, 1 + _KEYS)
        observation, own = self.rules.reset(keys)
        self._like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.asarray(x).dtype), own)
        return (
            State(_plain(key), jnp.int32(0), self._packed(own)),
            self._fitted(observation),
            self._legal(own, self._fitted(observation)),
        )

    def environment(self, state: State, action: Nest) -> tuple[State, Record]:
        key, *keys = _split(state.key, 1 + 2 * _KEYS)
        likes, nesting = jax.tree.flatten(self._like)
        before = nesting.unflatten(map(_typed, state.own, likes))
        step = self.rules.step(keys[:_KEYS], before, self._sent(action))
        time = state.time + 1
        if jnp.size(step.reward) != 1:
            raise ValueError(f"got a reward of shape {jnp.shape(step.reward)}; expected one number")
        terminated = jnp.reshape(jnp.asarray(step.terminated, bool), ())
        ended = terminated | step.truncated | (time >= self.limit)
        final = self._fitted(step.observation)
        opening, fresh = self.rules.reset(keys[_KEYS:])
        time, own, observations = mapped(
            lambda new, old: jnp.where(ended, new, old),
            (0, self._packed(fresh), self._fitted(opening)),
            (time, self._packed(step.state), final),
        )
        legal = self._legal(nesting.unflatten(map(_typed, own, likes)), observations)
        reward = jnp.reshape(jnp.asarray(step.reward, jnp.float32), 1)
        info = _numbers_in(step.info)
        if legal is not None:
            info[TERMINAL_MASK] = self._legal(step.state, final)
        return State(_plain(key), time, own), Record(
            observations, legal, final, reward, ended, ended & ~terminated, info
        )

    def _legal(self, own: Nest, observations: dict[str, Nest]) -> Nest:
        legal = self.rules.legal(own)
        if legal is None and has_mask(self.observation_space, self.action_space):
            branches = [x.name for x in self._leaves if x.path[0] == ACTION_MASK]
            return jnp.concatenate([jnp.ravel(observations[name]) for name in branches]) != 0
        return legal != 0 if isinstance(legal, jax.Array) and legal.dtype.kind in "iu" else legal

    def _sent(self, action: Nest) -> Nest:
        space: Space = self.action_space
        action = jnp.reshape(action, space.shape)
        if not isinstance(space, spaces.Box):
            return action.astype(jnp.int32) + np.asarray(getattr(space, "start", 0), np.int32)
        inside = jnp.clip(action, space.low, space.high)
        return inside if space.dtype.kind == "f" else jnp.rint(inside).astype(jnp.int32)

    def _fitted(self, observation: Nest) -> dict[str, Nest]:
        for leaf in self._leaves:
            if (found := jnp.shape(leaf.pick(observation))) != leaf.shape and np.prod(found) != np.prod(leaf.shape):
                raise ValueError(f"the environment's {leaf.name} has shape {found}; its space says {leaf.shape}")
        arrays = {x.name: jnp.asarray(x.pick(observation)).astype(x.dtype).reshape(x.shape) for x in self._leaves}
        return dict(sorted(arrays.items()))  # as JAX returns them

    def _packed(self, own: Nest) -> tuple[Nest, ...]:
        """With the shapes and types that a reset gives."""
        pairs = zip(jax.tree.leaves(own), jax.tree.leaves(self._like), strict=True)
        return tuple(
            _plain(x if _is_key(like) else jnp.asarray(x).astype(like.dtype).reshape(like.shape)) for x, like in pairs
        )


def _zeros(shapes: Nest) -> Nest:
    return mapped(lambda x: None if x is None else aligned(x.shape, x.dtype), shapes)


def _is_key(x: Nest) -> bool:
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def _plain(x: Nest) -> Nest:
    x = jax.random.key_data(x) if _is_key(x) else x
    return x.view(jnp.int32) if x.dtype == jnp.uint32 else x


def _typed(x: Nest, like: Nest) -> Nest:
    return jax.random.wrap_key_data(x.view(jnp.uint32)) if _is_key(like) else x.view(like.dtype)


def _split(key: Nest, count: int) -> Nest:
    return jax.random.split(jax.random.wrap_key_data(key.view(jnp.uint32), impl="threefry2x32"), count)


def _numbers_in(info: Any) -> dict[str, object]:
    """Dicts of numbers and arrays. gymnax's "discount" is left out, since it costs each step and tells nothing new."""
    wanted = {key: x for key, x in info.items() if isinstance(x, dict | jax.Array | np.ndarray | int | float)}
    return {
        key: _numbers_in(x) if isinstance(x, dict) else _plain(jnp.asarray(x))
        for key, x in wanted.items()
        if key != "discount"
    }
