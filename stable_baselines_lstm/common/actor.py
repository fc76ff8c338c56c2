"""Playing a trained model, with no state to thread."""

from typing import Any

import numpy as np

__all__ = ["Actor"]


class Actor:
    """From `model.actor()`. Call it with one observation, or with a batch that has one row per environment.

    Attributes:
        state: The memory, [rows, size]; None before the first call, and for a feed-forward policy.
    """

    def __init__(self, model: Any, deterministic: bool, transform: Any) -> None:
        self._model, self._transform = model, transform
        self.deterministic = deterministic
        self.state: np.ndarray | None = None

    def __call__(
        self, observation: Any, episode_start: Any = None, action_masks: Any = None, *, previous_reward: Any = None
    ) -> Any:
        """The action. `episode_start` clears the memory of the rows in which it is True, as `reset` would."""
        observation, action_masks = self._model._without_mask(observation, action_masks)
        batch, rows, batched = self._model._as_batch(observation)
        if self.state is not None and len(self.state) != rows:
            raise ValueError(
                f"got {rows} observations, but the actor holds the memory of {len(self.state)}; "
                "call reset() first, or make one actor for each group of environments"
            )
        if self._transform is not None:
            # From the observation as it came: rounding a large float64 first would lose its small variations.
            batch, _, _ = self._model._as_batch(_standardized(self._transform, observation))
        state = self._model.policy_pi.initial_state_for(rows) if self.state is None else self.state
        options = {
            name: x
            for name, x in (("action_masks", action_masks), ("previous_reward", previous_reward))
            if x is not None
        }
        actions, self.state = self._model.predict(batch, state, episode_start, self.deterministic, **options)
        return actions if batched else actions[0]

    def __getstate__(self) -> dict[str, Any]:
        """Playing needs no environment, which might not pickle."""
        return {**vars(self), "_model": self._model._without_environment()}

    def reset(self, dones: Any = None) -> None:
        """Forget everything, or only the episodes of the rows in which `dones` is True."""
        if dones is None or self.state is None:
            self.state = None
            return
        ended = np.asarray(dones)
        if ended.size != len(self.state) or not np.isin(ended, (0, 1)).all():
            raise ValueError(f"dones is {dones!r}; expected one boolean for each of {len(self.state)} environments")
        self.state = np.where(ended.reshape(-1, 1), np.float32(0), self.state)


def _standardized(transform: Any, observation: Any) -> Any:
    """Entries that only the critic sees may be missing."""
    if isinstance(transform, dict):
        return {key: _standardized(part, observation[key]) for key, part in transform.items() if key in observation}
    if isinstance(transform, tuple):
        return tuple(map(_standardized, transform, observation))
    return observation if transform is None else transform(np.asarray(observation))
