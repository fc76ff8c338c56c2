"""What happens to the tests on the real library where it cannot be built."""

import os
import subprocess
import sys

import pytest

from tests.support.mpi import ROOT


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 error")])
def test_missing_micromamba_is_a_skip_except_in_ci(tmp_path, ci, outcome):
    (tmp_path / "test_it.py").write_text("def test_it(upstream_python): pass\n")
    empty = str(tmp_path)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", "-p", "tests.support.upstream"],
        cwd=tmp_path,
        env={**os.environ, "CI": ci, "PATH": empty, "HOME": empty, "XDG_CACHE_HOME": empty, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert outcome in result.stdout
    assert "micromamba is not on PATH" in result.stdout
