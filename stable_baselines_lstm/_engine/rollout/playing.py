"""The one loop that plays whole episodes, for scoring and for recording."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..network.leaves import stack, usable
from ..trees import rows_of
from .borrowing import note_use
from .env_adapter import EnvAdapter
from .environments import as_environments, instantiate, is_vector
from .episodes import EpisodeStatistics
from .functional_envs import is_functional
from .segment import Episode
from .transition import Transition

# (observations, which of them open an episode, action masks) -> actions. Each has one row for each environment.
Act = Callable[[Any, np.ndarray, Any], Any]


@dataclass(frozen=True)
class PlayedStep:
    """One environment's step."""

    index: int
    observation: Any  # as it would be with no VecNormalize, where that can be had
    reward: float  # the environment's own
    is_start: bool
    actions: np.ndarray  # of all environments
    transition: Transition  # likewise
    so_far: Episode  # with this step


class PlayEnvs:
    """Any kind of environment, to play on. A lone one is not reset after its last episode, so it can be looked at."""

    def __init__(self, env: Any) -> None:
        self.is_list = isinstance(env, list | tuple)
        self.env: Any = [instantiate(member) for member in env] if self.is_list else instantiate(env)
        self.is_single = not (self.is_list or is_vector(self.env) or is_functional(self.env))
        self.environments: Any = _Lone(self.env) if self.is_single else as_environments(self.env)
        self.episodes: list[Episode] = []  # those that count, as they end
        # Of the latest step: the environments' own rewards, and those that came out of their wrappers.
        self.rewards = self.shown_rewards = np.zeros(self.environments.size)

    def raw(self, observations: Any) -> Any:
        """The latest `observations` as they would be with no VecNormalize; None if that cannot be had."""
        normalizers = self.environments.normalizers
        if normalizers is None or not normalizers.normalize_observations:
            return observations
        return normalizers.raw and normalizers.raw.observations

    def play(self, act: Act, shares: list[int]) -> Iterator[list[PlayedStep]]:
        """The steps that count, until each environment has finished its share of episodes."""
        environments = self.environments
        remaining = np.array(shares)
        episode_statistics = EpisodeStatistics(len(shares))
        note_use(self.env)
        observations = environments.reset()
        starts = np.ones(len(shares), bool)
        self.rewards = self.shown_rewards = np.zeros(len(shares))
        while remaining.any():
            raw = self.raw(observations)
            # An environment may reuse its buffers, and `act` may change them.
            seen = copy.deepcopy(observations if raw is None else raw)
            actions = np.array(act(observations, starts, environments.action_masks()))
            step = environments.step(actions)
            idle = np.zeros(len(shares), bool) if step.idle is None else step.idle
            dones = step.terminated | step.truncated
            self.shown_rewards = np.asarray(step.rewards)
            self.rewards = self.shown_rewards if environments.normalizers is None else environments.normalizers.rewards
            episode_statistics.add(self.rewards[None])
            episode_statistics.restart(np.flatnonzero(idle))
            counted = np.flatnonzero((remaining > 0) & ~idle).tolist()
            yield [
                PlayedStep(
                    i, rows_of(seen, i), self.rewards[i], bool(starts[i]), actions, step, episode_statistics.so_far(i)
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


class _Lone:
    """A batch of one that does not reset itself."""

    size = 1
    normalizers = None

    def __init__(self, env: Any) -> None:
        self._adapter = adapter = EnvAdapter(env)
        self.whole_space = adapter.observation_space
        self.action_space = adapter.action_space
        self.observation_space = usable(self.whole_space)

    def seed(self, seeds: list[int]) -> None:
        self._adapter.seed(seeds[0])

    def reset(self) -> Any:
        return stack(self.observation_space, [self._adapter.reset()[0]])

    def may_go_on(self, info: dict[str, Any]) -> bool:
        return self._adapter.is_monitored and "episode" not in info

    def reset_after(self, info: dict[str, Any]) -> tuple[Any, list[dict[str, Any]]]:
        observation, info = self._adapter.reset_after(info)
        return stack(self.observation_space, [observation]), [info]

    def step(self, actions: np.ndarray) -> Transition:
        observation, reward, *ends, info = self._adapter.step(actions[0])
        terminated, truncated = np.array(ends, bool)[:, None]
        rewards = np.array(reward, np.float64).reshape(1)
        return Transition(
            stack(self.observation_space, [observation]), rewards, terminated, truncated, [info], None, {}
        )

    def action_masks(self) -> list[Any] | None:
        return None if (masks := self._adapter.action_masks()) is None else [masks]
