"""Checks that all ranks train the same thing. A difference would otherwise hang the job, or spoil it unseen."""

import zlib
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ...losses.base import Loss
from ...memory.base import Memory
from ...optimizers import Optimizer
from ..learning.algorithm import Algorithm
from ..network.architecture import Architecture
from ..network.bound import BoundNetwork, inputs_of
from ..network.leaves import leaves_of
from ..parallel.errors import RankMismatchError
from ..parallel.group import Group
from .job import Job

_MAY_DIFFER = (
    "seed",
    "verbose",
    "tensorboard_log",
    "full_tensorboard_log",
    "n_cpu_tf_sess",
    "policy_kwargs",
    "action_noise",
    "param_noise",
)
_BITS = np.arange(32, dtype=np.int64)


def synchronize(job: Job, group: Group, **also: Any) -> None:
    """Collective. Check that the ranks agree, and give them all rank 0's state."""
    if group.size > 1:
        check_equal_across_ranks(group, job.identity() | also)
        check_equal_across_ranks(group, hyperparameters(job))
        job.take_inputs(group.broadcast(inputs_of(job.workspace.bound)))
        first = group.broadcast(job.workspace.snapshot() if group.rank == 0 else None)
        job.workspace.restore(replace(first, own=job.workspace.state.own))  # type: ignore[type-var, arg-type]


def network_in_words(shape: Architecture) -> dict[str, str]:
    worded = {field.name: in_words(getattr(shape, field.name)) for field in fields(shape)}
    del worded["value_weights"], worded["heads"], worded["format_2_inputs"]
    leaves = leaves_of(shape.observation_space)
    return {
        "n_lstm": str(getattr(shape.memory[0], "size", None) if shape.memory else 0),
        "separate_critic": str(any(head.trunk for head in shape.heads)),
        **worded,
        "observation_space": ", ".join(f"{x.name}: {x.space}" if x.path else str(x.space) for x in leaves),
        "action_space": str(shape.action_space),
    }


def hyperparameters(job: Job) -> dict[str, str]:
    settings = {**job.settings(), "reward_streams": job.rollout_config().streams.by_name}
    return {name: in_words(value) for name, value in settings.items() if name not in _MAY_DIFFER}


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return next((name for name in one if name in other and one[name] != other[name]), None)


def check_equal_across_ranks(group: Group, description: Mapping[str, Any]) -> None:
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


def _is_unanimous(group: Group, content: Any) -> bool:
    """A reduction, whose size does not grow with the ranks: each bit of a checksum is set on all of them or on none."""
    votes = group.sum((zlib.crc32(content) >> _BITS) & 1)
    return not (votes % group.size).any()


def in_words(value: Any) -> str:
    """The same text in every process, which a function's `repr`, with its address, is not."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {in_words(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(in_words, value)) + "]"
    if isinstance(value, Memory | Loss | Optimizer | Algorithm):
        return type(value).__name__ + in_words(vars(value))
    if hasattr(type(value), "__dataclass_fields__") and type(value).__module__.startswith("stable_baselines_lstm."):
        return in_words(vars(value))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(int(value)) if float(value).is_integer() else str(float(value))
    if value is None or isinstance(value, str | bool) or hasattr(value, "tolist"):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


def compared(algorithm: Algorithm) -> dict[str, Any]:
    """Its settings, without the objects that it works on."""
    return {field.name: getattr(algorithm, field.name) for field in fields(algorithm) if field.compare}
