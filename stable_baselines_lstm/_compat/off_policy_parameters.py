"""The parameters of upstream's off-policy models, as ours."""

import warnings
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from .._engine.aliases import Arguments, GivenArguments
from .._engine.network.definition import Network
from .._engine.network.encoders import statistics_name
from .._engine.network.leaves import split_goals

_UNUSED = ("deepq/eps:", "deepq/perturbed_model/", "deepq/adaptive_model/", "noise/", "noise_adapt/", "input/")
_SUMS = ("runningsum", "runningsumsq", "count")
_SMALLEST_VARIANCE = 1e-2  # of DDPG's statistics
_NATURE_ARRAYS = 8


def as_ours(given: Any, names: list[str], network: Network, normalize_returns: bool) -> Arguments:
    """`names` are the model's public ones, in order. Without Pop-Art, the returns' statistics are saved but idle."""
    shape = network.architecture
    kinds = ["obs_rms"] if network.standardized_leaves else []
    if shape.normalize_values:
        kinds.append("ret_rms")
    if isinstance(given, list):
        has_idle_returns = normalize_returns and not shape.normalize_values
        given = _by_name(given, names, [*kinds, "ret_rms"] if has_idle_returns else kinds)
    if "input/obs_rms/count:0" in given and "obs_rms" not in kinds:
        raise ValueError(
            "the parameters have statistics of observations; make the model with normalize_observations=True"
        )
    ours = {name: value for name, value in given.items() if not str(name).startswith(_UNUSED)}
    for kind in (kind for kind in kinds if f"input/{kind}/count:0" in given):
        total, squares, count = (np.asarray(given[f"input/{kind}/{part}:0"], np.float64) for part in _SUMS)
        moments = {"mean": total / count, "var": np.maximum(squares / count - (total / count) ** 2, _SMALLEST_VARIANCE)}
        for part, value in (moments | {"count": count}).items():
            if kind == "ret_rms":
                ours[f"model/{kind}/{part}:0"] = value if part == "count" else value.reshape(1)
                continue
            for leaf in network.standardized_leaves:
                is_joined = leaf.path and part != "count"
                ours[f"model/{statistics_name(leaf)}/{part}:0"] = (
                    split_goals(shape.observation_space, value)[leaf.path[0]] if is_joined else value
                )
    return ours


def _by_name(arrays: list[np.ndarray], names: list[str], kinds: list[str]) -> Arguments:
    """An old file's list: DQN's ε, the weights, copies that are of no use, the targets, and DDPG's statistics."""
    if len(arrays) == len(names) and np.ndim(arrays[-1]):  # one of ours, which ends with the targets
        return dict(zip(names, arrays, strict=True))
    statistics = [f"input/{kind}/{part}:0" for kind in kinds for part in _SUMS]
    targets = [name for name in names if "target" in name]
    weights = [name for name in names if name not in targets and "_rms/" not in name]
    arrays = arrays[1:] if arrays and np.ndim(arrays[0]) == 0 else arrays
    if len(arrays) < len(weights) + len(ending := targets + statistics):
        raise ValueError(f"got a list of {len(arrays)} arrays; expected {len(names)}, as get_parameters has them")
    return dict(zip(weights, arrays, strict=False)) | dict(zip(ending, arrays[-len(ending) :], strict=True))


def inferred_policy(
    name: str, given: GivenArguments, parameters: Mapping[str, np.ndarray] | list[np.ndarray], is_dqn: bool
) -> Arguments:
    """The arguments of the subclass `name`, from its parameters' shapes. `given` are those that are known."""
    shapes = [x.shape for x in (parameters.values() if isinstance(parameters, Mapping) else parameters) if x.ndim]
    has_cnn = len(shapes[0]) == 4
    shapes = shapes[_NATURE_ARRAYS * has_cnn + 2 * (has_cnn and is_dqn) :]
    kernels = [shape for shape in shapes if len(shape) == 2]
    depth = next((i for i, (one, then) in enumerate(pairwise(kernels)) if one[1] != then[0]), len(kernels) - 1)
    options: Arguments = {
        "layers": [width for _, width in kernels[:depth]],
        "feature_extraction": "cnn" if has_cnn else "mlp",
    }
    options |= {"layer_norm": len(shapes) > 2 and len(shapes[2]) == 1}
    options |= {"dueling": any(width == 1 for _, width in kernels)} if is_dqn else {}
    if "act_fun" not in given:
        warnings.warn(
            f"the file's policy is a subclass ({name}), whose layers were read from its parameters. Its activation "
            "does not show there, so relu is assumed; if it had another, pass policy=TheClass or "
            "policy_kwargs=dict(act_fun=...)",
            stacklevel=7,
        )
    return {"policy": "FeedForwardPolicy", "policy_kwargs": options | dict(given)}
