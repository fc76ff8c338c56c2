"""Playing a trained model, with no state to thread."""

import numpy as np
from numpy.typing import ArrayLike

from .._engine.aliases import Action, Agent, Observation
from .._engine.network.leaves import unflatten
from .._engine.network.transform import FrameAges
from .._engine.trees import rows_of
from ._acting import given_options, query_of
from ._copying import without_environment

__all__ = ["Actor"]


class Actor:
    """From `model.actor()`. Call it with one observation, or with a batch that has one row per environment.

    Attributes:
        state: The memory, [rows, size]; None before the first call, and for a feed-forward policy.
    """

    def __init__(self, model: Agent, deterministic: bool, normalize: bool) -> None:
        self._model = model
        self._normalizes = normalize
        self._ages = FrameAges()
        self.deterministic = deterministic
        self.state: np.ndarray | None = None

    def __call__(
        self,
        observation: Observation,
        episode_start: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
        *,
        previous_reward: ArrayLike | None = None,
    ) -> Action:
        """The action for one observation, or the actions for a batch [N, ...].

        Args:
            observation: The environment's own, unless the actor was made with `normalize=False`.
            episode_start: [N]: True clears that row's memory first, as `reset` would.
            action_masks: As for `predict`.
            previous_reward: [N]: for a policy that takes it, the previous step's reward.

        Raises:
            ValueError: If N has changed since the last `reset()`, and in the cases in which `predict` does.
        """
        model = self._model
        query = query_of(model.policy_pi, observation, action_masks, is_raw=self._normalizes)
        arrays = query.arrays
        rows = query.size
        if self.state is not None and len(self.state) != rows:
            raise ValueError(
                f"got {rows} observations, but the actor holds the memory of {len(self.state)}; "
                "call reset() first, or make one actor for each group of environments"
            )
        if self._normalizes:
            transform = model.policy_pi.bound_network.transform
            starts = None if episode_start is None else np.ravel(episode_start).astype(bool)
            arrays = transform.normalize(arrays, self._ages.advance(arrays, starts, transform.normalization))
            if previous_reward is not None:
                previous_reward = transform.normalization.normalize_rewards(np.asarray(previous_reward))
        state = model.policy_pi.initial_state_for(rows) if self.state is None else self.state
        options = given_options(action_masks=query.action_masks, previous_reward=previous_reward)
        batch = unflatten(model.observation_space, arrays)
        actions, self.state = model.predict(batch, state, episode_start, self.deterministic, **options)
        return actions if query.is_batched else rows_of(actions, 0)

    def __getstate__(self) -> dict[str, object]:
        """Playing needs no environment, which might not pickle."""
        return {**vars(self), "_model": without_environment(self._model)}

    def reset(self, dones: ArrayLike | None = None) -> None:
        """Forget everything, or only the episodes of the rows in which `dones` is True."""
        if dones is None:
            self.state = None
            self._ages = FrameAges()
            return
        ended = np.asarray(dones)
        if self.state is not None:
            if ended.size != len(self.state) or not np.isin(ended, (0, 1)).all():
                raise ValueError(f"dones is {dones!r}; expected one boolean for each of {len(self.state)} environments")
            self.state = np.where(ended.reshape(-1, 1), np.float32(0), self.state)
        self._ages.restart(ended.ravel().astype(bool))
