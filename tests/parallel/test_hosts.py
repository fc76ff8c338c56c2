import json
from pathlib import Path

import pytest

from tests.parallel.hosts import CannotMakeHosts, two_hosts
from tests.support.mpi import mpirun


@pytest.fixture
def hosts():
    try:
        with two_hosts() as made:
            yield made
    except CannotMakeHosts as error:
        pytest.skip(str(error))


def test_a_job_trains_and_resumes_across_two_hosts(hosts, tmp_path):
    result = mpirun(2, Path(__file__).parent / "scripts" / "across_hosts.py", tmp_path, launcher=hosts.launcher)
    assert result.returncode == 0, result.stderr
    first, second = json.loads(result.stdout.splitlines()[-1])
    assert first["network"] != second["network"]
    assert first["neighbours"] == second["neighbours"] == 0
    assert len({*first["states"], *second["states"]}) == 1
    assert result.stderr.count("Stopped by SIGTERM") == 1
    assert hosts.bytes_sent() > 2 * first["gradient_bytes"]
