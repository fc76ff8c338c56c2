import re

import pytest

from tests.support.mpi import ROOT, mpirun

# With the most lines that each may have.
EXAMPLES = {"minimal_gru": 40, "next_observation_loss": 40, "reinforce": 40, "soft_q_learning": 80}
PATHS = [ROOT / "examples" / f"{name}.py" for name in EXAMPLES]


@pytest.mark.thorough
def test_each_learns_the_cue_on_two_ranks():
    """In one job, which imports TensorFlow once."""
    result = mpirun(2, "-c", "import runpy, sys\nfor x in sys.argv[1:]: runpy.run_path(x, run_name='__main__')", *PATHS)
    assert result.returncode == 0, result.stderr
    scores = [float(x) for x in re.findall(r"return (\S+)", result.stdout)]
    assert len(scores) == len(EXAMPLES) and min(scores) >= 0.95, result.stdout


@pytest.mark.parametrize("example", PATHS, ids=lambda path: path.stem)
def test_it_is_short_and_uses_public_names(example):
    text = example.read_text()
    assert len(text.splitlines()) <= EXAMPLES[example.stem] and not re.search(r"[. ]_[a-z]", text)
