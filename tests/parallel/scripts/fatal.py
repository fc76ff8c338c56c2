"""Rank 1 meets the fault that the first argument names. Rank 0 would train for ever."""

import os
import signal
import sys
import time
from functools import partial

from stable_baselines_lstm._engine.parallel.launcher import launcher_rank
from stable_baselines_lstm.common.vec_env import SubprocVecEnv
from tests.training.tiny import At, Walk, do_without_tensorflow, send, throw, tiny, walks

IN_A_STEP = {
    "exception": throw(ZeroDivisionError("the simulator broke")),
    "exit": lambda _: sys.exit(0),
    "kill": send(signal.SIGKILL),
}


def main(fault, folder=None):
    do_without_tensorflow()
    is_faulty = launcher_rank() == 1
    env = None
    options = {}
    if fault == "exit before its part":
        from mpi4py import MPI

        options["comm"] = MPI.COMM_WORLD.Split(launcher_rank() // 2)
        if launcher_rank() == 2:
            return
    if is_faulty and fault == "exception before":
        raise ZeroDivisionError("the simulator broke")
    if is_faulty and fault.startswith("exit before"):
        sys.exit(0)
    if is_faulty and fault in IN_A_STEP:
        env = walks({3: IN_A_STEP[fault]})
    if is_faulty and fault == "worker":
        env = SubprocVecEnv([Walk, partial(Walk, {3: send(signal.SIGKILL)})])
    if fault == "unknown launcher":
        from mpi4py import MPI

        del os.environ["PMI_SIZE"], os.environ["PMI_RANK"]
    if fault == "preemption":
        slowly = [At(1, lambda _: print("learning", flush=True)), lambda *_: time.sleep(0.001)]
        tiny(timesteps_per_actorbatch=1000).learn(1e99, slowly, checkpoint_dir=folder)
    tiny(env=env, **options).learn(1e99)


if __name__ == "__main__":
    main(*sys.argv[1:])
