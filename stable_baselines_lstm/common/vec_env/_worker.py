"""A child process that serves one environment, and the parent's handle on it."""

import faulthandler
import io
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import parent_process
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import cloudpickle

from ..._engine.alias import WorkerName
from ..._engine.aliases import Env
from ..._engine.envs.watched import RemoteEnv
from ._member import MemberEnv

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 3.0
_EXIT = b""


class WorkerTraceback(Exception):
    """The cause of an exception that was raised in a worker. Its message is the traceback there."""


class _Factory:
    """Carries the function that makes the environment to the child.

    It is pickled while the child starts, the only time when multiprocessing's locks and queues allow that. But it
    travels on our connection: a large one would block the start for ever if the child died while importing.
    """

    def __init__(self, make_env: Callable[[], Env] | None) -> None:
        self.make_env = make_env
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # multiprocessing's own reducers know how to hand over pipes and shared memory.
        reducers = ChainMap(cloudpickle.Pickler.dispatch_table, ForkingPickler(io.BytesIO()).dispatch_table)

        class Pickler(cloudpickle.Pickler):
            dispatch_table = reducers

        Pickler(file := io.BytesIO()).dump(self.make_env)
        self.pickled = file.getvalue()
        return _Factory, (None,)


class Worker(RemoteEnv):
    """The parent's end. Each `send` has one reply, which is dropped if the next `send` comes before its `receive`."""

    def __init__(self, context: Any, index: int, make_env: Callable[[], Env]) -> None:
        self.index = index
        self._factory = _Factory(make_env)
        self._connection, theirs = context.Pipe()
        with theirs:
            self.process = context.Process(
                target=_serve, name=WorkerName(f"environment-{index}"), args=(theirs, self._factory), daemon=True
            )
            self.process.start()
        self._has_replied = False
        self._owes_reply = False
        self._mid_message = False

    def make_env(self) -> None:
        """The first request, which `receive` completes."""
        self._write(self._factory.pickled or pickle.dumps(None))
        self._factory.pickled = None

    def send(self, method: str, arguments: tuple[object, ...]) -> None:
        if self._owes_reply:
            self._read([self])
        dumps = pickle.dumps if method == "take_step" else cloudpickle.dumps
        self._write(dumps((method, arguments)))

    def receive(self, team: Sequence["Worker"]) -> Any:
        """The result of the last request. The death of anyone in the `team` ends the wait."""
        result, failure = pickle.loads(self._read(team))
        if failure is None:
            return result
        pickled, summary, trace = failure
        try:
            error = pickle.loads(pickled)
        except Exception:
            error = RuntimeError(summary)
        raise error from WorkerTraceback(f"in the worker of environment {self.index}:\n{trace}")

    def wait_among(self, team: Sequence["Worker"]) -> list["Worker"]:
        """Those of the `team` whose replies have come, once one has. The watchdog names this worker meanwhile."""
        owing = {worker._connection: worker for worker in team if worker._owes_reply}
        while not (ready := wait(list(owing), _POLL_SECONDS)):
            _check_alive(team)
        return [owing[connection] for connection in ready]

    @property
    def ready(self) -> bool:
        """Whether it is alive and waiting for a request."""
        return not (self._owes_reply or self._mid_message) and self._alive()

    def _write(self, message: bytes) -> None:
        self._transfer(self._connection.send_bytes, message)
        self._owes_reply = True

    def _read(self, team: Sequence["Worker"]) -> bytes:
        # A death closes the pipe only if no process that the environment forked holds it open.
        while not self._mid_message and not self._connection.poll(_POLL_SECONDS):
            _check_alive(team)
        message = self._transfer(self._connection.recv_bytes)
        self._owes_reply = False
        self._has_replied = True
        return message

    def _transfer(self, operation: Callable[..., object], *arguments: bytes) -> Any:
        if self._mid_message:
            raise RuntimeError(f"a message to or from environment {self.index} was cut off; make a new SubprocVecEnv")
        self._mid_message = True
        try:
            result = operation(*arguments)
        except (EOFError, ConnectionError):
            self._mid_message = False
            raise self._death() from None
        self._mid_message = False
        return result

    def _alive(self) -> bool:
        if self.process.is_alive():
            return True
        # SIGTERM ends a fork server, whose living children are then reported with this status.
        if self.process.exitcode == 255 and sys.platform != "win32":
            with suppress(OSError):
                return os.getpgid(self.process.pid) == self.process.pid
        return False

    def _death(self) -> RuntimeError:
        self.process.join(_POLL_SECONDS)
        code = self.process.exitcode
        cause = f"signal {-code}, {signal.strsignal(-code)}" if code and code < 0 else f"exit status {code}"
        advice = "" if self._has_replied else '; does the script keep its work under `if __name__ == "__main__":`?'
        return RuntimeError(f"the worker of environment {self.index} died ({cause}){advice}")

    def show_stack(self) -> None:
        """Have the worker print where it is."""
        if hasattr(signal, "SIGURG"):
            with suppress(OSError):
                os.kill(self.process.pid, signal.SIGURG)

    def dismiss(self) -> None:
        with suppress(OSError):
            if not self._mid_message:
                self._connection.send_bytes(_EXIT)
        self._connection.close()

    def end_by(self, deadline: float) -> None:
        self.process.join(max(0.0, deadline - time.monotonic()))
        while self._alive() and time.monotonic() < deadline:
            time.sleep(0.02)
        if self._alive():
            if sys.platform != "win32":
                with suppress(OSError):  # its group, which it may not have made yet, holds any simulator it started
                    os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join()


def _check_alive(team: Sequence[Worker]) -> None:
    for worker in team:
        if not worker._alive():
            raise worker._death()


@contextmanager
def without_main_script() -> Iterator[None]:
    """Workers that start meanwhile do not import it. cloudpickle sends them its classes and functions by value."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def stop(workers: Sequence[Worker]) -> None:
    """Give the workers a moment to close their environments, and kill those that have not ended by then."""
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.dismiss()
    try:
        for worker in workers:
            worker.end_by(deadline)
    finally:  # also on Ctrl-C, after which nothing else would end them
        for worker in workers:
            worker.end_by(0)


class _Server:
    """The child's end. It answers requests by the methods of `MemberEnv`."""

    def __init__(self, factory: _Factory) -> None:
        self._factory = factory
        self._member: MemberEnv | None = None

    def answer(self, request: bytes) -> bytes:
        try:
            reply = self._run(pickle.loads(request)), None
            try:
                return pickle.dumps(reply)
            except (pickle.PicklingError, AttributeError):  # a lambda, or an instance of a local class
                return cloudpickle.dumps(reply)
        except Exception as error:
            pickled = b""
            with suppress(Exception):
                pickled = cloudpickle.dumps(error)
            return pickle.dumps((None, (pickled, f"{type(error).__name__}: {error}", traceback.format_exc())))

    def _run(self, request: Any) -> Any:
        if self._member is None:
            self._member = MemberEnv((self._factory.make_env or request)())
            return None
        member = self._member
        method, arguments = request
        if method == "close":
            self._member = None
        result = getattr(member, method)(*arguments)
        # The mask rides along, to save a round trip on every step.
        return (result, member.copy_of_masks()) if method == "take_step" else result

    def close(self) -> None:
        if self._member is not None:
            self._member.close()


def _serve(connection: Connection, factory: _Factory) -> None:
    _leave_signals_to_parent()
    _die_with_parent()
    server = _Server(factory)
    with suppress(EOFError, ConnectionError):
        while (request := connection.recv_bytes()) != _EXIT:
            connection.send_bytes(server.answer(request))
    server.close()


def _leave_signals_to_parent() -> None:
    """The parent answers SIGINT and SIGTERM with a checkpoint, for which it needs its environments."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # Not SIG_IGN, which a simulator that the environment starts would inherit.
        signal.signal(number, lambda *_: None)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGURG, file=2)
        os.setpgid(0, 0)  # so that a signal to the parent's group spares such a simulator too


def _die_with_parent() -> None:
    parent = parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    if sys.platform == "linux":
        import fcntl

        # The kernel kills our group when the parent's end of this pipe closes, even if native code holds the GIL.
        with suppress(OSError):
            fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, daemon=True).start()
