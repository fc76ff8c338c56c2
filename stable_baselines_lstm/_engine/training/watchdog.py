"""A thread that notices a stuck environment. It looks at the stack, so a step that is not stuck pays nothing."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from gymnasium.vector import SyncVectorEnv

from ..envs.adapter import EnvAdapter
from ..envs.watched import ENVIRONMENT_CALLS, RemoteEnv
from ..parallel.errors import StallError
from .signals import Signals

REPORT_SECONDS = 300.0
GRACE_SECONDS = 10.0  # that a signal leaves a step before it is interrupted, and then before the process ends
_LOOK_SECONDS = 0.25
_INTERRUPT = getattr(signal, "SIGURG", None)  # which hardly any program uses


class Watchdog:
    def __init__(self, timeout: float | None, rank: int, signals: Signals) -> None:
        self._timeout = timeout
        self._rank = rank
        self._signals = signals
        self._learner = threading.get_ident()
        self._over = threading.Event()
        self._verdict: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._can_interrupt = _INTERRUPT is not None and threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGURG, self._raise) if self._can_interrupt else None
        thread = threading.Thread(target=self._watch, daemon=True)
        self._wind_up()
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join()
            if self._timeout is not None:
                faulthandler.cancel_dump_traceback_later()
            if self._can_interrupt:
                signal.signal(signal.SIGURG, signal.SIG_DFL if previous is None else previous)

    def _watch(self) -> None:
        call = None
        since = 0.0
        signalled = None
        has_reported = False
        while not self._over.wait(_LOOK_SECONDS):
            stack = self._stack()
            now = time.monotonic()
            if (latest := _call_in(stack)) is not call:
                call = latest
                since = now
                has_reported = False
            signalled = signalled or (now if self._signals.received else None)
            self._wind_up()
            if signalled and now - signalled > GRACE_SECONDS and self._signals.is_excusing:
                self._interrupt(
                    self._words(stack, now - signalled, "after a signal"), 128 + (self._signals.received or 0)
                )
            elif call is not None and self._timeout is not None and now - since > self._timeout:
                self._interrupt(self._words(stack, now - since, f"with stall_timeout={self._timeout:g}"), 1)
            elif call is not None and now - since > REPORT_SECONDS and not has_reported:
                has_reported = True
                _say(self._words(stack, now - since, "and goes on waiting, since learn has no shorter stall_timeout"))

    def _wind_up(self) -> None:
        """Native code that holds the interpreter's lock stops this thread too, but not Python's own timer."""
        if self._timeout is not None or self._signals.received:
            patience = 0 if self._signals.received else self._timeout or 0
            faulthandler.dump_traceback_later(patience + 2 * GRACE_SECONDS, exit=True, file=2)

    def _interrupt(self, words: str, status: int) -> None:
        """Raise inside the stuck call, so that a checkpoint is written. If the call goes on, end the process."""
        _say(words)
        self._verdict = words.partition("\n")[0].removesuffix(":")
        stuck = _call_in(self._stack())
        if self._can_interrupt:
            signal.pthread_kill(self._learner, signal.SIGURG)
        if not self._over.wait(GRACE_SECONDS):
            is_there = _call_in(self._stack()) is stuck if stuck is not None else self._signals.is_excusing
            if is_there:
                _say(f"rank {self._rank} could not be interrupted, so it ends here; the last checkpoint is intact")
                os._exit(status)

    def _raise(self, _number: int, _frame: FrameType | None) -> None:
        verdict = self._verdict
        self._verdict = None
        if verdict is not None:
            raise StallError(verdict)

    def _stack(self) -> list[FrameType]:
        """The outermost first."""
        return [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._learner])][::-1]

    def _words(self, stack: list[FrameType], seconds: float, circumstance: str) -> str:
        call = _call_in(stack)
        who = "a callback" if call is None else "an environment"
        for frame in [] if call is None else stack[stack.index(call) :]:
            owner = frame.f_locals.get("self")
            if isinstance(owner, EnvAdapter | RemoteEnv):
                who = f"environment {owner.index}"
            elif isinstance(owner, SyncVectorEnv) and "i" in frame.f_locals:
                who = f"environment {frame.f_locals['i']}"
        owners = (frame.f_locals.get("self") for frame in reversed(stack))
        if worker := next((owner for owner in owners if isinstance(owner, RemoteEnv)), None):
            worker.show_stack()
        where = "".join(traceback.format_stack(stack[-1], limit=6))
        return f"rank {self._rank} has waited {seconds:.0f} s for {who}, {circumstance}:\n{where}"


def _call_in(stack: list[FrameType]) -> FrameType | None:
    """A frame that lasts as long as one call of the environments."""
    return next((frame for frame in reversed(stack) if frame.f_code in ENVIRONMENT_CALLS), None)


def _say(text: str) -> None:
    with suppress(OSError, ValueError):
        print(text, file=sys.stderr, flush=True)
