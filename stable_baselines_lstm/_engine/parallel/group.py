"""The processes that train one model. A lone process is a group of one, and needs no MPI library."""

import os
import sys
from types import ModuleType
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from .launcher import launcher_rank, launcher_size, may_be_one_of_several_ranks

T = TypeVar("T")


@runtime_checkable
class Communicator(Protocol):
    """What tells one of mpi4py's communicators, whose class cannot be imported without starting MPI."""

    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def Allreduce(self, sent: object, received: object, /) -> None: ...


def import_mpi() -> ModuleType:
    import mpi4py

    # MPICH aborts the process if it is started under a launcher that it cannot talk to, so we look first.
    is_put_off = "PMIX_NAMESPACE" in os.environ and "mpi4py.MPI" not in sys.modules and mpi4py.rc.initialize
    if is_put_off:
        mpi4py.rc(initialize=False, finalize=True)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "a launcher has started this process, but mpi4py found no MPI library; load your cluster's MPI, "
            'or in a clone of stable_baselines_lstm run: pip install ".[mpich]"'
        ) from error
    if "PMIX_NAMESPACE" in os.environ and not MPI.Is_initialized():
        speaks_pmix = MPI.get_vendor()[0] != "MPICH" or "pmix" in MPI.Get_library_version().lower()
        if not speaks_pmix and "MPIR_CVAR_PMI_VERSION" not in os.environ:
            raise _foreign_launcher(MPI, "cannot talk to it")
        MPI.Init_thread()
    return MPI


def _foreign_launcher(mpi: ModuleType, symptom: str) -> RuntimeError:
    library = " ".join(mpi.Get_library_version().splitlines()[0].strip("\0 ").split())
    started = "this process" if launcher_size() is None else f"{launcher_size()} ranks"
    return RuntimeError(
        f"the launcher started {started}, but the MPI library ({library}) {symptom}, so separate jobs would run; "
        "use the mpirun that belongs to that library, or pass comm=MPI.COMM_SELF if you want separate jobs"
    )


class Group:
    """Every method is collective: all ranks call it, in the same order."""

    def __init__(self, comm: Communicator | None = None) -> None:
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.comm: Any = comm if self.size > 1 else None
        self._in_place = None if self.comm is None else import_mpi().IN_PLACE

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Replace `array` by its sum over the ranks."""
        if self.comm is not None:
            self.comm.Allreduce(self._in_place, array)
        return array

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value if self.comm is None else self.comm.bcast(value, root=0)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value] if self.comm is None else self.comm.allgather(value)

    def gather_on_first(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and nothing elsewhere."""
        return [value] if self.comm is None else self.comm.gather(value, root=0) or []

    def scatter(self, values: list[T] | None) -> T:
        """This rank's item of rank 0's list."""
        if self.comm is not None:
            return self.comm.scatter(values, root=0)
        assert values is not None
        return values[0]


def join(comm: Communicator | None = None) -> Group:
    """The ranks of an mpi4py communicator; by default all that the launcher started."""
    if comm is not None:
        if not isinstance(comm, Communicator) or not comm:
            given = "MPI.COMM_NULL, or was freed" if isinstance(comm, Communicator) else repr(comm)
            raise ValueError(f"comm is {given}; expected an mpi4py communicator that holds this rank, or None")
        return Group(comm)
    if not may_be_one_of_several_ranks():
        _refuse_unknown_launcher()
        return Group()
    mpi = import_mpi()
    size = mpi.COMM_WORLD.Get_size()
    if launcher_size() not in (size, None) or (size == 1 and not _knows_its_launcher(mpi)):
        raise _foreign_launcher(mpi, f"sees {size}")
    return Group(mpi.COMM_WORLD)


def _knows_its_launcher(mpi: ModuleType) -> bool:
    """Whether a library that sees one rank was told so. Open MPI speaks PMIx alone, and MPICH says if it is adrift."""
    if mpi.get_vendor()[0] == "Open MPI":
        return launcher_rank() == 0 and "PMIX_NAMESPACE" in os.environ
    return launcher_rank() == 0 and mpi.COMM_WORLD.Get_attr(mpi.APPNUM) is not None


def _refuse_unknown_launcher() -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or launcher_size() != 1 or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    if (size := mpi.COMM_WORLD.Get_size()) > 1:
        raise RuntimeError(
            f"the MPI library sees {size} ranks, but the launcher has set none of the usual variables; "
            "pass comm=MPI.COMM_WORLD to train one model, or comm=MPI.COMM_SELF for separate jobs"
        )
