import os

import pytest

from tests.support.mpi import ROOT, mpirun

NEW_VARIABLES = """
import os, runpy, sys
import gymnasium, stable_baselines_lstm
sys.path.insert(0, os.path.dirname(sys.argv[1]))
before = set(os.environ)
runpy.run_path(sys.argv[1])
print(sorted(set(os.environ) - before))
"""


@pytest.mark.parametrize("script", ["speed/compare.py", "scaling.py", "patched_upstream.py"])
def test_a_benchmark_takes_the_tests_helpers_without_their_settings(script):
    """The tests let waiting ranks sleep, for one, which slows every message."""
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    job = mpirun(None, "-c", NEW_VARIABLES, ROOT / "benchmarks" / script, env=bare)
    assert job.stdout == "[]\n", job.stderr
