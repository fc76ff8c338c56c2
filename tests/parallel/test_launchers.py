"""Either one job forms, or every rank refuses. Open MPI's launchers are the real ones, from conda-forge."""

import os
from pathlib import Path

import pytest

from stable_baselines_lstm._engine.parallel import launcher
from tests.support.marks import thorough
from tests.support.mpi import MPIRUN, mpirun

WHO = Path(__file__).parent / "scripts" / "who.py"
SRUN = {"PMI_RANK": "0", "PMI_SIZE": "1", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}


def run(open_mpi, name, library, inherited, ranks=2):
    words = {"pmi-port": [MPIRUN, "-pmi-port"], "hydra": [MPIRUN]}.get(name)
    words = words or [open_mpi / "bin" / name, "--allow-run-as-root", "--map-by", ":OVERSUBSCRIBE"]
    chosen = {"MPI4PY_LIBMPI": str(open_mpi / "lib" / "libmpi.so.40")} if library == "Open MPI" else {}
    return mpirun(ranks, WHO, launcher=words, env=os.environ | inherited | chosen, timeout=90)


OWN = [("mpirun", "Open MPI"), ("prterun", "Open MPI"), ("pmi-port", "MPICH"), ("hydra", "MPICH")]


@pytest.mark.parametrize("inherited", [thorough({}), SRUN], ids=["alone", "in srun"])
@pytest.mark.parametrize(("name", "library"), OWN)
def test_a_launcher_and_its_own_library_form_one_job(open_mpi, name, library, inherited):
    result = run(open_mpi, name, library, inherited)
    assert sorted(result.stdout.splitlines()) == ["0 0 2", "1 1 2"], result.stderr


@pytest.mark.parametrize(("name", "library"), OWN[1:3])
def test_one_rank_of_a_launcher_that_tells_no_size_trains_alone(open_mpi, name, library):
    assert run(open_mpi, name, library, {}, ranks=1).stdout == "0 0 1\n"


@pytest.mark.parametrize(("name", "library"), [("mpirun", "MPICH"), ("prterun", "MPICH"), ("pmi-port", "Open MPI")])
def test_with_another_library_no_rank_trains(open_mpi, name, library):
    result = run(open_mpi, name, library, SRUN)
    assert result.returncode and "0 1" not in result.stdout and "the launcher started" in result.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, (0, 1)),
        ({"SLURM_PROCID": "0"}, (0, 1)),
        ({"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "3", "PMIX_RANK": "2"}, (2, 3)),
        (SRUN | {"PMIX_RANK": "0"}, (0, 1)),
        (SRUN | {"PMIX_RANK": "1"}, (1, None)),
        ({"PMIX_RANK": "0", "PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
    ],
)
def test_the_innermost_launcher_says_who_we_are(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert (launcher.launcher_rank(), launcher.launcher_size()) == expected
