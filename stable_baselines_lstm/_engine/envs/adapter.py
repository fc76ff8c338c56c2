"""One environment of any API, behind one interface, with an episode that survives a restart."""

import copy
import inspect
import pickle
import random
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from ..aliases import Action, Env, Info, Observation, Tree
from ..network.action_masks import allows, has_mask, masks_in
from ..network.actions import is_structured, packed, unpacked
from ..network.leaves import ACTION_MASK, Leaf, is_usable
from ..trees import detached, with_paths
from .gym_compat import calm_old_checker, convert_space, layers, split_reset, split_step
from .transition import EPISODE_GOES_ON, TERMINAL_MASK
from .watched import watched

# (observation, reward, terminated, info, final). Where an episode has ended, `observation` opens the next one, and
# `final` is its last observation as a batch of one. Elsewhere `final` is None. A plain tuple is the fastest to make.
EnvStep = tuple[Observation, float, bool, Info, Observation]

# Keeps memory flat in an episode that never ends. A longer episode is restarted on resume, not replayed.
_LONGEST_REPLAY = 50_000


@watched
class EnvAdapter:
    """Steps one environment of any API, and resets it when its episode ends.

    Environments cannot be saved in general. So a checkpoint holds the random state from which the current episode
    began, the actions taken since, and a checksum of each answer. Resuming plays the actions again, but only for as
    long as the environment answers as it did: on a real plant, old actions must never be sent blind.
    """

    def __init__(self, env: Env, index: int = 0) -> None:
        if hasattr(env, "possible_agents"):
            raise TypeError(
                f"got the PettingZoo game {env}; wrap it in common.games.SelfPlay(game) to play one seat against past "
                "versions, or in TeamPlay(game) to fill all seats of a cooperative one"
            )
        missing = [name for name in ("observation_space", "action_space", "reset", "step") if not hasattr(env, name)]
        if missing:
            raise TypeError(f"got {env!r}, which has no {', '.join(missing)}; expected an environment or its id")
        self.env = env
        self.index = index
        self.observation_space = convert_space(env.observation_space)
        self.action_space = convert_space(env.action_space)
        self._is_structured = is_structured(self.action_space)
        self._layers = list(layers(env))
        self._base = self._layers[-1]
        calm_old_checker(env)
        self._monitor = next((layer for layer in self._layers if _episode_token(layer) is not None), None)
        self.is_monitored = self._monitor is not None
        self._mask_source = next((layer for layer in self._layers if hasattr(layer, "action_masks")), None)
        self._has_mask = has_mask(self.observation_space, self.action_space)
        self.may_mask = self._mask_source is not None or self._has_mask  # saves asking on every step
        self._leaves = [Leaf(*found) for found in with_paths(self.observation_space) if is_usable(found[1])]
        self._next_seed: int | None = None
        self._opening: Tree = {}
        self._history: list[tuple[Action, int, float]] | None = (
            None  # each action, its observation's checksum, its reward
        )
        self._terminated = False
        self._observation: Observation = None
        self._info: Info = {}

    def seed(self, seed: int | None) -> None:
        """Takes effect by the next `reset`."""
        if seed is None:
            return
        seed = int(seed)
        has_old_method = callable(getattr(self._base, "seed", None))
        if all(_takes_seed(layer, by_name=has_old_method and layer is self._base) for layer in self._layers):
            self._next_seed = seed
        elif has_old_method:
            next(layer for layer in self._layers if callable(getattr(layer, "seed", None))).seed(seed)
        elif isinstance(self._base, gymnasium.Env):
            self._base.np_random = np.random.default_rng(seed)

    def reset(self) -> Observation:
        seed = self._next_seed
        self._next_seed = None
        self._opening = {"seed": seed, "random": self._random_state()}
        self._history = []
        result = self.env.reset() if seed is None else self.env.reset(seed=seed)
        self._observation, self._info = split_reset(result, self.observation_space)
        self._opening["checksum"] = self._checksum(self._observation)
        self.may_mask |= ACTION_MASK in self._info
        return self._observation

    def reset_after(self, info: Info) -> tuple[Observation, Info]:
        """The next episode's first observation, and the last one's `info`.

        That gains EPISODE_GOES_ON if a Monitor further in has not seen the end, which was then only a lost life.
        """
        if self.may_mask and not self._terminated:
            info = {**info, TERMINAL_MASK: copy.deepcopy(self.action_masks())}
        if self._monitor is None or "episode" in info:
            return self.reset(), info
        token = _episode_token(self._monitor)
        info = dict(info)
        return self.reset(), info | {EPISODE_GOES_ON: _episode_token(self._monitor) is token}

    def step(
        self, action: Action, stack: Callable[[Sequence[Observation]], Observation], resets: bool = True
    ) -> EnvStep:
        """`stack` copies the last observation of an episode into a batch, before the reset can overwrite it."""
        taken = action.copy() if type(action) is np.ndarray else detached(action) if self._is_structured else action
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = result if len(result) == 5 else split_step(result)
        self._observation = observation
        self._terminated = terminated
        self._info = info
        if type(reward) is not float:
            reward = float(reward) if isinstance(reward, np.floating) else as_number(reward)
        if (history := self._history) is not None:
            # `_checksum`, spelled out for the usual case, since a call costs as much as the sum does.
            seen = zlib.crc32(observation.tobytes()) if type(observation) is np.ndarray else self._checksum(observation)
            history.append((taken, seen, reward))
            if len(history) > _LONGEST_REPLAY:
                self._history = None
        if ACTION_MASK in info:
            self.may_mask = True
        if not (terminated or truncated):
            return observation, reward, False, info, None
        final = stack([observation])
        if resets:
            observation, info = self.reset_after(detached(info))
        return observation, reward, terminated, info, final

    def action_masks(self) -> Any:
        """What is legal after the latest `reset` or `step`; None if the environment does not say."""
        if self._mask_source is not None:
            masks = self._mask_source.action_masks
            return masks() if callable(masks) else masks
        if self._has_mask and ACTION_MASK not in self._info and self._observation is not None:
            return masks_in(self._observation, 1, self.action_space)[0]
        return self._info.get(ACTION_MASK)

    def state_dict(self) -> Tree:
        episode = None
        if self._history is not None and "checksum" in self._opening and may_replay(self.env):
            actions, checksums, rewards = ([step[column] for step in self._history] for column in range(3))
            episode = self._opening | {
                "actions": packed(self.action_space, actions),
                "checksums": np.array(checksums),
                "rewards": np.array(rewards),
            }
        own = [copy.deepcopy(layer.state_dict()) for layer in self._stateful_layers()]
        return {"episode": episode, "random": self._random_state(), "layers": own}

    def load_state_dict(self, state: Tree | None) -> bool:
        """True if the episode that was under way is under way again. If not, the caller resets."""
        for layer in self._layers:
            if hasattr(type(layer), "continue_log"):
                layer.continue_log()
        if state is None:
            return False
        # Formats 1 and 2 have no checksums.
        restored = "checksums" in (state["episode"] or ()) and may_replay(self.env) and self._replay(state["episode"])
        self._set_random_state(state["random"])
        stateful = self._stateful_layers()
        if len(stateful) == len(state["layers"]):
            for layer, own in zip(stateful, state["layers"], strict=True):
                layer.load_state_dict(own)
        return restored

    def _replay(self, episode: Tree) -> bool:
        self._set_random_state(episode["random"])
        self._next_seed = episode["seed"]
        self.reset()
        if self._opening["checksum"] != episode["checksum"]:
            return False
        # Rewards may depend on state that outlasts episodes, or on global generators. Those are put back afterwards.
        compares_rewards = all(layer is self._monitor for layer in self._stateful_layers())
        actions = unpacked(self.action_space, episode["actions"])
        for action, expected, earned in zip(actions, episode["checksums"], episode["rewards"], strict=True):
            if not self._allows(action):
                return False
            generators = _global_generators()
            observation, reward, _, _, final = self.step(action, list, resets=False)
            if final is not None or self._checksum(observation) != expected:
                return False
            if compares_rewards and reward != earned and generators == _global_generators():
                return False
        return True

    def _allows(self, action: Action) -> bool:
        return allows(self.action_space, self.action_masks(), action)

    def _checksum(self, observation: Observation) -> int:
        if type(observation) is np.ndarray:
            return zlib.crc32(observation.tobytes())
        return checksum(leaf.pick(observation) for leaf in self._leaves if leaf.is_in(observation))

    def _stateful_layers(self) -> list[Env]:
        return [layer for layer in self._layers if hasattr(type(layer), "load_state_dict")]

    def _random_state(self) -> Mapping[str, Any] | None:
        generator = getattr(self._base, "np_random", None)
        if isinstance(generator, np.random.Generator):
            return generator.bit_generator.state
        return generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else None

    def _set_random_state(self, state: Tree | None) -> None:
        generator = getattr(self._base, "np_random", None)
        if state is not None and isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif state is not None and isinstance(generator, np.random.RandomState):
            generator.set_state(state)


def may_replay(env: Env) -> bool:
    return bool(getattr(env, "metadata", {}).get("replay_on_resume", True))


def checksum(parts: Iterable[ArrayLike]) -> int:
    """Of numbers and arrays."""
    return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in parts))


def as_number(reward: Any) -> float:
    """Old environments often return a reward as an array of one element."""
    try:
        return float(np.ravel(reward).item() if isinstance(reward, np.ndarray | list) else reward)
    except (TypeError, ValueError):
        raise ValueError(f'got the reward {reward!r}; expected one number (others go in info["rewards"])') from None


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))


def _episode_token(layer: Env) -> object:
    """An object that a wrapper which records episodes replaces at each reset; None for any other."""
    kinds = {kind.__name__ for kind in type(layer).__mro__}
    name = "rewards" if "Monitor" in kinds else "episode_start_time" if "RecordEpisodeStatistics" in kinds else ""
    return getattr(layer, "__dict__", {}).get(name)


def _takes_seed(layer: Env, by_name: bool) -> bool:
    parameters = inspect.signature(layer.reset).parameters
    return "seed" in parameters or (not by_name and any(p.kind is p.VAR_KEYWORD for p in parameters.values()))
