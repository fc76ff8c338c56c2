"""What the engine needs of a policy, and the names that policies are saved under."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

import numpy as np
from gymnasium import Space

from ..network.architecture import NetworkOptions
from ..network.bound import BoundNetwork
from ..network.definition import Network


class Policy(Protocol):
    """`common.policies.ActorCriticPolicy` implements it, and explains the members."""

    recurrent: ClassVar[bool]
    n_env: int
    n_batch: int | None
    asks_for_separate_critic: bool | None
    ignored_keys: Sequence[str]
    bound_network: BoundNetwork

    def __init__(
        self, sess: None, ob_space: Space, ac_space: Space, n_env: int, n_steps: int, n_batch: int, **kwargs: object
    ) -> None: ...

    @property
    def _overrides_step(self) -> bool:
        """If so, rollouts call its `step` in place of the compiled network."""

    def network_for(self, options: NetworkOptions) -> Network: ...

    def initial_state_for(self, rows: int) -> np.ndarray | None: ...

    def draw_from(self, make_generator: Callable[[], np.random.Generator]) -> None: ...

    def _public_name(self, name: str) -> str:
        """Upstream's name of a parameter."""


POLICIES: dict[tuple[str, str], type] = {}  # by the package whose algorithms take the class, and by name
