"""SAC's policies."""

import math
from typing import Any

from .._engine.network.towers import Tower
from .._engine.unsupported import missing_names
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
    "SACPolicy",
    "nature_cnn",
    "register_policy",
]
__getattr__ = missing_names(__name__)


class SACPolicy(TowerPolicy):
    """A squashed Gaussian actor, a value of states, and two values of actions. `reg_weight` has no effect."""

    _family = "sac"
    _actions = "gaussian"

    def __init__(self, *args: Any, reg_weight: float = 0.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def _towers(self) -> list[Tower]:
        size = math.prod(self.ac_space.shape)
        return [
            self._tower("pi", "pi", (("dense", size), ("dense_1", size))),
            self._tower("value", "values_fn/vf", (("vf", 1),)),
            *(self._tower(name, f"values_fn/{name}", ((name, 1),), action_at=0) for name in ("qf1", "qf2")),
        ]


class FeedForwardPolicy(SACPolicy):
    """Without memory."""


class LstmPolicy(SACPolicy):
    """With a memory of any kind for the actor, and another for the critics."""

    recurrent = True


MlpPolicy, LnMlpPolicy, CnnPolicy, LnCnnPolicy, MlpLstmPolicy, CnnLstmPolicy = named_policies(
    FeedForwardPolicy, LstmPolicy
)
