"""Environments in processes of their own, which can be stepped one by one."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..aliases import Action, Nest, Observation
from .adapter import EnvStep
from .transition import Transition


class Answer(NamedTuple):
    """One worker's, to a step."""

    environment: int
    step: EnvStep
    mask: Nest  # of the observation in `step`; None if all actions are legal


class Workers(Protocol):
    def send_step(self, index: int, action: Action) -> None:
        """It must have answered its last one."""

    def answers(self, awaited: int) -> list[Answer]:
        """At least one, from any worker. A stall is put down to the `awaited` one."""

    def stack(self, observations: Sequence[Observation]) -> Observation: ...

    def combined(self, steps: Sequence[EnvStep]) -> Transition:
        """What stepping them all together would have given."""
