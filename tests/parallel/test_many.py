import json
import os
from pathlib import Path

import pytest

from tests.support.mpi import mpirun
from tests.training.tiny import BATCH

SCRIPT = Path(__file__).parent / "scripts" / "many.py"


def ended(ranks, *arguments, **variables):
    """The job, and the rollouts of all ranks, which must hold one model and have seen different episodes."""
    job = mpirun(ranks, SCRIPT, *arguments, env=os.environ | variables, timeout=400)
    assert job.stdout, job.stderr
    rollouts, fingerprints, seen = zip(*json.loads(job.stdout.splitlines()[0]), strict=True)
    assert len(set(rollouts)) == len(set(fingerprints)) == 1 and len(set(seen)) == ranks
    return job, rollouts[0]


@pytest.mark.thorough
def test_16_ranks_agree_stop_cleanly_and_resume_from_and_on_other_numbers(tmp_path):
    job, rollouts = ended(2, tmp_path, 2)  # which also leaves the code that 16 would otherwise each compile
    assert (job.returncode, rollouts) == (0, 2)
    job, rollouts = ended(16, tmp_path, 1000, STOP_AT=str(40 * BATCH))
    assert (job.returncode, rollouts) == (143, 2 + 2 * 16) and job.stderr.count("Stopped by SIGTERM") == 1
    job, rollouts = ended(5, tmp_path, 44)
    assert (job.returncode, rollouts) == (0, 44)


def test_each_rank_has_compiled_environments_of_its_own(tmp_path):
    job, rollouts = ended(2, tmp_path, 4, "compiled")
    assert (job.returncode, rollouts) == (0, 4)
