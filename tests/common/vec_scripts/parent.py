"""Starts a worker, prints its process id, and then meets the fate that the first argument names."""

import ctypes
import os
import signal
import subprocess
import sys

from stable_baselines_lstm.common.vec_env import SubprocVecEnv
from tests.common.vec_toys import Counter


class Simulated(Counter):
    """Has a process of its own, as a simulator's environment does."""

    def __init__(self):
        super().__init__()
        self.simulator = subprocess.Popen(["sleep", "300"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def pids(self):
        assert self.simulator.poll() is None
        return os.getpid(), self.simulator.pid

    def step(self, action):
        if action == "freeze":
            print("frozen", flush=True)
            ctypes.PyDLL(None).sleep(300)  # holds the GIL
        return super().step(action)

    def close(self):
        self.simulator.terminate()
        print("closed", self.simulator.wait(), flush=True)


if __name__ == "__main__":
    fate, start_method = sys.argv[1:]
    venv = SubprocVecEnv([Simulated], start_method)
    print(*venv.env_method("pids")[0], flush=True)
    venv.reset()
    if fate == "signals":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
            os.killpg(0, number)
            os.kill(venv.processes[0].pid, number)  # as a batch system does
        venv.env_method("nap", 0.7)
        venv.env_method("pids")
    else:
        venv.step_async(["freeze"])
        if fate == "killed":
            venv.step_wait()
