"""Reading a pickle as a description of what it would do. Nothing that it names is imported or called.

A subclass of `pickle.Unpickler` would not do: whatever `find_class` allows, the file still chooses how much memory is
allocated, and can crash the process by having a deeply nested key hashed. Here no value is hashed.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any

from .._engine.aliases import Observation, Tree
from .._engine.storage import limits

PICKLE_MAGIC = tuple(b"\x80" + bytes([protocol]) for protocol in range(2, 6))


@dataclass(frozen=True)
class Name:
    """A class or function that the pickle would import."""

    module: str
    name: str


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle would make, and what it would then put into it."""

    callee: object
    args: tuple[object, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)  # A mapping's keys and values take turns.


def fields_of(mapping: object) -> Tree:
    """The named entries of a parsed dict of attributes. Only the first are read, which are all that a real one has."""
    items = mapping.items[:400] if isinstance(mapping, Call) else []
    return {key: value for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str)}


_DICT, _SET, _FROZENSET = (Name("builtins", name) for name in ("dict", "set", "frozenset"))
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
# cloudpickle makes a bare class or function first, and has one of these fill it in.
_FILLERS = {"_class_setstate", "_function_setstate", "_rehydrate_skeleton_class", "_fill_function"}


class PickleParser:
    """Parses the pickles of one file, which share one limit."""

    def __init__(self, max_steps: int) -> None:
        self._steps = 0
        self._max_steps = max_steps

    def parse(self, content: bytes) -> Any:
        """Numbers, text, bytes, lists and tuples as themselves, and all else as `Name` or `Call`."""
        machine = _Machine()
        for opcode, argument, _ in pickletools.genops(content):
            self._steps += 1
            limits.check_limit("number of pickle steps", self._steps, self._max_steps)
            machine.run(opcode.name, argument)
        if len(machine.stack) != 1 or machine.outer_stacks:
            raise ValueError("the pickle does not end with one value")
        return machine.stack[0]


class _Machine:
    """Pickle's stack machine, for protocols 2 to 5."""

    def __init__(self) -> None:
        self.stack: list[Observation] = []
        self.outer_stacks: list[list[object]] = []
        self._memo: dict[int, object] = {}

    def run(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MARK":
                self.outer_stacks.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._pop_marked()
            case "APPEND":
                self._add(self._pop(1))
            case "SETITEM":
                self._add(self._pop(2))
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self._add(self._pop_marked())
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case _:
                value = self._make(opcode, argument)  # This may switch stacks.
                self.stack.append(value)

    def _make(self, opcode: str, argument: Any) -> object:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return Call(_DICT)
            case "EMPTY_SET":
                return Call(_SET)
            case "FROZENSET":
                return Call(_FROZENSET, items=self._pop_marked())
            case "TUPLE":
                return tuple(self._pop_marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "GLOBAL":
                return _name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _name(*self._pop(2))
            case "REDUCE" | "NEWOBJ":
                return _call(*self._pop(2))
            case "NEWOBJ_EX":
                return _call(*self._pop(3)[:2])
        raise ValueError(f"the pickle has a step that Stable Baselines never writes, {opcode}")

    def _pop(self, count: int) -> list[object]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[object]:
        marked = self.stack
        self.stack = self.outer_stacks.pop()
        return marked

    def _add(self, items: list[object]) -> None:
        container = self.stack[-1]
        (container.items if isinstance(container, Call) else container).extend(items)


def _name(module: object, name: object) -> Name:
    if not (isinstance(module, str) and isinstance(name, str) and len(module) + len(name) < 1000):
        raise ValueError("the pickle has an impossible name")
    return Name("builtins" if module == "__builtin__" else module, name)


def _call(callee: object, args: object) -> Call:
    if not (isinstance(callee, Name | Call) and isinstance(args, tuple)):
        raise ValueError("the pickle has an impossible call")
    if isinstance(callee, Name) and "cloudpickle" in callee.module and callee.name in _FILLERS:
        args[0].state = args[1]
        return args[0]
    return Call(callee, args)
