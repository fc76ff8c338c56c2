"""Checks that all ranks train the same thing. A difference would otherwise hang the job, or spoil it unseen."""

import zlib
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from ..network.agent import Agent
from ..network.leaves import leaves_of
from ..parallel.errors import RankMismatchError
from ..parallel.group import Group

if TYPE_CHECKING:
    from .model import OnPolicyModel

_MAY_DIFFER = ("seed", "verbose", "tensorboard_log", "full_tensorboard_log", "n_cpu_tf_sess", "policy_kwargs")
_BITS = np.arange(32, dtype=np.int64)


def synchronize(model: "OnPolicyModel", group: Group, **also: Any) -> None:
    """Collective. Check that the ranks agree, and give them all rank 0's state."""
    if group.size > 1:
        insist_on(group, identity(model) | also)
        insist_on(group, hyperparameters(model))
        model._load_state_dict(group.broadcast(model._state_dict() if group.rank == 0 else {}))


def identity(model: "OnPolicyModel") -> dict[str, str]:
    """What makes a model this one and not another, in words."""
    shape = model._agent.network.architecture
    worded = {field.name: in_words(getattr(shape, field.name)) for field in fields(shape)}
    del worded["value_weights"]
    return {
        "algorithm": model._name,
        **worded,
        "observation_space": ", ".join(
            f"{leaf.name}: {leaf.space}" if leaf.path else str(leaf.space)
            for leaf in leaves_of(shape.observation_space)
        ),
        "action_space": str(shape.action_space),
        "reward_streams": ", ".join(model._streams().by_name),
        "number of parameters": f"{model._agent.flat.size:,}",
        "use of VecNormalize": str(model.get_vec_normalize_env() is not None),
    }


def hyperparameters(model: "OnPolicyModel") -> dict[str, str]:
    settings = {**model._saved_settings(), "reward_streams": model._streams().by_name}
    return {name: in_words(value) for name, value in settings.items() if name not in _MAY_DIFFER}


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return next((name for name in one if name in other and one[name] != other[name]), None)


def insist_on(group: Group, description: Mapping[str, Any]) -> None:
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


def insist_on_settings(model: "OnPolicyModel", group: Group, settings: Any, collected: int) -> None:
    """Collective. A callback may have changed a hyperparameter on one rank alone."""
    if group.size > 1:
        sizes = {"steps collected": collected, "steps in a rollout": model._horizon, "environments": model.n_envs}
        returns = {"gamma": model.gamma, "lam": model.lam, "sequence_length": model._sequence_length}
        insist_on(group, {**sizes, **returns, **vars(settings)})


def insist_on_weights(group: Group, agent: Agent) -> None:
    """Collective."""
    if group.size == 1 or _is_unanimous(group, agent.flat.data):
        return
    first, *others = group.gather({name: zlib.crc32(array.tobytes()) for name, array in agent.weights.items()})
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
    if hasattr(type(value), "__dataclass_fields__") and type(value).__module__.startswith("stable_baselines_lstm."):
        return in_words(vars(value))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(int(value)) if float(value).is_integer() else str(float(value))
    if value is None or isinstance(value, str | bool) or hasattr(value, "tolist"):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)
