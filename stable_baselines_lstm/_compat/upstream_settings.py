"""The settings in one of upstream's model files, in the form of ours."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .._engine.aliases import Agent, Arguments, GivenArguments
from .._engine.config import saved_code
from .._engine.config.policy import POLICIES
from .._engine.network.encoders import nature_cnn
from .._engine.numpy_ops import ACTIVATIONS
from .._engine.storage.errors import UnreadableFileError
from . import off_policy_parameters
from .files import StandIn, UpstreamModel
from .values import Noise

# Files do not name their algorithm. Each of these settings belongs to one alone.
_TELLTALES = {
    "timesteps_per_actorbatch": "PPO1",
    "nminibatches": "PPO2",
    "cg_damping": "TRPO",
    "alpha": "A2C",
    "replay_ratio": "ACER",
    "kfac_clip": "ACKTR",
    "exploration_fraction": "DQN",
    "target_entropy": "SAC",
    "policy_delay": "TD3",
    "nb_rollout_steps": "DDPG",
}
OFF_POLICY = ("DQN", "SAC", "TD3", "DDPG")
_UPSTREAM_POLICIES = re.compile(r"stable_baselines\.(common|deepq|sac|td3|ddpg)\.policies")
_SETS_ACTIVATION = "policy sets act_fun"  # beside the settings
_DENSE = re.compile(r"model/(shared|pi|vf)_fc(\d+)/w:0")


def translate(upstream: UpstreamModel, name: str) -> tuple[str | None, Arguments]:
    """The algorithm, if it is one of ours, and the encoded settings."""
    data = upstream.data
    if isinstance(data.get("her_obs_space"), spaces.Dict):
        data = data | {"observation_space": data["her_obs_space"]}
    if "policy" not in data or not all(
        isinstance(data.get(f"{x}_space"), spaces.Space) for x in ("observation", "action")
    ):
        raise UnreadableFileError(f"cannot load {name}: it lacks a policy, or spaces that this library has")
    algorithm = next((algorithm for key, algorithm in _TELLTALES.items() if key in data), None)
    if data.get("using_gail") is True:
        algorithm = "GAIL"
        data = data | {"expert_dataset": _recording(data.get("expert_dataset"))}
    settings = {key: _encoded(value, key) for key, value in data.items()}
    return algorithm, settings | {
        _SETS_ACTIVATION: isinstance(data["policy"], StandIn) and data["policy"].sets_activation
    }


def _recording(dataset: object) -> Arguments | None:
    """From the attributes of an ExpertDataset, which no longer knows where its episodes start."""
    match dataset:
        case {"observations": np.ndarray(ndim=1 | 2) as seen, "actions": actions, "returns": returns}:
            return {"obs": seen, "actions": actions, "episode_returns": returns, "episode_starts": np.zeros(len(seen))}
    return None


def check_activation(settings: GivenArguments, policy: Agent, given: GivenArguments) -> None:
    """A subclass's activation does not show in its parameters, so the usual one would be a wrong guess."""
    if settings.get(_SETS_ACTIVATION) and isinstance(policy, saved_code.Missing) and "act_fun" not in given:
        raise ValueError(
            f"the file's policy is a subclass ({policy.name}) whose code sets act_fun, and load does not run it; "
            "pass policy=TheClass, or policy_kwargs=dict(act_fun=...)"
        )


def stand_in_policy(
    policy: Agent, given: GivenArguments, parameters: Mapping[str, np.ndarray] | list[np.ndarray], algorithm: str | None
) -> Arguments:
    """A subclass's code cannot run here, but its layers show in its parameters' names and shapes.

    `given` are the policy's arguments. Returns the `policy` and `policy_kwargs` to use, or nothing.
    """
    if isinstance(policy, saved_code.Missing) and algorithm in OFF_POLICY:
        return off_policy_parameters.inferred_policy(policy.name, given, parameters, algorithm == "DQN")
    if not isinstance(policy, saved_code.Missing) or not isinstance(parameters, Mapping):
        return {}
    shapes = {name: array.shape for name, array in parameters.items() if name.startswith("model/")}
    layers = {name.split("/")[1] for name in shapes}
    known = {"c1", "c2", "c3", "fc1", "lstm1", "pi", "vf", "q", "critic", "obs_rms", "ret_rms"}
    if any(layer not in known and not _DENSE.fullmatch(f"model/{layer}/w:0") for layer in layers):
        return {}
    has_cnn = "c1" in layers
    if has_cnn and "cnn_extractor" not in given and not _is_nature(shapes):
        return {}
    options = {"feature_extraction": "cnn" if has_cnn else "mlp", **_dense_options(shapes)}
    options |= {key: given[key] for key in ("act_fun", "cnn_extractor", "separate_critic", "pad") if key in given}
    if "act_fun" not in options:
        warnings.warn(
            f"the file's policy is a subclass ({policy.name}), whose layers were read from its parameters. Its "
            "activation does not show there, so tanh is assumed; if it had another, pass policy=TheClass "
            "or policy_kwargs=dict(act_fun=...)",
            stacklevel=6,
        )
    return {"policy": "LstmPolicy" if "lstm1" in layers else "FeedForwardPolicy", "policy_kwargs": options}


def _is_nature(shapes: dict[str, tuple[int, ...]]) -> bool:
    found = [shapes.get(f"model/{layer}/w:0", (0,)) for layer in ("c1", "c2", "c3", "fc1")]
    return [shape[-1] for shape in found] == [32, 64, 64, 512] and [shape[0] for shape in found[:3]] == [8, 4, 3]


def _dense_options(shapes: dict[str, tuple[int, ...]]) -> Arguments:
    widths: dict[str, dict[int, int]] = {"shared": {}, "pi": {}, "vf": {}}
    for name, shape in shapes.items():
        if match := _DENSE.fullmatch(name):
            widths[match[1]][int(match[2])] = shape[1]
    towers = {tower: [width for _, width in sorted(widths[tower].items())] for tower in ("pi", "vf")}
    shared = widths["shared"]
    names = list(shapes)
    if "model/lstm1/wh:0" not in shapes:
        return {"net_arch": [*(shared[index] for index in sorted(shared)), towers]}
    options = {"n_lstm": shapes["model/lstm1/wh:0"][0], "layer_norm": "model/lstm1/gx:0" in shapes}
    # Without net_arch, the layers before the LSTM have the names that net_arch gives to the policy's tower.
    if "model/pi_fc0/w:0" in names[: names.index("model/lstm1/wh:0")]:
        return {**options, "layers": towers["pi"]}
    return {**options, "net_arch": [*(shared.get(index, "lstm") for index in range(len(shared) + 1)), towers]}


def _encoded(value: Any, key: str) -> Any:
    if isinstance(value, Noise):
        return saved_code.part(value.kind, _encoded(value.arguments, key))
    if isinstance(value, dict):
        return {name: _encoded(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(item, key) for item in value]
    if not isinstance(value, StandIn):
        return value
    if value.constant is not None:
        return value.constant
    if not value.by_value and (found := _UPSTREAM_POLICIES.fullmatch(value.module)):
        if value.name == "nature_cnn":
            return saved_code.encode(nature_cnn)
        if (found[1], value.name) in POLICIES:
            return value.name
    if key == "act_fun" and value.module.startswith("tensorflow") and value.name in ACTIVATIONS:
        return value.name
    return saved_code.lacking(str(value))
