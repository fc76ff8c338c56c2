"""Marks the code that calls a user's environments, so that the watchdog can time those calls at no cost to a step."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

SomeClass = TypeVar("SomeClass", bound=type)
SomeFunction = TypeVar("SomeFunction", bound=Callable[..., object])

ENVIRONMENT_CALLS: set[CodeType] = set()


def watched(cls: SomeClass) -> SomeClass:
    """A class decorator. While one of its methods runs, the process counts as waiting for an environment."""
    ENVIRONMENT_CALLS.update(method.__code__ for _, method in inspect.getmembers(cls, inspect.isfunction))
    return cls


def watched_call(method: SomeFunction) -> SomeFunction:
    """The same for one method."""
    ENVIRONMENT_CALLS.add(method.__code__)
    return method


class RemoteEnv(ABC):
    """An environment that runs in another process."""

    index: int

    @abstractmethod
    def show_stack(self) -> None:
        """Make that process print where it is."""
