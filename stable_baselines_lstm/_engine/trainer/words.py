"""Settings and networks as text, which ranks compare with one another, and a checkpoint with a later run."""

from collections.abc import Mapping
from dataclasses import fields

from ...losses.base import Loss
from ...memory.base import Memory
from ...optimizers import Optimizer
from ..config.config import Config
from ..learning.algorithm import Algorithm
from ..network.architecture import Architecture
from ..network.leaves import leaves_of


def in_words(value: object) -> str:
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


def network_in_words(shape: Architecture) -> dict[str, str]:
    worded = {field.name: in_words(getattr(shape, field.name)) for field in fields(shape)}
    del worded["value_weights"], worded["heads"], worded["format_2_inputs"]
    exploration = dict(vars(shape.exploration))
    autoregressive = exploration.pop("autoregressive")  # apart, since checkpoints of format 2 word only the others
    leaves = leaves_of(shape.observation_space)
    return {
        "n_lstm": str(getattr(shape.memory[0], "size", None) if shape.memory else 0),
        "separate_critic": str(any(head.trunk for head in shape.heads)),
        **worded,
        "exploration": in_words(exploration),
        "autoregressive": str(autoregressive),
        "observation_space": ", ".join(f"{x.name}: {x.space}" if x.path else str(x.space) for x in leaves),
        "action_space": str(shape.action_space),
    }


def shared_settings(config: Config) -> dict[str, object]:
    """Those that all ranks must have alike."""
    declared = config.settings()
    values = config.saved() | {"reward_streams": config.streams().by_name}
    return {name: value for name, value in values.items() if not declared[name].differs_by_rank}


def hyperparameters_in_words(config: Config) -> dict[str, str]:
    return {name: in_words(value) for name, value in shared_settings(config).items()}


def first_difference(one: Mapping[str, object], other: Mapping[str, object]) -> str | None:
    return next((name for name in one if name in other and one[name] != other[name]), None)
