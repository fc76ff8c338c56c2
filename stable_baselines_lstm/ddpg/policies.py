"""DDPG's policies."""

import math

from .._engine.network.towers import Tower
from ..common._tower_policies import TowerPolicy, named_policies
from ..common.policies import nature_cnn, register_policy

__all__ = [
    "CnnLstmPolicy",
    "CnnPolicy",
    "DDPGPolicy",
    "FeedForwardPolicy",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "LstmPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "nature_cnn",
    "register_policy",
]


class DDPGPolicy(TowerPolicy):
    """A deterministic actor, and one critic, which takes the action after its first layer. Both start near zero."""

    _family = "ddpg"
    _actions = "bounded"

    def _towers(self) -> list[Tower]:
        return [
            self._tower("pi", "pi", (("pi", math.prod(self.ac_space.shape)),), gain=0.01),
            self._tower("qf1", "qf", (("qf_output", 1),), gain=0.01, action_at=min(1, len(self.layers))),
        ]


class FeedForwardPolicy(DDPGPolicy):
    """Without memory."""


class LstmPolicy(DDPGPolicy):
    """With a memory of any kind for the actor, and another for the critic."""

    recurrent = True


MlpPolicy, LnMlpPolicy, CnnPolicy, LnCnnPolicy, MlpLstmPolicy, CnnLstmPolicy = named_policies(
    FeedForwardPolicy, LstmPolicy
)
