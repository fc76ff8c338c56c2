"""From a pickle's description to values: data is rebuilt by our own code, and all else becomes a `StandIn`."""

import base64
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._engine.aliases import Tree
from .._engine.storage import limits
from .._engine.storage.npy import array_over
from .gym_spaces import SPACE_NAMES, space_from_gym
from .pickle_parser import Call, Name, PickleParser
from .stand_in import StandIn, class_stand_in, function_stand_in

_PLAIN_DTYPE = re.compile(r"[biufcSU][0-9]{1,6}")
_MAPPINGS = (Name("builtins", "dict"), Name("collections", "OrderedDict"))
_SETS = {Name("builtins", "set"): set, Name("builtins", "frozenset"): frozenset}
# A pickle can use one array many times, as a Tuple of equal spaces does, and each use is a copy.
_MAX_REPEATED_BYTES = 2**28
_NOISES = ("NormalActionNoise", "OrnsteinUhlenbeckActionNoise", "AdaptiveParamNoiseSpec")
_NOISE_FIELDS = {"_mu": "mean", "_sigma": "sigma", "_theta": "theta", "_dt": "dt", "current_stddev": "initial_stddev"}
_NOISE_FIELDS |= {name: name for name in ("initial_noise", "desired_action_stddev", "adoption_coefficient")}
_STRATEGIES = [(number,) for number in range(4)]


@dataclass(frozen=True)
class Noise:
    """The class of common.noise, and its arguments."""

    kind: str
    arguments: Tree


class Rebuilder:
    """Rebuilds the values of one file. A value counts against the limits as often as it is used."""

    def __init__(self, max_steps: int = limits.MAX_PICKLE_STEPS) -> None:
        self._parser = PickleParser(max_steps)
        self._max_steps = max_steps
        self._values = 0
        self._surplus_bytes = 0

    def parse(self, pickled: bytes) -> Any:
        self._surplus_bytes -= len(pickled)
        return self._parser.parse(pickled)

    def value(self, node: object, depth: int = 0) -> Any:
        """The value of a parsed pickle, or of upstream's JSON with pickles in it."""
        self._values += 1
        limits.check_limit("number of values", self._values, self._max_steps)
        limits.check_limit("nesting", depth, limits.MAX_DEPTH)
        match node:
            case list() | tuple():
                return type(node)(self.value(item, depth + 1) for item in node)
            case {":serialized:": str(encoded)}:
                return self.value(self.parse(base64.b64decode(encoded, validate=True)), depth)
            case dict():
                return {key: self.value(item, depth + 1) for key, item in node.items()}
            case Name(module, name):
                return StandIn(module, name)
            case Call():
                return self._object(node, depth)
        return node

    def _object(self, call: Call, depth: int) -> Any:
        match call.callee:
            case Name() as name if name in _MAPPINGS or name in _SETS:
                value = self._collection(name, call, depth)
            case Name(module, name) if module.partition(".")[0] == "numpy":
                value = self._numpy(name, call)
            case Name(module, name) if module.startswith("gym.spaces") and name in SPACE_NAMES:
                value = space_from_gym(name, self.value(call.state, depth + 1))
            case Name("stable_baselines.gail.dataset.dataset", "ExpertDataset"):
                value = self.value(call.state, depth + 1)
            case Name("stable_baselines.common.noise" | "stable_baselines.ddpg.noise", name) if name in _NOISES:
                fields = self.value(call.state, depth + 1)
                value = Noise(
                    name, {ours: fields[theirs] for theirs, ours in _NOISE_FIELDS.items() if theirs in fields}
                )
            case Name("stable_baselines.her.replay_buffer", "GoalSelectionStrategy") if call.args in _STRATEGIES:
                value = ("future", "final", "episode", "random")[call.args[0]]
            case _:
                value = None
        return self._stand_in(call, depth) if value is None else value

    def _collection(self, name: Name, call: Call, depth: int) -> Any:
        items = self.value(call.items, depth)
        given = self.value(call.args[0], depth) if call.args else []
        if name in _SETS:
            members = [*given, *items]
            return _SETS[name](members) if all(map(_is_key, members)) else None
        pairs = [*given, *zip(items[::2], items[1::2], strict=True)]
        return dict(pairs) if all(_is_key(key) for key, _ in pairs) else None

    def _numpy(self, name: str, call: Call) -> object:
        match name, call.args, call.state:
            case "dtype", _, _:
                return _dtype(call)
            case "_reconstruct", _, (_, tuple(shape), dtype, bool(fortran), data):
                return self._array(data, dtype, shape, fortran)
            case "_frombuffer", (data, dtype, tuple(shape), str(order)), _:
                return self._array(data, dtype, shape, order == "F")
            case "scalar", (dtype, data), _:
                array = self._array(data, dtype, (), False)
                return None if array is None else array[()]
        return None

    def _array(self, data: object, dtype_node: object, shape: tuple[int, ...], fortran: bool) -> np.ndarray | None:
        dtype = _dtype(dtype_node)
        if dtype is None or dtype.itemsize == 0:
            return None
        match data:  # Protocol 2 has no bytes.
            case Call(Name("_codecs", "encode"), (str(text), "latin1")):
                data = text.encode("latin1")
            case Call(Name("builtins", "bytes"), ()):
                data = b""
        if not isinstance(data, bytes | bytearray):
            raise ValueError("an array has no data")
        self._surplus_bytes += len(data)
        limits.check_limit("repeated data, in bytes,", self._surplus_bytes, _MAX_REPEATED_BYTES)
        return array_over(bytearray(data), dtype, shape, fortran).astype(dtype.newbyteorder("="), copy=False)

    def _stand_in(self, call: Call, depth: int) -> StandIn:
        if defined := class_stand_in(call, partial(self.value, depth=depth)) or function_stand_in(call):
            return defined
        match call:
            case Call(Call(Name(name="_builtin_type"), ("MethodType",)), (origin, _)):
                pass
            case _:
                origin = call.callee
        named = self.value(origin, depth + 1)
        if not isinstance(named, StandIn):
            raise ValueError(f"the pickle would call a {type(named).__name__}")
        return replace(named, bases=(), by_value=True, constant=None)


def _dtype(node: object) -> np.dtype | None:
    """The dtype of numbers or text that `node` describes, or None for objects and records."""
    match node:
        case Call(Name(name="dtype"), (str(code), *_), (_, "<" | ">" | "|" as order, *_)):
            return np.dtype(order + code) if _PLAIN_DTYPE.fullmatch(code) else None
    raise ValueError("an array has no type")


def _is_key(value: object) -> bool:
    # Tuples and huge integers can be chosen so that their hashes collide, which takes quadratic time.
    if isinstance(value, int):
        return value.bit_length() <= 64
    return value is None or isinstance(value, str | bytes | float | np.generic)
