"""Vector environments that were made elsewhere, behind the batched interface: VecEnvs, and gymnasium's."""

import inspect
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv

from ..aliases import Env, Info, Observation, Tree
from ..network.action_masks import has_mask, masks_in
from ..network.leaves import ACTION_MASK, batch_of, flatten, leaves_of, stack, unflatten, usable
from ..trees import mapped
from .batch import BatchFace, Masks, if_any
from .final_observations import FinalObservationCheck
from .gym_compat import calm_old_checker, convert_space, layers, split_reset
from .normalizers import Normalizers
from .transition import TERMINAL_MASK, Rows, Transition, mentions, new_transition, split_info
from .watched import watched


def _terminal_observations(result: Any) -> dict[int, Observation]:
    ended = np.flatnonzero(result[2]).tolist()
    return {i: result[3][i]["terminal_observation"] for i in ended if "terminal_observation" in result[3][i]}


def _final_observations(result: Any) -> dict[int, Observation]:
    infos = result[-1]
    finals: Observation = infos.get("final_obs", infos.get("final_observation", ())) if isinstance(infos, dict) else ()
    return {index: final for index, final in enumerate(finals) if final is not None}


def _trusted(space: Space, final: Observation, check: FinalObservationCheck, is_needed: bool, key: str) -> Observation:
    """An episode's last observation as a batch of one; None unless it is what the policy would have seen."""
    try:
        fits = all(
            leaf.is_in(final) if leaf.is_list else np.size(leaf.pick(final)) == math.prod(leaf.shape)
            for leaf in leaves_of(space)
        )
    except ValueError:
        fits = False
    if final is not None and fits and check.culprit is None:
        return stack(space, [final])
    if is_needed and not check.has_warned:
        check.has_warned = True
        fault = f"{check.culprit} changes the observations but not info[{key!r}]"
        if check.culprit is None:
            fault = f"info[{key!r}] " + ("is missing" if final is None else "does not fit the observation space")
        warnings.warn(
            f"{fault}, so a time limit is bootstrapped from the last step's value; for the exact one, put the "
            "episode's last observation there, transformed like the others",
            stacklevel=2,
        )
    return None


@watched
class VecEnvAdapter:
    """A VecEnv. One written for upstream lacks the methods for masks and checkpoints."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self.size = env.num_envs
        self.whole_space = convert_space(env.observation_space)
        self.observation_space = usable(self.whole_space)
        self.action_space = convert_space(env.action_space)
        self._check = FinalObservationCheck(env, "step_wait", _terminal_observations)
        innermost = [env, *layers(env)][-1]
        self._face = innermost if isinstance(innermost, BatchFace) else None
        self._is_direct = self._may_step_directly()
        self._none = np.broadcast_to(False, self.size)
        self.normalizers = Normalizers.of(env)
        self._has_mask = has_mask(self.whole_space, self.action_space)
        self._observations: Observation = None  # the latest

    def seed(self, seeds: Sequence[int]) -> None:
        self._env.seed(seeds[0])

    def _may_step_directly(self) -> bool:
        return isinstance(self._env, BatchFace) and self._env._steps_as_its_batch()

    def reset(self) -> Observation:
        self._is_direct = self._may_step_directly()
        self._observations = self._env.reset()
        if self.normalizers is not None:
            self.normalizers.note_observations(self._observations)
        return self._observations

    def step(self, actions: np.ndarray) -> Transition:
        if self._is_direct:
            return self._env._step_batch(actions)
        if self.normalizers is not None:
            self.normalizers.open_step()
        observations, rewards, dones, infos = self._check.step(actions)
        rewards = np.asarray(rewards, np.float64).reshape(self.size)
        dones = np.asarray(dones, bool)
        self._observations = observations
        if self.normalizers is not None:
            self.normalizers.note_observations(observations)
            self.normalizers.note_rewards(rewards)
        ended = dones.nonzero()[0].tolist()
        idle = None if self._face is None else self._face._idle()
        if not ended:
            return Transition(observations, rewards, self._none, self._none, infos, idle, {})
        truncated = np.zeros(self.size, bool)
        finals = {}
        for index in ended:
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
            final = infos[index].get("terminal_observation")
            finals[index] = _trusted(
                self.observation_space, final, self._check, truncated[index], "terminal_observation"
            )
        return Transition(observations, rewards, dones ^ truncated, truncated, infos, idle, finals)

    def action_masks(self) -> Masks | None:
        if self._is_direct and not self._env._may_mask():
            return None
        masks = if_any(list(self._env.action_masks())) if hasattr(self._env, "action_masks") else None
        if masks is None and self._has_mask and self._observations is not None:  # a wrapper has added the key
            return list(masks_in(self._observations, self.size, self.action_space))
        return masks

    def state_dict(self) -> Tree | None:
        return self._env.state_dict() if hasattr(self._env, "state_dict") else None

    def load_state_dict(self, state: Tree | None) -> bool:
        self._observations = None
        restored = hasattr(self._env, "load_state_dict") and self._env.load_state_dict(state)
        return restored and not (self._has_mask and self.action_masks() is None)


@watched
class GymnasiumVectorAdapter:
    """Or one of old gym's, which resets within the step."""

    normalizers = None

    def __init__(self, env: Env) -> None:
        self._env = env
        self._is_old = not isinstance(env, VectorEnv)
        self.size = env.num_envs
        self.whole_space = convert_space(env.single_observation_space)
        self.observation_space = usable(self.whole_space)
        self.action_space = convert_space(env.single_action_space)
        self._leaves = leaves_of(self.observation_space)
        self._has_lists = any(leaf.is_list for leaf in self._leaves)
        mode = AutoresetMode.SAME_STEP if self._is_old else env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", mode))
        if self._mode is AutoresetMode.DISABLED:
            raise ValueError("the vector environment has autoreset disabled; expected NEXT_STEP or SAME_STEP")
        self._check = FinalObservationCheck(env, "step", _final_observations)
        self._final_key = "final_observation" if self._is_old else "final_obs"
        self._has_members = hasattr(env.unwrapped, "call") and not self._is_old
        self._has_mask_method = self._has_members and all(self._base.call("has_wrapper_attr", "action_masks"))
        for member in getattr(self._base, "envs", ()) if self._is_old else ():
            calm_old_checker(member)
        self._seed: int | None = None
        self._ended = np.zeros(self.size, bool)
        self._latest: Sequence[Info] = []
        self._has_mask = has_mask(self.whole_space, self.action_space)
        self._observations: Observation = None  # the latest

    @property
    def _base(self) -> Env:
        return self._env.unwrapped

    def seed(self, seeds: Sequence[int]) -> None:
        if self._is_old and "seed" not in inspect.signature(self._base.reset).parameters:
            self._env.seed(seeds[0])
        else:
            self._seed = seeds[0]

    def reset(self) -> Observation:
        result = self._env.reset() if self._seed is None else self._env.reset(seed=self._seed)
        observations, info = split_reset(result, self.observation_space)
        observations = self._with_lists_as_rows(observations)
        self._seed = None
        self._ended = np.zeros(self.size, bool)
        self._latest = split_info(info, self.size)
        self._observations = observations
        return observations

    def step(self, actions: np.ndarray) -> Transition:
        result = self._check.step(actions) if self._mode is AutoresetMode.SAME_STEP else self._env.step(actions)
        observations, rewards, ended, *cut_short, info = result
        observations = self._with_lists_as_rows(observations)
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
                finals[i] = _trusted(self.observation_space, infos[i].get(key), self._check, truncated[i], key)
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
        return new_transition(
            (observations, np.asarray(rewards, float), ended ^ truncated, truncated, infos, idle, finals)
        )

    def _with_lists_as_rows(self, observations: Observation) -> Observation:
        """gymnasium batches lists as a tuple, which would pass for a Tuple space's parts."""
        if not self._has_lists:
            return observations
        return mapped(
            lambda space, x: x if space.shape is not None else batch_of(space, x), self.whole_space, observations
        )

    def _row(self, observations: Observation, index: int) -> Observation:
        arrays = flatten(self._leaves, observations)
        return unflatten(self.observation_space, {name: array[[index]] for name, array in arrays.items()})

    def _masks(self) -> Masks | None:
        if self._has_mask_method:
            return self._base.call("action_masks")
        if mentions(self._latest, ACTION_MASK):
            return [info.get(ACTION_MASK) for info in self._latest]
        return list(masks_in(self._observations, self.size, self.action_space)) if self._has_mask else None

    def action_masks(self) -> Masks | None:
        if (masks := self._masks()) is None:
            return None
        # A finished game may have no legal move, and the dummy step's action is ignored anyway.
        return if_any([None if ended else mask for mask, ended in zip(masks, self._ended, strict=False)])

    def state_dict(self) -> Tree | None:
        if self._is_old:
            return None
        generators = self._base.get_attr("np_random") if self._has_members else [self._base.np_random]
        return {"random": [generator.bit_generator.state for generator in generators]}

    def load_state_dict(self, state: Tree | None) -> bool:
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
