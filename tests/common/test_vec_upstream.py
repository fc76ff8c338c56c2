"""One script, run on the real Stable Baselines and then on this library."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCENARIO = Path(__file__).parent / "upstream_scripts" / "vec_scenario.py"


def run(python, package, folder):
    result = subprocess.run([python, SCENARIO, package, folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


# One test, so that upstream is imported once however the tests are spread over processes.
def test_signatures_numbers_and_files_match_upstream(upstream_python, tmp_path):
    theirs = run(upstream_python, "stable_baselines", tmp_path)
    ours = run(sys.executable, "stable_baselines_lstm", tmp_path)

    assert len(theirs["signatures"]) > 150
    assert {name: ours["signatures"].get(name) for name in theirs["signatures"]} == theirs["signatures"]

    assert ours["numbers"].keys() == theirs["numbers"].keys()
    # OpenCV's releases round a few grey pixels differently.
    assert np.array(ours["numbers"].pop("warp")) == pytest.approx(np.array(theirs["numbers"].pop("warp")), abs=1)
    for name, expected in theirs["numbers"].items():
        # Upstream takes a batch's mean and variance in float32.
        np.testing.assert_allclose(ours["numbers"][name], expected, rtol=2e-5, atol=2e-5, err_msg=name)
