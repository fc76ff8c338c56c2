"""Commands of our own, in processes side by side."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_POLL_SECONDS = 0.05


class Children:
    def __init__(self) -> None:
        self.running: dict[Any, subprocess.Popen[bytes]] = {}

    def start(self, name: Any, *words: object, output: Any = None) -> None:
        command = [sys.executable, "-m", __name__.partition(".")[0], *map(str, words)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        self.running[name] = subprocess.Popen(command, **streams)

    def wait_for_one(self) -> tuple[Any, int]:
        """Its name and its exit status."""
        while True:
            for name, child in self.running.items():
                if child.poll() is not None:
                    return name, self.running.pop(name).returncode
            time.sleep(_POLL_SECONDS)


@contextmanager
def children() -> Iterator[Children]:
    """If we are stopped they are too, and we wait while they write their checkpoints."""
    group = Children()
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
