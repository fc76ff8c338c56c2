"""What `mpirun` says about this process, read without importing MPI, since that import can itself block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "PRTE_", "HYDRA_", "HYDI_", "MPI_LOCAL")
_PARENT_RANK = "SB_LSTM_PARENT_RANK"
_PARENT_SIZE = "SB_LSTM_PARENT_SIZE"
_RANK_PROCESS = "SB_LSTM_RANK_PROCESS"
# Each launcher's variables for the rank and the size. One that runs inside another inherits that one's, so the
# likeliest to be innermost come first.
_WITH_MPI = (("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_ID", ""), ("PMI_RANK", "PMI_SIZE"))
_WITHOUT_MPI = ((_PARENT_RANK, _PARENT_SIZE), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"))


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else None


def _place() -> tuple[int, int | None]:
    """The rank and the size, according to the first launcher that does not say that this process is alone."""
    # PMIx has no variable for the size. Slurm's is right unless Open MPI's `prterun` has started the ranks.
    by_srun = "PRTE_LAUNCHED" not in os.environ and _number("PMIX_RANK") == _number("SLURM_PROCID")
    pmix = ("PMIX_RANK", "SLURM_STEP_NUM_TASKS" if by_srun else "OMPI_COMM_WORLD_SIZE")
    for names in (*_WITH_MPI, pmix, *_WITHOUT_MPI):
        rank, size = map(_number, names)
        if names[0] == "SLURM_PROCID":
            size = size or 1  # a batch script has a rank too, but is no step
        if (rank is not None or size is not None) and size != 1:
            return rank or 0, size
    return 0, 1


def launcher_rank() -> int:
    """This process's rank, or that of the rank which started it; 0 without a launcher."""
    return _place()[0]


def launcher_size() -> int | None:
    """How many ranks the launcher started: 1 without a launcher, and None if it does not tell."""
    return _place()[1]


def launcher_offers_mpi() -> bool:
    """A bare `srun` starts several processes, but gives them no way to join up."""
    return any(name in os.environ for name in ("PMIX_RANK", *(rank for rank, _ in _WITH_MPI)))


def ranks_on_this_host() -> int:
    return _number("OMPI_COMM_WORLD_LOCAL_SIZE") or _number("MPI_LOCALNRANKS") or launcher_size() or 1


def rank_on_this_host() -> int:
    numbers = map(_number, ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"))
    return next((number for number in numbers if number is not None), launcher_rank())


def may_be_one_of_several_ranks() -> bool:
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
