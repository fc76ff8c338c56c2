"""Checks that all ranks train the same thing. A difference would otherwise hang the job, or spoil it unseen."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from types import NoneType

import numpy as np

from ..config.config import Config
from ..network.bound import BoundNetwork, inputs_of
from ..parallel.errors import RankMismatchError
from ..parallel.group import Group
from ..trainer.trainer import Trainer
from ..trainer.words import first_difference, hyperparameters_in_words, in_words, shared_settings

_BITS = np.arange(32, dtype=np.int64)


def synchronize(trainer: Trainer, group: Group, **also: object) -> None:
    """Collective. Check that the ranks agree, and give them all rank 0's state."""
    if group.size == 1:
        return
    check_equal_across_ranks(group, trainer.identity() | also)
    check_equal_across_ranks(group, hyperparameters_in_words(trainer.config))
    trainer.resume_inputs(group.broadcast(inputs_of(trainer.bound)))
    first = group.broadcast(trainer.snapshot() if group.rank == 0 else None)
    assert first is not None
    trainer.restore(replace(first, own=trainer.state.own))


def check_settings_equal_across_ranks(group: Group, config: Config, **also: object) -> None:
    """Collective. It runs in every iteration, so plain values are not turned into words."""
    settings = {
        name: value if type(value) in (int, float, bool, str, NoneType) else in_words(value)
        for name, value in shared_settings(config).items()
    }
    check_equal_across_ranks(group, also | settings)


def check_equal_across_ranks(group: Group, description: Mapping[str, object]) -> None:
    """Collective."""
    if group.size == 1 or _is_unanimous(group, repr(description).encode()):
        return
    descriptions = group.gather(description)
    # Names differ when, say, one rank is in `learn` and another in `pretrain`.
    unset = {name: "not given" for one in descriptions for name in one}
    first, *others = (unset | dict(one) for one in descriptions)
    for rank, other in enumerate(others, start=1):
        if (name := first_difference(first, other)) is not None:
            raise RankMismatchError(
                f"the ranks differ in {name}: {first[name]} on rank 0, but {other[name]} on rank {rank}; "
                "all ranks must train the same model in the same way"
            )


def check_weights_equal_across_ranks(group: Group, bound: BoundNetwork) -> None:
    """Collective."""
    if group.size == 1 or _is_unanimous(group, bound.flat.data):
        return
    first, *others = group.gather({name: zlib.crc32(array.tobytes()) for name, array in bound.weights.items()})
    rank, name = next((rank, name) for rank, own in enumerate(others, 1) if (name := first_difference(first, own)))
    raise RankMismatchError(
        f"the weights of rank {rank} have drifted from those of rank 0, first in {name}; "
        "change parameters on all ranks alike, and run all ranks on the same kind of CPU and the same NumPy"
    )


def _is_unanimous(group: Group, content: bytes | memoryview) -> bool:
    """A reduction, whose size does not grow with the ranks: each bit of a checksum is set on all of them or on none."""
    votes = group.sum((zlib.crc32(content) >> _BITS) & 1)
    return not (votes % group.size).any()
