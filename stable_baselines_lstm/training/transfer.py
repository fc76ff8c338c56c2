"""Put parameters into a model: its own, upstream's, or another algorithm's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..network.definition import Network
from ..network.parameters import Role
from . import statistics

if TYPE_CHECKING:
    from .model import OnPolicyModel

NORMALIZERS = {"normalize_observations": "model/obs_rms/", "normalize_values": "model/ret_rms/"}
_CRITIC = "model/critic/"
# Upstream saves a head that nothing uses, TRPO a copy of the network as it was one step earlier, and GAIL its judge.
_UNUSED = ("model/q/", "oldpi/", "adversary/")
_VALUE_HEAD = "model/vf/w:0"


class _Mismatch(ValueError, RuntimeError, KeyError):
    """Upstream raised each of these for one mismatch or another."""

    __str__ = ValueError.__str__


def has_separate_critic(parameters: Mapping[str, Any] | list[Any]) -> bool:
    return isinstance(parameters, Mapping) and any(name.startswith(_CRITIC) for name in parameters)


def load_parameters(model: "OnPolicyModel", given: Any, exact_match: bool, whole: bool = False) -> None:
    """`whole` says that these are all of some model's parameters, and no selection."""
    given = _by_name(model._agent.network, given) if isinstance(given, list) else given
    given = {name: value for name, value in given.items() if not str(name).startswith(_UNUSED)}
    _follow_images(model, given)
    is_complete = given.keys() >= set(model._agent.network.layout.names(Role.POLICY))
    options: dict[str, Any] = {}
    if is_complete and (exact_match or whole or statistics.are_unseeded(model._agent)):
        options = _options_to_follow(model, given)
    network = Network(replace(model._agent.network.architecture, **options)) if options else model._agent.network
    if is_complete and _VALUE_HEAD in given and not has_separate_critic(given):
        # A critic of its own begins as a copy of the shared trunk, which that head was trained on.
        shared = {name: "model/" + name.removeprefix(_CRITIC) for name in network.layout.names(Role.VALUE)}
        given |= {name: given[source] for name, source in shared.items() if source in given}
    arrays = _checked(network, given, exact_match)
    if options:
        earlier = model._agent.weights
        model.policy_pi._build(**{**_model_options(model), **options})
        vars(model).update({name: options[name] for name in options if name in NORMALIZERS}, _adam=None, _actors=None)
        arrays = {name: earlier[name] for name in model._agent.weights if name in earlier} | arrays
    for name, array in arrays.items():
        model._agent.weights[name][...] = array


def _follow_images(model: "OnPolicyModel", given: Mapping[str, Any]) -> None:
    """Parameters from upstream, or in format 1, took an image as it came, even if its channels came first."""
    policy, network = model.policy_pi, model._agent.network

    def fit(network: Network) -> bool:
        acting = [entry for entry in network.layout.entries if entry.role is Role.POLICY]
        return all(entry.name in given and np.shape(given[entry.name]) == entry.shape for entry in acting)

    if any(network.architecture.channels_first) and not fit(network):
        with suppress(ValueError):
            if fit(Network(as_they_came := policy._description(turn_images=False))):
                policy._architecture = as_they_came
                policy._build(**_model_options(model))
                vars(model).update(_adam=None, _actors=None)


def _model_options(model: "OnPolicyModel") -> dict[str, Any]:
    shape = model._agent.network.architecture
    return {name: getattr(shape, name) for name in (*NORMALIZERS, "separate_critic", "value_weights")}


def _options_to_follow(model: "OnPolicyModel", given: Mapping[str, Any]) -> dict[str, bool]:
    """Weights compute what they were trained to only under the same options. Those left to us follow them."""
    own, options = model._agent.weights, {}
    for option, prefix in NORMALIZERS.items():
        wanted, present = (any(name.startswith(prefix) for name in names) for names in (given, own))
        concerned = option != "normalize_values" or _VALUE_HEAD in given
        if option in model._defaulted and concerned and wanted != present:
            options[option] = wanted
    if model.policy_pi._separate_critic is None and has_separate_critic(given) and not has_separate_critic(own):
        options["separate_critic"] = True
    return options


def _checked(network: Network, given: Mapping[str, Any], exact_match: bool) -> dict[str, np.ndarray]:
    shapes = {entry.name: entry.shape for entry in network.layout.entries}
    unknown, absent = [name for name in given if name not in shapes], [name for name in shapes if name not in given]
    if unknown:
        raise _Mismatch(f"got parameters that this model lacks: {_listed(unknown)}; its own are {_listed(shapes)}")
    if absent and exact_match:
        options = [option for option, prefix in NORMALIZERS.items() if any(n.startswith(prefix) for n in absent)]
        advice = " and ".join(f"{option}=False" for option in options) or "the architecture that they were trained in"
        raise _Mismatch(
            f"the parameters lack {_listed(absent)}; make the model with {advice}, "
            "or keep its own with load_parameters(..., exact_match=False)"
        )
    arrays = {}
    for name, value in given.items():
        try:
            with np.errstate(over="ignore"):
                arrays[name] = array = np.array(value, np.float32)
        except (TypeError, ValueError):
            raise _Mismatch(f"{name} is a {type(value).__name__}; expected numbers of shape {shapes[name]}") from None
        if array.shape != shapes[name]:
            raise _Mismatch(f"{name} has shape {array.shape}; expected {shapes[name]}. Is the architecture the same?")
        if not np.isfinite(array).all():
            raise _Mismatch(f"{name} holds {array[~np.isfinite(array)].flat[0]}; expected finite numbers")
    return arrays


def _by_name(network: Network, arrays: list[Any]) -> dict[str, Any]:
    """Upstream's unnamed lists end with the unused head, and TRPO's then repeat everything."""
    names = [entry.name for entry in network.layout.entries]
    running = network.layout.names(Role.STATISTIC)
    trained = [name for name in names if name not in running and not name.startswith(_CRITIC)]
    if len(arrays) == len(names):
        return dict(zip(names, arrays, strict=True))
    if len(arrays) in (len(trained), len(trained) + 2, 2 * len(trained) + 4):
        return dict(zip(trained, arrays, strict=False))
    raise _Mismatch(f"got a list of {len(arrays)} arrays; expected {len(names)}: {_listed(names)}")


def _listed(names: Any) -> str:
    names = list(map(str, names))
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
