"""Faults that end a job, each in a job of its own. A hang would trip the timeout."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stable_baselines_lstm import PPO1
from tests.support.marks import thorough
from tests.support.mpi import finish, launch, mpirun, wait_for

FATAL = Path(__file__).parent / "scripts" / "fatal.py"
TIMEOUT = 90
TRACEBACK = ["rank 1 failed", "Traceback", "ZeroDivisionError: the simulator broke"]


@pytest.mark.parametrize(
    ("fault", "ranks", "messages"),
    [
        ("exception", 2, TRACEBACK),
        thorough("exit", 2, ["rank 1 failed", "SystemExit: 0"]),
        ("kill", 2, []),
        ("worker", 2, ["rank 1 failed", "the worker of environment 1 died (signal 9"]),
        thorough("exception before", 2, TRACEBACK),
        thorough("exit before", 2, ["RankMismatchError: rank 1 exited while other ranks were starting to learn"]),
        ("exit before its part", 3, ["RankMismatchError: rank 1 exited while other ranks were starting to learn"]),
        ("unknown launcher", 2, ["the MPI library sees 2 ranks", "comm=MPI.COMM_WORLD"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_ranks_fault_ends_the_job(fault, ranks, messages):
    result = mpirun(ranks, FATAL, fault, timeout=TIMEOUT)
    assert result.returncode != 0
    for message in messages:
        assert message in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_to_the_launcher_leaves_a_checkpoint(tmp_path, number):
    job = launch(2, FATAL, "preemption", tmp_path)
    wait_for(job, "learning")
    for opening in tmp_path.iterdir():
        opening.unlink()
    job.send_signal(number)
    result = finish(job, TIMEOUT)
    assert result.returncode != 0
    assert result.stderr.count(f"Stopped by {number.name}") == 1
    (checkpoint,) = tmp_path.iterdir()
    assert PPO1.load(checkpoint).timesteps_per_actorbatch == 1000


def test_the_launcher_of_another_mpi_is_an_error():
    # All that Open MPI's launcher shows to MPICH's library.
    variables = {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}
    result = mpirun(None, FATAL, "none", env=os.environ | variables, timeout=TIMEOUT)
    assert result.returncode != 0
    assert "the launcher started 2 ranks, but the MPI library (MPICH" in result.stderr


def test_a_launcher_with_no_mpi_library_says_what_to_install():
    result = mpirun(2, FATAL, "none", env=os.environ | {"MPI4PY_LIBMPI": "no-such-library"}, timeout=TIMEOUT)
    assert result.returncode != 0
    assert "found no MPI library; load your cluster's MPI, or in a clone" in result.stderr


def test_without_a_launcher_no_mpi_library_is_needed(tmp_path):
    script = """
import sys
from tests.training.tiny import BATCH, tiny
for name in ("PPO1", "DQN"):
    assert tiny(name).learn(BATCH, checkpoint_dir=name).num_timesteps == BATCH
assert "mpi4py.MPI" not in sys.modules
"""
    variables = os.environ | {"MPI4PY_LIBMPI": "no-such-library"}
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
