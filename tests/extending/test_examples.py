import re

import pytest

from tests.support.mpi import ROOT, mpirun

EXAMPLES = [ROOT / "examples" / f"{name}.py" for name in ("minimal_gru", "next_observation_loss", "reinforce")]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_it_learns_the_cue_on_two_ranks(example):
    result = mpirun(2, example)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) >= 0.95


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_it_is_short_and_uses_public_names(example):
    text = example.read_text()
    assert len(text.splitlines()) <= 40 and not re.search(r"[. ]_[a-z]", text)
