"""Settings as trees that a file can hold. Only a user's own classes and functions are pickled."""

import math
import os
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from ... import losses, memory, optimizers
from ..aliases import Agent, Tree
from ..network.architecture import activation_name
from ..network.encoders import nature_cnn
from ..replay import noise
from ..rollout.streams import RewardStream
from ..unsupported import PACKAGE
from .policy import POLICIES
from .schedules import PolynomialDecay, _Constant

_OBJECT = "$object"
_MOST_SAMPLES = 8192
# The library's own, which are saved by name and fields.
_PARTS = {name: getattr(module, name) for module in (losses, memory, optimizers, noise) for name in module.__all__}


@dataclass(frozen=True)
class Missing:
    """A user's code that a file names and that was not run. It is kept, so that saving again loses nothing."""

    name: str
    pickled: bytes | None = None
    key: str = ""  # in `custom_objects`

    def __call__(self, *_args: object) -> NoReturn:
        raise ValueError(self.advice)

    @property
    def advice(self) -> str:
        how = "policy=TheClass" if self.key == "policy" else f"custom_objects={{{self.key!r}: ...}}"
        trust = ", or allow_pickle=True if you trust the file" if self.pickled else ""
        return f"the saved {self.key} is code of your own ({self.name}), which load does not run; pass it {how}{trust}"


class Sampled:
    """A user's schedule, as the straight lines between its saved values. Saving it again loses nothing."""

    def __init__(self, node: Tree) -> None:
        self.node = node
        self.__name__ = node["name"].rpartition(".")[2]
        self._places, self._values = np.asarray(node["samples"], np.float64)

    def __call__(self, remaining: float) -> float:
        return float(np.interp(remaining, self._places, self._values))


def encode(value: Any, key: str = "", is_schedule: bool = False) -> Any:
    if key == "policy" and (name := _registered_name(value)) is not None:
        return name if _is_built_in(value) else {**_pickled(value), "registered": name}
    if type(value) is _Constant:
        return float(value)
    if key == "act_fun" and not isinstance(value, Missing) and (name := activation_name(value)) is not None:
        return name
    if value is nature_cnn:
        return {_OBJECT: "nature_cnn"}
    if type(value) is PolynomialDecay:
        return {_OBJECT: "PolynomialDecay", **vars(value)}
    if _PARTS.get(type(value).__name__) is type(value):
        return part(type(value).__name__, encode(fields_of(value)))
    if isinstance(value, RewardStream):
        return encode(vars(value))
    if isinstance(value, Missing):
        return {_OBJECT: "code", "name": value.name, "pickle": value.pickled}
    if isinstance(value, Sampled):
        return value.node
    if is_schedule and callable(value):
        return _with_samples(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(name, str) and name != _OBJECT for name in value):
        return {name: encode(item, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    return value if is_numeric or value is None or type(value) in (bool, int, float, str, bytes) else _pickled(value)


def decode(node: Any, key: str, replacements: Tree, allow_pickle: bool) -> Any:
    """Code that is neither among `replacements` nor allowed to run becomes `Missing`."""
    if isinstance(node, list | tuple):
        if key in replacements and key in ("memory", "losses"):  # lists of code, which are replaced whole
            return replacements[key]
        return type(node)(decode(item, key, replacements, allow_pickle) for item in node)
    if not isinstance(node, dict):
        return node
    match node.get(_OBJECT):
        case None:
            # Each stream's function has the same key, so only all the streams together can be replaced.
            inherited = key if key == "reward_streams" else None
            return {name: decode(item, inherited or name, replacements, allow_pickle) for name, item in node.items()}
        case "nature_cnn":
            return nature_cnn
        case "part":
            return _PARTS[node["kind"]](**decode(node["fields"], key, replacements, allow_pickle))
        case "PolynomialDecay":
            return PolynomialDecay(node["initial"], node["final"], node["power"])
    if key in replacements and key != "reward_streams":
        return replacements[key]
    if key == "policy" and (policy := registered_policy(node)) is not None:
        return policy
    missing = Missing(node["name"], node["pickle"], key)
    if not allow_pickle or missing.pickled is None:
        return Sampled(node) if "samples" in node else missing
    try:
        return pickle.loads(missing.pickled)
    except Exception as error:
        raise ValueError(f"unpickling failed ({error!r}): {Missing(missing.name, None, key).advice}") from error


def registered_policy(node: Tree) -> type | None:
    """The user's registered class that has the name under which a saved policy was registered, or its class's name."""
    own = {name: policy for (_, name), policy in POLICIES.items() if not _is_built_in(policy)}
    by_class = {policy.__name__: policy for policy in own.values()}
    return own.get(node.get("registered", "")) or by_class.get(node["name"].rpartition(".")[2])


def part(kind: str, arguments: Tree) -> Tree:
    """The tree of one of the library's own memories, losses, optimisers or noises."""
    return {_OBJECT: "part", "kind": kind, "fields": arguments}


def lacking(name: str) -> Tree:
    """The tree of code that is known only by its name."""
    return {_OBJECT: "code", "name": name, "pickle": None}


def samples_of(schedule: Callable[[float], float]) -> np.ndarray | None:
    """[2, n]: shares of the training that remain, in rising order, and a user's schedule there."""
    node = encode(schedule, is_schedule=True)
    return node.get("samples") if isinstance(node, dict) else None


def fields_of(value: Any) -> Any:
    """The arguments of one of the library's own parts, without its state. Anything else stays as it is."""
    is_part = _PARTS.get(type(value).__name__) is type(value)
    return {x.name: getattr(value, x.name) for x in fields(value) if x.init} if is_part else value


def missing_in(value: object) -> Iterator[Missing]:
    if isinstance(value, Missing):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from missing_in(item)


def refuse_missing(value: object) -> None:
    for missing in missing_in(value):
        missing()


def _is_built_in(policy: type) -> bool:
    return policy.__module__.startswith(f"{PACKAGE}.")


def _registered_name(policy: Agent) -> str | None:
    return next((name for (_, name), known in POLICIES.items() if known is policy), None)


def _with_samples(schedule: Callable[[float], float]) -> Tree:
    """At 1,025 even places, and at more wherever straight lines between those would miss a bend or a jump."""
    node = _pickled(schedule)
    values = {}

    def is_known(place: float) -> bool:
        with suppress(ArithmeticError, ValueError):  # as 1 / remaining at 0, which training never reaches
            if math.isfinite(value := float(schedule(place))):
                values[place] = value
        return place in values

    # A schedule may count its calls, or look at anything else. We ask a copy, and store only what is a function.
    try:
        schedule = schedule if node["pickle"] is None else pickle.loads(node["pickle"])
        pieces = deque(pairwise(filter(is_known, np.linspace(1, 0, 1025).tolist())))
        while pieces and len(values) < _MOST_SAMPLES:
            high, low = pieces.popleft()
            if high - low > 2**-40 and is_known(middle := (high + low) / 2):
                if math.isclose(values[middle], (values[high] + values[low]) / 2, rel_tol=1e-6, abs_tol=1e-15):
                    del values[middle]
                else:
                    pieces += [(high, middle), (middle, low)]
        is_function = all(float(schedule(place)) == values[place] for place in list(values)[::64])
    except Exception:
        return node
    return {**node, "samples": np.array(sorted(values.items())).T} if values and is_function else node


def _pickled(value: object) -> Tree:
    name = getattr(value, "__qualname__", type(value).__qualname__)
    try:
        return {**lacking(name), "pickle": cloudpickle.dumps(value)}
    except Exception as error:  # the weights matter more
        warnings.warn(f"{name} cannot be pickled ({error}), so load will ask for it", stacklevel=2)
        return lacking(name)
