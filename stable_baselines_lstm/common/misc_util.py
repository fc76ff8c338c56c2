"""Seeds, the rank, and small helpers for scripts."""

from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from .._engine.parallel.launcher import launcher_rank
from .._engine.trainer.randomness import set_global_seeds

__all__ = ["boolean_flag", "flatten_lists", "mpi_rank_or_zero", "set_global_seeds", "zipsame"]

_Item = TypeVar("_Item")


def mpi_rank_or_zero() -> int:
    """This process's rank under `mpirun`, otherwise 0. It does not start MPI."""
    return launcher_rank()


def zipsame(*seqs: Sequence[object]) -> Iterator[tuple[Any, ...]]:
    """`zip`, for sequences that must be equally long."""
    lengths = [len(sequence) for sequence in seqs]
    if len(set(lengths)) > 1:
        raise ValueError(f"expected sequences of one length, but their lengths are {lengths}")
    return zip(*seqs, strict=True)


def boolean_flag(parser: ArgumentParser, name: str, default: bool = False, help_msg: str | None = None) -> None:
    """Give `parser` the options `--name` and `--no-name`."""
    for prefix, value, text in (("--", True, help_msg), ("--no-", False, None)):
        parser.add_argument(
            prefix + name, dest=name.replace("-", "_"), action="store_const", const=value, default=default, help=text
        )


def flatten_lists(listoflists: Iterable[Iterable[_Item]]) -> list[_Item]:
    """The items of all the lists, in one."""
    return list(chain.from_iterable(listoflists))
