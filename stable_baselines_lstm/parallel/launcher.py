"""What `mpirun` says about this process, read without importing MPI, since that import can itself block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "HYDRA_", "HYDI_", "MPI_LOCAL")
_PARENT_RANK = "SB_LSTM_PARENT_RANK"
_PARENT_SIZE = "SB_LSTM_PARENT_SIZE"
_RANK_PROCESS = "SB_LSTM_RANK_PROCESS"


def _first_number(names: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), default)


def launcher_rank() -> int:
    """This process's rank, or that of the rank which started it; 0 without a launcher."""
    return _first_number((*_RANK_VARIABLES, _PARENT_RANK, "SLURM_PROCID"), 0)


def launcher_size() -> int:
    """How many ranks the launcher started; 1 without one."""
    return _first_number((*_SIZE_VARIABLES, _PARENT_SIZE, "SLURM_STEP_NUM_TASKS"), 1)


def launcher_offers_mpi() -> bool:
    """A bare `srun` starts several processes, but gives them no way to join up."""
    return any(name in os.environ for name in _RANK_VARIABLES)


def ranks_on_this_host() -> int:
    return _first_number(("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"), launcher_size())


def is_one_of_several_ranks() -> bool:
    """False too in a rank's children, which inherit its variables but are no part of the job."""
    if launcher_size() == 1 or _PARENT_RANK in os.environ:
        return False
    return os.environ.setdefault(_RANK_PROCESS, str(os.getpid())) == str(os.getpid())


@contextmanager
def outside_launcher() -> Iterator[None]:
    """Hide the launcher from children started meanwhile, which would crash on importing `mpi4py.MPI`."""
    added = {_PARENT_RANK: str(launcher_rank()), _PARENT_SIZE: str(launcher_size())}
    hidden = {name: value for name, value in os.environ.items() if name.startswith(_LAUNCHER_PREFIXES) or name in added}
    for name in hidden:
        del os.environ[name]
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        os.environ.update(hidden)
