"""DQN's policies."""

from dataclasses import replace
from typing import Any

from .._engine import checks
from .._engine.network.architecture import FLAT
from .._engine.network.entities import ENTITIES
from .._engine.network.towers import Tower, numbered
from .._engine.parameters import Role
from ..common._tower_policies import TowerPolicy, named_policies
from ..common.policies import nature_cnn, register_policy

__all__ = [
    "CnnLstmPolicy",
    "CnnPolicy",
    "DQNPolicy",
    "FeedForwardPolicy",
    "LnCnnPolicy",
    "LnMlpPolicy",
    "LstmPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "nature_cnn",
    "register_policy",
]


class DQNPolicy(TowerPolicy):
    """Q for each action. With `dueling`, a second tower values the state (Wang et al. 2016)."""

    _family = "deepq"
    _actions = "greedy"

    def __init__(self, *args: Any, dueling: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dueling = checks.flag("dueling", dueling)
        self.n_actions = int(self.ac_space.n)
        if self._architecture.critic_only:
            raise ValueError("critic_only needs a critic, and DQN acts by its own; use ignore_keys")

    def _public_name(self, name: str) -> str:
        if name.startswith("target/"):
            name = "target_q_func/model/" + name.removeprefix("target/")
        return f"deepq/{name}"

    def _towers(self) -> list[Tower]:
        def tower(name: str, folder: str, widths: list[int]) -> Tower:
            *layers, output = ((numbered("fully_connected", index), width) for index, width in enumerate(widths))
            named = replace(self._tower(name, folder, (output,)), parts=("weights", "biases"))
            return replace(named, layers=tuple(layers), role=Role.POLICY, trunk="action_value")

        # As upstream's, the actions' values read a CNN's features directly.
        encoders = self._architecture.encoders
        is_direct = not self.recurrent and FLAT not in encoders and ENTITIES not in encoders
        hidden = [] if is_direct else self.layers
        towers = [tower("pi", "action_value", [*hidden, self.n_actions])]
        if self.dueling:
            towers.append(tower("baseline", "state_value", [*self.layers, 1]))
        return towers


class FeedForwardPolicy(DQNPolicy):
    """Without memory."""


class LstmPolicy(DQNPolicy):
    """With a memory of any kind."""

    recurrent = True


MlpPolicy, LnMlpPolicy, CnnPolicy, LnCnnPolicy, MlpLstmPolicy, CnnLstmPolicy = named_policies(
    FeedForwardPolicy, LstmPolicy
)
