"""Turn the first SIGTERM or Ctrl-C into a flag, so that the loop can stop at a point of its own choosing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..parallel.errors import Interrupted, SharedError, Terminated


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None

    @contextmanager
    def watching(self, checkpointing: bool, several_ranks: bool) -> Iterator[None]:
        numbers = []
        if checkpointing:
            numbers = [signal.SIGINT, signal.SIGTERM]
        elif several_ranks and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            numbers = [signal.SIGINT]  # so that all ranks raise together, and a script can catch it and save
        if threading.current_thread() is not threading.main_thread():
            numbers = []

        def note(number: int, _frame: Any) -> None:
            self.received = number
            for watched in numbers:  # the system's own handling ends the process even where Python is stuck
                signal.signal(watched, signal.SIG_DFL)

        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


def error_for(number: int) -> SharedError:
    return Interrupted() if number == signal.SIGINT else Terminated(128 + number)
