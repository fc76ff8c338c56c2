"""Put parameters into a model: its own, upstream's, or another algorithm's."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..network.architecture import EXTRA_HEADS, NetworkOptions
from ..network.definition import Network
from ..parameters import Role

Arrays = Mapping[str, ArrayLike] | list[np.ndarray]  # parameters by name, or in upstream's order

NORMALIZERS = {"normalize_observations": "model/obs_rms/", "normalize_values": "model/ret_rms/"}
_CRITIC = "model/critic/"
# Upstream saves a head that most never use, TRPO a copy of the network as it was a step earlier, and GAIL its judge.
_UNUSED = ("model/q/", "oldpi/", "adversary/")
_VALUE_HEAD = "model/vf/w:0"


class _Mismatch(ValueError, RuntimeError, KeyError):
    """Upstream raised each of these for one mismatch or another."""

    __str__ = ValueError.__str__


def has_separate_critic(parameters: Arrays) -> bool:
    return isinstance(parameters, Mapping) and any(name.startswith(_CRITIC) for name in parameters)


def extra_heads(parameters: Arrays) -> tuple[tuple[str, int], ...]:
    prefix = f"model/{EXTRA_HEADS}"
    given = parameters if isinstance(parameters, Mapping) else {}
    biases = [name for name in given if name.startswith(prefix) and name.endswith("/b:0")]
    return tuple((name.removeprefix(prefix).removesuffix("/b:0"), np.size(given[name])) for name in biases)


def fitted(
    network_for: Callable[[NetworkOptions], Network],
    options: NetworkOptions,
    free: Collection[str],
    given: Arrays,
    exact_match: bool,
) -> tuple[NetworkOptions, dict[str, np.ndarray]]:
    """The options under which the parameters compute what they were trained to, and the parameters, checked.

    Only the options that are `free` may change.
    """
    network = network_for(options)
    given = _by_name(network, given) if isinstance(given, list) else given
    own = {entry.name for entry in network.layout.entries}
    given = {name: value for name, value in given.items() if name in own or not str(name).startswith(_UNUSED)}
    if any(network.architecture.channels_first) and not _acts_alike(network, given):
        with suppress(ValueError):  # upstream, and format 1, took such an image as it came
            if _acts_alike(unturned := network_for(replace(options, turn_images=False)), given):
                options = replace(options, turn_images=False)
                network = unturned
    if given.keys() >= set(network.layout.names(Role.POLICY)):
        wanted = {option: any(name.startswith(prefix) for name in given) for option, prefix in NORMALIZERS.items()}
        wanted["separate_critic"] = options.separate_critic or has_separate_critic(given)
        concerned = [name for name in free if name != "normalize_values" or _VALUE_HEAD in given]
        options = replace(options, **{name: wanted[name] for name in concerned})  # type: ignore[arg-type]
        network = network_for(options)
        if _VALUE_HEAD in given and not has_separate_critic(given):
            # A critic of its own begins as a copy of the shared trunk, which that head was trained on.
            shared = {name: "model/" + name.removeprefix(_CRITIC) for name in network.layout.names(Role.VALUE)}
            given |= {name: given[source] for name, source in shared.items() if source in given}
    return options, checked({entry.name: entry.shape for entry in network.layout.entries}, given, exact_match)


def _acts_alike(network: Network, given: Mapping[str, ArrayLike]) -> bool:
    acting = [entry for entry in network.layout.entries if entry.role is Role.POLICY]
    return all(entry.name in given and np.shape(given[entry.name]) == entry.shape for entry in acting)


def checked(
    shapes: Mapping[str, tuple[int, ...]], given: Mapping[str, ArrayLike], exact_match: bool
) -> dict[str, np.ndarray]:
    unknown = [name for name in given if name not in shapes]
    absent = [name for name in shapes if name not in given]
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


def _by_name(network: Network, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Upstream's unnamed lists end with the unused head, and TRPO's then repeat everything."""
    names = [entry.name for entry in network.layout.entries]
    running = network.layout.names(Role.STATISTIC)
    trained = [name for name in names if name not in running and not name.startswith(_CRITIC)]
    if len(arrays) == len(names):
        return dict(zip(names, arrays, strict=True))
    if len(arrays) in (len(trained), len(trained) + 2, 2 * len(trained) + 4):
        return dict(zip(trained, arrays, strict=False))
    raise _Mismatch(f"got a list of {len(arrays)} arrays; expected {len(names)}: {_listed(names)}")


def _listed(given: Iterable[object]) -> str:
    names = list(map(str, given))
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
