import runpy
import sys

import pytest

from tests.extending.test_examples import EXAMPLES
from tests.support.mpi import ROOT

REPORTS = {
    "blindfold_tic_tac_toe": "of 500 games: ",
    "curiosity": " of 64 cells",
    "dispatcher": "a shift pays ",
    "diverse_peers": "the policies open the doors ",
    "minigrid_memory": " of 100 episodes",
}


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.thorough
def test_an_example_trains_for_a_few_steps_and_reports(name, monkeypatch, tmp_path, capsys):
    script = str(ROOT / "examples" / f"{name}.py")
    monkeypatch.setattr(sys, "argv", [script, "100"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script, run_name="__main__")
    assert REPORTS[name] in capsys.readouterr().out


def test_no_example_is_left_untested():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*REPORTS, *EXAMPLES}
