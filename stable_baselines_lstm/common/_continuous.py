"""What SAC, TD3 and DDPG have of upstream's API beside `OffPolicyRLModel`'s."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._engine.aliases import Action, Observation
from ._tower_policies import TowerPolicy
from .base_class import OffPolicyRLModel
from .policies import ActorCriticPolicy, Probabilities


class ContinuousRLModel(OffPolicyRLModel):
    """The base of off-policy algorithms for a bounded Box of actions. Their configs are `ContinuousConfig`s."""

    @property
    def policy_tf(self) -> "_ScaledPolicy":
        """Upstream's face of the policy: its `step` gives only actions, in [-1, 1]."""
        return _ScaledPolicy(self.policy_pi)

    def predict(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = True,
        **options: object,
    ) -> tuple[Action, np.ndarray | None]:
        """Deterministic by default. Otherwise SAC samples its policy, and a deterministic one adds `action_noise`."""
        policy = self.policy_pi
        if isinstance(policy, TowerPolicy) and policy._actions == "gaussian":
            return super().predict(observation, state, mask, deterministic, **options)
        actions, state = super().predict(observation, state, mask, True, **options)
        noise = None if deterministic else self._trainer.config.checked.make_action_noise(self.action_space.shape or ())
        if noise is None:
            return actions, state
        distribution = policy.bound_network.network.distribution
        rows = np.array([row + np.ravel(noise()) for row in distribution.from_space(actions)])
        return distribution.to_space(rows.clip(-1, 1)).astype(actions.dtype).reshape(actions.shape), state

    def action_probability(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        actions: ArrayLike | None = None,
        logp: bool = False,
        **_: object,
    ) -> None:
        """Warn, and return None: these algorithms give no probabilities. With `actions`, raise a ValueError."""
        if actions is not None:
            raise ValueError(f"{self._name} gives no probabilities of actions")
        warnings.warn(f"{self._name} gives no probabilities of actions, so this is None", stacklevel=2)


@dataclass(frozen=True)
class _ScaledPolicy:
    _policy: ActorCriticPolicy

    def step(
        self,
        obs: Observation,
        state: np.ndarray | None = None,
        mask: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> np.ndarray:
        return self._policy._decide(obs, state, mask, None, not deterministic, None).actions

    def proba_step(
        self, obs: Observation, state: np.ndarray | None = None, mask: ArrayLike | None = None
    ) -> Probabilities:
        return self._policy.proba_step(obs, state, mask)
