"""Marks the code that calls a user's environments, so that the watchdog can time those calls at no cost to a step."""

import inspect
from abc import ABC, abstractmethod
from types import CodeType
from typing import TypeVar

SomeClass = TypeVar("SomeClass", bound=type)

ENVIRONMENT_CALLS: set[CodeType] = set()


def watched(cls: SomeClass) -> SomeClass:
    """A class decorator. While one of its methods runs, the process counts as waiting for an environment."""
    ENVIRONMENT_CALLS.update(method.__code__ for _, method in inspect.getmembers(cls, inspect.isfunction))
    return cls


class RemoteEnv(ABC):
    """An environment that runs in another process."""

    index: int

    @abstractmethod
    def show_stack(self) -> None:
        """Make that process print where it is."""
