"""A run for the tests to send signals to. It says when it has reached the moment that they wait for."""

import ctypes
import os
import signal
import sys
import time

from stable_baselines_lstm.common.vec_env import SubprocVecEnv
from tests.training.tiny import BATCH, At, Walk, do_without_tensorflow, send, tiny


def announce_and_wait(_):
    print("ready", flush=True)
    time.sleep(0.2)


def get_stuck(_):
    """In native code, where no handler of Python's runs."""
    library = ctypes.CDLL(None)
    mutex = ctypes.create_string_buffer(64)
    library.pthread_mutex_lock(mutex)
    print("ready", flush=True)
    library.pthread_mutex_lock(mutex)


def die_in_next_save(_):
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)


def main(mode, folder):
    do_without_tensorflow()
    callbacks = {
        "workers": [At(1, announce_and_wait) for _ in range(10)],
        "stuck": At(1, get_stuck),
        "killed": [At(1, die_in_next_save), At(1, send(signal.SIGTERM))],
    }
    env = SubprocVecEnv([Walk, Walk]) if mode == "workers" else None
    tiny(env=env).learn(5 * BATCH, callbacks[mode], checkpoint_dir=folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
