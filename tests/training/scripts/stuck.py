"""Environment 1 of the last rank stops answering in its third rollout. usage: stuck.py HOW FOLDER [STALL_TIMEOUT]"""

import os
import sys
import time
from contextlib import suppress
from functools import partial

from stable_baselines_lstm._engine.parallel.group import join
from stable_baselines_lstm._engine.training import signals, watchdog
from stable_baselines_lstm.common.vec_env import SubprocVecEnv
from tests.training.tiny import HORIZON, Walk, tiny, walks


def wait_for_the_simulator(how, _):
    os.write(1, b"stuck\n")
    while how == "deaf":
        with suppress(Exception):
            time.sleep(1000)
    sum(range(10**15)) if how == "holding the lock" else time.sleep(1000)


def main(how, folder, timeout=None):
    watchdog.GRACE_SECONDS = 2
    signals.DEAF_SECONDS = 4
    group = join()
    mishaps = {2 * HORIZON + 3: partial(wait_for_the_simulator, how)} if group.rank == group.size - 1 else {}
    env = SubprocVecEnv([Walk, partial(Walk, mishaps)]) if how == "in a worker" else walks(mishaps)
    tiny(env=env).learn(1e99, checkpoint_dir=folder, stall_timeout=timeout and float(timeout))


if __name__ == "__main__":
    main(*sys.argv[1:])
