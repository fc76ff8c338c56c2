"""Commands of our own, in processes side by side."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._engine.parallel import host

_POLL_SECONDS = 0.05


class Children:
    """At most `places` at a time. Each takes its share of the cores, and the next GPU."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._place_of: dict[Any, int] = {}
        self.running: dict[Any, subprocess.Popen[bytes]] = {}

    def start(self, name: Any, *words: object, output: Any = None) -> None:
        command = [sys.executable, "-m", __name__.partition(".")[0], *map(str, words)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        self._place_of[name] = min(set(range(self._places)) - {self._place_of[other] for other in self.running})
        variables = os.environ | host.variables_for(self._place_of[name], self._places)
        self.running[name] = subprocess.Popen(command, env=variables, **streams)

    def wait_for_one(self) -> tuple[Any, int]:
        """Its name and its exit status."""
        while True:
            for name, child in self.running.items():
                if child.poll() is not None:
                    return name, self.running.pop(name).returncode
            time.sleep(_POLL_SECONDS)


@contextmanager
def children(places: int) -> Iterator[Children]:
    """If we are stopped they are too, and we wait while they write their checkpoints."""
    group = Children(places)
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)) if is_main else None
    try:
        yield group
    finally:
        for child in group.running.values():
            child.terminate()
        for child in group.running.values():
            child.wait()
        if is_main:
            signal.signal(signal.SIGTERM, before)
