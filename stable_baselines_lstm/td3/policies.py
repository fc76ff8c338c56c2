"""TD3's policies."""

import math

from .._engine.network.towers import Tower
from ..common._tower_policies import TowerPolicy, named_policies
from ..common.policies import nature_cnn, register_policy

__all__ = [
    "CnnLstmPolicy",
    "CnnPolicy",
    "FeedForwardPolicy",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "LstmPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "TD3Policy",
    "nature_cnn",
    "register_policy",
]


class TD3Policy(TowerPolicy):
    """A deterministic actor, and two values of actions."""

    _family = "td3"
    _actions = "bounded"

    def _towers(self) -> list[Tower]:
        critics = [self._tower(name, f"values_fn/{name}", ((name, 1),), action_at=0) for name in ("qf1", "qf2")]
        return [self._tower("pi", "pi", (("dense", math.prod(self.ac_space.shape)),)), *critics]


class FeedForwardPolicy(TD3Policy):
    """Without memory."""


class LstmPolicy(TD3Policy):
    """With a memory of any kind for the actor, and another for the critics."""

    recurrent = True


MlpPolicy, LnMlpPolicy, CnnPolicy, LnCnnPolicy, MlpLstmPolicy, CnnLstmPolicy = named_policies(
    FeedForwardPolicy, LstmPolicy
)
