"""Faults in and around worker processes, each injected for real."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from stable_baselines_lstm.common.vec_env import AlreadySteppingError, NotSteppingError, SubprocVecEnv
from tests.common.vec_toys import Counter
from tests.support.mpi import finish, launch

PARENT = Path(__file__).parent / "vec_scripts" / "parent.py"
pytestmark = pytest.mark.timeout(90)


class Awkward(Exception):
    """Cannot be unpickled."""

    def __init__(self, left, right):
        super().__init__(f"{left} and {right}")


class Faulty(Counter):
    def step(self, action):
        if action == "nap":
            self.nap(300)
        if action == "die":
            self.die()
        if action == "raise":
            raise Awkward(1, 2)
        return super().step(action)


@pytest.fixture
def venv():
    venv = SubprocVecEnv([Faulty] * 2)
    venv.reset()
    yield venv
    venv.close()
    assert not any(process.is_alive() for process in venv.processes)


def wait_until_gone(pids):
    def running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
        return state and not state.startswith("Z")

    while any(map(running, pids)):
        time.sleep(0.1)


def test_a_workers_exception_arrives_with_its_traceback_and_leaves_the_others_in_step(venv):
    with pytest.raises(KeyError, match="lost") as caught:
        venv.env_method("fail", KeyError("lost"), indices=1)
    assert "environment 1" in str(caught.value.__cause__) and "in fail" in str(caught.value.__cause__)
    with pytest.raises(RuntimeError, match="Awkward: 1 and 2"):
        venv.step(["raise", 0])
    assert venv.step([0, 0])[1].tolist() == [1, 2]


def test_a_death_is_noticed_even_while_another_worker_is_stuck(venv):
    with pytest.raises(RuntimeError, match=r"environment 1 died \(exit status 3\)"):
        venv.step(["nap", "die"])


def test_a_killed_worker_is_named(venv):
    venv.processes[0].kill()
    with pytest.raises(RuntimeError, match=r"environment 0 died \(signal 9"):
        venv.step([0, 0])


def test_calls_out_of_order_are_refused_and_an_interrupted_one_is_survived(venv):
    with pytest.raises(NotSteppingError):
        venv.step_wait()
    venv.step_async([0, 0])
    with pytest.raises(AlreadySteppingError):
        venv.get_attr("length")
    assert venv.reset().tolist() == [[0, 2]] * 2

    class Stop(BaseException):
        pass

    def interrupt(*_):
        raise Stop

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(Stop):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            venv.env_method("nap", 1.5)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert venv.get_attr("length") == [3, 3]
    venv.close()
    with pytest.raises(RuntimeError, match="closed"):
        venv.reset()


def test_a_failure_to_make_an_environment_leaves_no_worker_behind():
    before = set(multiprocessing.active_children())
    with pytest.raises(ZeroDivisionError):
        SubprocVecEnv([Counter, lambda: 1 / 0])
    assert set(multiprocessing.active_children()) <= before


def test_a_factory_may_hold_multiprocessings_shared_values():
    context = multiprocessing.get_context("spawn")
    shared = context.Value("i", 0)
    queue = context.SimpleQueue()

    def make():
        shared.value = 5
        queue.put("made")
        return Counter()

    SubprocVecEnv([make]).close()
    assert (shared.value, queue.get()) == (5, "made")


def test_a_script_without_a_main_guard_is_told_so_however_large_its_factory(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "from stable_baselines_lstm.common.vec_env import SubprocVecEnv\nSubprocVecEnv([lambda data=bytes(10**7): 0])"
    )
    result = finish(launch(None, script), 60)
    assert result.returncode == 1
    assert "does the script keep its work under" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("start_method", ["spawn", "forkserver", "fork"])
def test_a_worker_and_its_simulator_survive_signals_and_are_closed_at_exit(start_method):
    result = finish(launch(None, PARENT, "signals", start_method, start_new_session=True), 60)
    assert result.returncode == 0, result.stderr
    pids, closing = result.stdout.splitlines()
    assert closing == "closed -15"
    wait_until_gone(pids.split())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread watches the parent, and needs the GIL")
@pytest.mark.parametrize("fate", ["exits", "killed"])
def test_a_frozen_worker_and_its_simulator_end_with_their_parent(fate):
    parent = launch(None, PARENT, fate, "spawn")
    pids = parent.stdout.readline().split()
    assert len(pids) == 2 and parent.stdout.readline() == "frozen\n"
    if fate == "killed":
        parent.kill()
    assert finish(parent, 60).returncode == {"exits": 0, "killed": -9}[fate]
    wait_until_gone(pids)
