"""Compiled code outlives its process."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.mpi import mpirun
from tests.training.tiny import names_in

SCRIPT = Path(__file__).parent / "scripts" / "again.py"


def reports(folder, ranks=None, *arguments):
    job = mpirun(ranks, SCRIPT, *arguments, env=os.environ | {"SB_LSTM_CACHE": str(folder)})
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """Of two ranks, which write the same files at the same time."""
    folder = tmp_path_factory.mktemp("code")
    return folder, reports(folder, 2)


def test_the_second_run_imports_no_tensorflow_and_gives_the_same_bits(first_run):
    folder, first = first_run
    assert any(one["traced"] for one in first)
    assert all(name.endswith(".code") for name in names_in(folder))
    assert reports(folder, 2) == [one | {"traced": False} for one in first]


def test_a_rank_that_finds_a_file_damaged_compiles_it_and_stays_in_step(first_run, tmp_path):
    folder, first = first_run
    own = shutil.copytree(folder, tmp_path / "own")
    largest = max(own.iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100])
    assert reports(folder, 2, own) == [first[0] | {"traced": False}, first[1] | {"traced": True}]
    assert [one["traced"] for one in reports(own)] == [False]
