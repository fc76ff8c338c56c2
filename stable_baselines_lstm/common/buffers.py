"""Upstream's face of the replay buffer: single transitions in, and out."""

from collections.abc import Callable

import numpy as np
from typing_extensions import Self

from .._engine import checks
from .._engine.aliases import Action, Env, Nest, Observation
from .._engine.network.definition import Network
from .._engine.network.leaves import PREVIOUS_REWARD, unflatten
from .._engine.replay.buffer import ReplayStorage
from .._engine.replay.fitting import UnfitError, check_columns, check_spaces, spaces_of
from .._engine.trees import rows_of

__all__ = ["PrioritizedReplayBuffer", "ReplayBuffer"]


class ReplayBuffer:
    """The latest `size` transitions. A model's `replay_buffer` is one; its continuous actions lie in [-1, 1]."""

    def __init__(self, size: int) -> None:
        self.buffer_size = checks.count("size", size)
        self._replay = ReplayStorage(2 * self.buffer_size)  # a transition on its own takes two slots
        self._network: Network | None = None

    @classmethod
    def _of(cls, replay: ReplayStorage, network: Network) -> Self:
        face = object.__new__(cls)
        vars(face).update(buffer_size=replay.capacity, _replay=replay, _network=network)
        return face

    def _storage_for(self, network: Network, new_storage: Callable[[int], ReplayStorage]) -> ReplayStorage:
        """Its steps, for a model to learn from. From then on the two share them."""
        if self._network is None:  # made on its own, so it holds transitions as they were given
            converted = ReplayBuffer._of(new_storage(self._replay.capacity), network)
            for transition in self.storage:
                converted.add(*transition)
            converted._replay.prioritize(self._replay.priorities is not None)
            self._replay = converted._replay
            self._network = network
            return self._replay
        try:
            check_spaces(spaces_of(self._network), network)
            for piece in self._replay.pieces():
                check_columns(piece["columns"], network)
        except UnfitError as error:
            raise ValueError(f"cannot use that replay buffer: {error}") from None
        return self._replay

    def __len__(self) -> int:
        return self._replay.steps

    @property
    def storage(self) -> list[tuple[Nest, ...]]:
        """A copy of all transitions, the oldest first."""
        return [tuple(rows_of(self._transitions(np.array([index]), None), 0)) for index in self._steps()]

    def can_sample(self, n_samples: int) -> bool:
        """Whether it holds at least that many transitions."""
        return len(self) >= n_samples

    def is_full(self) -> bool:
        """Whether the next transition will replace the oldest."""
        return len(self._replay) == self._replay.capacity

    def add(self, obs_t: Observation, action: Action, reward: float, obs_tp1: Observation, done: bool) -> None:
        """Store one transition. A policy with memory treats it as a whole episode of one step.

        Raises:
            ValueError: If a number is not finite, or if a model's buffer gets a continuous action outside [-1, 1].
        """
        before = self._arrays(obs_t)
        after = self._arrays(obs_tp1)
        step = {
            "actions": np.asarray(action)[None],
            "rewards": np.reshape(reward, 1),
            "terminated": np.array([done], bool),
        }
        if (network := self._network) is not None:
            distribution = network.distribution
            taken = (
                distribution.from_space(action)
                if distribution.mask_size
                else np.reshape(action, (1, distribution.action_size))
            )
            if not distribution.mask_size and np.abs(taken).max() > 1:
                raise ValueError(
                    f"got the action {action}; a model's buffer holds actions in [-1, 1], which stand for the bounds "
                    f"of {distribution.space}. Add 2 * (action - low) / (high - low) - 1"
                )
            step |= {"actions": taken.astype(distribution.action_dtype)}
            step |= {"states": np.zeros((1, network.state_size))} if network.state_size else {}
        for name, array in [*before.items(), *after.items(), *step.items()]:
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError(f"{name} holds {array[~np.isfinite(array)].flat[0]}; expected finite numbers")
        flags = dict.fromkeys(("is_step", "valid", "starts"), np.ones(1, bool))
        self._replay.write(np.array([self._replay.count]), before | step | flags | {"onward": [1]})
        self._replay.write(np.array([self._replay.count]), after | {"opened": [1]})
        self._replay.collected += 1

    def extend(
        self, obs_t: Observation, action: Action, reward: np.ndarray, obs_tp1: Observation, done: np.ndarray
    ) -> None:
        """Store several transitions. Each argument is that of `add`, with a leading batch axis."""
        for transition in zip(obs_t, action, reward, obs_tp1, done, strict=True):
            self.add(*transition)

    def sample(self, batch_size: int, env: Env = None, **_kwargs: object) -> tuple[Nest, ...]:
        """Sample transitions uniformly, with replacement.

        Args:
            batch_size: How many.
            env: A VecNormalize to apply to the observations and rewards.

        Returns:
            Observations, actions, rewards, next observations and terminations, each [batch_size, ...].

        Raises:
            ValueError: If the buffer is empty.
        """
        self._refuse_if_empty()
        rng = np.random.default_rng(np.random.randint(2**31))
        indices = np.zeros(0, np.int64)
        while len(indices) < batch_size:
            drawn = self._replay.draw(rng, batch_size - len(indices))
            indices = np.append(indices, drawn[self._replay.columns["is_step"][drawn]])
        return self._transitions(indices, env)

    def _refuse_if_empty(self) -> None:
        if not len(self):
            raise ValueError("the replay buffer is empty; add transitions first")

    def _steps(self) -> np.ndarray:
        indices = self._replay.indices()
        return indices[self._replay.columns["is_step"][indices]] if len(indices) else indices

    def _arrays(self, observation: Observation) -> dict[str, np.ndarray]:
        if self._network is None:
            return {"observation": np.asarray(observation)[None]}
        fed = {PREVIOUS_REWARD: np.zeros((1, 1), np.float32)} if self._network.architecture.previous_reward else {}
        rows, _ = self._network.rows_of(observation)
        self._network.check_ids(rows)
        return rows | fed

    def _transitions(self, indices: np.ndarray, env: Env) -> tuple[Nest, ...]:
        columns = self._replay.columns
        network = self._network

        def seen(at: np.ndarray) -> Observation:
            rows = {name: column[at] for name, column in columns.items() if name.startswith("observation")}
            nested = rows["observation"] if network is None else unflatten(network.architecture.observation_space, rows)
            return nested if env is None else env.normalize_obs(nested)

        actions = columns["actions"][indices]
        rewards = columns["rewards"][indices]
        if network is not None and network.distribution.mask_size:
            actions = network.distribution.to_space(actions)
        if env is not None:
            is_final = columns["reward_as_shown"][indices] if "reward_as_shown" in columns else False
            rewards = np.where(is_final, rewards, env.normalize_reward(rewards))
        return seen(indices), actions, rewards, seen(self._replay.after(indices)), columns["terminated"][indices]


class PrioritizedReplayBuffer(ReplayBuffer):
    """It draws a transition in proportion to its priority to the power `alpha`."""

    def __init__(self, size: int, alpha: float) -> None:
        super().__init__(size)
        self._alpha = checks.number("alpha", alpha)
        self._replay.prioritize(True)

    def sample(self, batch_size: int, beta: float = 0, env: Env = None) -> tuple[Nest, ...]:  # type: ignore[override]
        """Also the weights that undo the share `beta` of the bias, and the indices for `update_priorities`."""
        self._refuse_if_empty()
        assert self._replay.priorities is not None
        indices, weights = self._replay.priorities.draw(np.random.random(batch_size), checks.number("beta", beta))
        return *self._transitions(indices, env), weights, indices

    def update_priorities(self, idxes: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities [n] of the transitions at the indices [n] that `sample` returned.

        Raises:
            ValueError: If a priority is not a positive, finite number.
        """
        priorities = np.asarray(priorities, np.float64)
        if np.shape(idxes) != priorities.shape or not np.all((priorities > 0) & (priorities < np.inf)):
            raise ValueError(f"got the priorities {priorities}; expected a positive number for each of {len(idxes)}")
        assert self._replay.priorities is not None
        self._replay.priorities.set(np.asarray(idxes), priorities**self._alpha)
