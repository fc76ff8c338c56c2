"""Turn the first SIGTERM or Ctrl-C into a flag, so that the loop can stop at a point of its own choosing."""

import faulthandler
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, PIPE
from types import FrameType

from ..parallel.errors import Interrupted, SharedError, Terminated

# One signal often comes twice: from a scheduler or `timeout` to every process, and again as a launcher relays it.
_ECHO_SECONDS = 0.25
DEAF_SECONDS = 20.0


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self.is_excusing = False

    @contextmanager
    def watching(self, checkpointing: bool, several_ranks: bool) -> Iterator[None]:
        """A block that ends normally has not obeyed its signal, which then goes to the script's own handler."""
        numbers = _worth_watching(checkpointing, several_ranks)
        if not numbers:
            yield
            return
        with ExitStack() as restorations, _exiting_on_repeat(numbers):
            for number in numbers:
                previous = signal.signal(number, self._note)
                restorations.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
            _to_undo_in_children.append(restorations)
            try:
                yield
            finally:
                _to_undo_in_children.remove(restorations)
        if self.received is not None:
            signal.raise_signal(self.received)

    @contextmanager
    def excusing_errors(self) -> Iterator[None]:
        """A signal to the whole process group also ends whatever processes the environments have."""
        self.is_excusing = True
        try:
            yield
        except Exception:
            if self.received is None:
                raise
        finally:
            self.is_excusing = False

    def _note(self, number: int, _frame: FrameType | None) -> None:
        self.received = self.received or number


def error_for(number: int) -> SharedError:
    return Interrupted() if number == signal.SIGINT else Terminated(128 + number)


def _worth_watching(checkpointing: bool, several_ranks: bool) -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    if checkpointing:
        return [signal.SIGINT, signal.SIGTERM]
    # So that all ranks raise together, and a script can catch it and save.
    return [signal.SIGINT] if several_ranks and signal.getsignal(signal.SIGINT) is signal.default_int_handler else []


@contextmanager
def _exiting_on_repeat(numbers: list[int]) -> Iterator[None]:
    """A thread hears of each signal, since handlers wait for as long as the main thread is stuck in native code."""
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    previous = signal.set_wakeup_fd(theirs.fileno())

    first = math.inf

    def listen() -> None:
        nonlocal first
        # The note is taken only once the timer is set, so that it or `_killed_if_deaf` acts wherever this thread stops.
        while (heard := ours.recv(1, socket.MSG_PEEK)) not in (b"", b"\0"):
            if heard[0] in numbers:
                faulthandler.dump_traceback_later(DEAF_SECONDS, exit=True, file=2)  # unless the watchdog still runs
            ours.recv(1)
            if heard[0] in numbers:
                first = min(first, time.monotonic())
                if time.monotonic() - first > _ECHO_SECONDS:
                    os._exit(128 + heard[0])
            elif previous != -1:  # an event loop's own signal
                with suppress(OSError):
                    os.write(previous, heard)

    listener = threading.Thread(target=listen, daemon=True)
    process = os.getpid()
    listener.start()
    with ours, theirs, _killed_if_deaf(ours):
        try:
            yield
        finally:
            if os.getpid() == process:
                signal.set_wakeup_fd(previous)
                theirs.send(b"\0")
                listener.join()
                if first < math.inf:
                    faulthandler.cancel_dump_traceback_later()


# Native code that holds the interpreter's lock stops every thread, so only another process can act.
_EXECUTIONER = """
import os, select, signal, sys
heard, parent = int(sys.argv[1]), os.getppid()
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
while 0 not in select.select([0, heard], [], [])[0] and os.getppid() == parent:
    if not select.select([0], [], [], float(sys.argv[2]))[0] and select.select([heard], [], [], 0)[0]:
        os.kill(parent, signal.SIGKILL)
"""


@contextmanager
def _killed_if_deaf(heard: socket.socket) -> Iterator[None]:
    """End this process if the note of a signal lies unread for long."""
    if sys.platform == "win32":
        yield
        return
    command = [sys.executable, "-ISc", _EXECUTIONER, str(heard.fileno()), str(DEAF_SECONDS)]
    helper = subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, pass_fds=[heard.fileno()])
    process = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == process:
            helper.kill()
            helper.communicate()


def _undo_in_child() -> None:
    """A process that a callback forks must end on SIGTERM, or a `multiprocessing.Pool` would wait for it for ever."""
    for restorations in reversed(_to_undo_in_children):
        signal.set_wakeup_fd(-1)
        restorations.close()


_to_undo_in_children: list[ExitStack] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_undo_in_child)
