"""The one loop that plays whole episodes, for scoring and for recording."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..aliases import Action, Env, Info, Observation
from ..envs.batch import Environments, SerialEnvs, combined
from ..envs.borrowing import note_use
from ..envs.environments import as_environments
from ..envs.functional_envs import is_functional
from ..envs.gym_compat import instantiate, is_vector
from ..envs.transition import Transition
from ..network.actions import each_action, stacked
from ..network.leaves import stack
from ..trees import detached, rows_of
from .episodes import EpisodeStatistics
from .segment import Episode

# (observations, which of them open an episode, action masks) -> actions. Each has one row for each environment.
Act = Callable[[Any, np.ndarray, Any], Any]


@dataclass(frozen=True)
class PlayedStep:
    """One environment's step."""

    index: int
    observation: Observation  # as it would be with no VecNormalize, where that can be had
    action_mask: ArrayLike | None
    reward: float  # the environment's own
    is_start: bool
    actions: Action  # of all environments
    transition: Transition  # likewise
    so_far: Episode  # with this step


class Played:
    """What a player needs to know of the environments' latest step, beside its observations."""

    is_single = False

    def __init__(self, environments: Environments) -> None:
        self.environments: Any = environments
        self.note_reset()

    def note_reset(self) -> None:
        self.rewards: Any = np.zeros(self.environments.size)  # the environments' own
        self.shown_rewards = self.rewards  # as they came out of their wrappers

    def note_step(self, step: Transition) -> None:
        normalizers = self.environments.normalizers
        self.shown_rewards = np.asarray(step.rewards)
        self.rewards = self.shown_rewards if normalizers is None else normalizers.rewards

    def raw(self, observations: Observation) -> Observation:
        """The latest `observations` as they would be with no VecNormalize; None if that cannot be had."""
        normalizers = self.environments.normalizers
        if normalizers is None or not normalizers.normalize_observations:
            return observations
        return normalizers.raw and normalizers.raw.observations

    def raw_final(self, step: Transition, index: int) -> Observation:
        """Likewise, the last observation of an episode that has just ended, as a batch of one."""
        normalizers = self.environments.normalizers
        if normalizers is None or normalizers.raw is None:
            return step.finals[index]
        final = normalizers.raw.finals.get(index)
        return None if final is None else stack(self.environments.observation_space, [final])


class PlayEnvs(Played):
    """Any kind of environment, to play on. A lone one is not reset after its last episode, so it can be looked at."""

    def __init__(self, env: Env) -> None:
        self.is_list = isinstance(env, list | tuple)
        self.env: Env = [instantiate(member) for member in env] if self.is_list else instantiate(env)
        self.is_single = not (self.is_list or is_vector(self.env) or is_functional(self.env))
        super().__init__(_LoneEnv(self.env) if self.is_single else as_environments(self.env))
        self.episodes: list[Episode] = []  # those that count, as they end

    def play(self, act: Act, shares: list[int]) -> Iterator[list[PlayedStep]]:
        """The steps that count, until each environment has finished its share of episodes."""
        environments = self.environments
        remaining = np.array(shares)
        episode_statistics = EpisodeStatistics(len(shares))
        note_use(self.env)
        observations = environments.reset()
        starts = np.ones(len(shares), bool)
        self.note_reset()
        while remaining.any():
            raw = self.raw(observations)
            # An environment may reuse its buffers, and `act` may change them.
            seen = copy.deepcopy(observations if raw is None else raw)
            masks = detached(environments.action_masks())
            space = environments.action_space
            actions = stacked(space, each_action(space, act(observations, starts, masks)))
            step = environments.step(actions)
            idle = np.zeros(len(shares), bool) if step.idle is None else step.idle
            dones = step.terminated | step.truncated
            self.note_step(step)
            episode_statistics.add(self.rewards[None])
            episode_statistics.restart(np.flatnonzero(idle))
            counted = np.flatnonzero((remaining > 0) & ~idle).tolist()
            yield [
                PlayedStep(
                    index=i,
                    observation=rows_of(seen, i),
                    action_mask=None if masks is None else masks[i],
                    reward=self.rewards[i],
                    is_start=bool(starts[i]),
                    actions=actions,
                    transition=step,
                    so_far=episode_statistics.so_far(i),
                )
                for i in counted
            ]
            observations = step.observations
            starts = dones | idle
            infos = step.infos
            if self.is_single and dones[0] and (remaining[0] > 1 or environments.may_go_on(infos[0])):
                observations, infos = environments.reset_after(infos[0])
            for index in counted:
                if dones[index] and (episode := episode_statistics.close(index, infos[index], step.terminated[index])):
                    self.episodes.append(episode)
                    remaining[index] -= 1


class _LoneEnv(SerialEnvs):
    """A batch of one that is reset only when `reset_after` is called."""

    def __init__(self, env: Env) -> None:
        super().__init__([env])
        (self._adapter,) = self._adapters

    def step(self, actions: Action) -> Transition:
        return combined(
            [self._adapter.step(rows_of(actions, 0), self._stack, resets=False)], self._stack, self._no_ends
        )

    def may_go_on(self, info: Info) -> bool:
        return self._adapter.is_monitored and "episode" not in info

    def reset_after(self, info: Info) -> tuple[Observation, list[Info]]:
        observation, info = self._adapter.reset_after(info)
        return self._stack([observation]), [info]
