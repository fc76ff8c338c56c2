"""What takes the place of pickled code, and how its name is recovered from each generation of cloudpickle."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._engine.aliases import Tree
from .pickle_parser import Call, Name, fields_of

_CLASS_MAKERS = ("ABCMeta", "type", "ClassType", "TypeType")
_FUNCTION_MAKERS = ("_make_skel_func", "_make_function", "LambdaType", "FunctionType")


@dataclass(frozen=True)
class StandIn:
    """A class, function or other object in one of upstream's files. It holds no code, and cannot be called."""

    module: str
    name: str  # For an object that is neither class nor function, the name of its class.
    bases: tuple["StandIn", ...] = ()  # Known only for a class that was stored by value.
    by_value: bool = False  # The file held the thing itself, so the name says nothing certain of what it does.
    sets_activation: bool = False  # For a class that was stored by value: its code mentions `act_fun`.
    constant: float | None = None  # For the schedule that upstream wraps round a plain number, that number.

    def __str__(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name


def class_stand_in(call: Call, rebuild: Callable[[Any], Any]) -> StandIn | None:
    """The class that `call` would define, or None if it defines no class."""
    match call.args:
        case (_, str(name), tuple(parents), options, *_) if _maker(call) == "_make_skeleton_class":
            pass
        case (str(name), tuple(parents), options) if _maker(call) in _CLASS_MAKERS:
            pass
        case _:
            return None
    attributes = call.state[0] if isinstance(call.state, tuple) else call.state
    bases = tuple(base for base in rebuild(parents) if isinstance(base, StandIn))
    # cloudpickle leaves out what a class shares with its bases, even the name of its module.
    module = _text(fields_of(options) | fields_of(attributes), "__module__") or (bases[0].module if bases else "")
    return StandIn(module, name, bases, by_value=True, sets_activation=_mentions(call, "act_fun"))


def function_stand_in(call: Call) -> StandIn | None:
    """The function that `call` would define, or None if it defines no function."""
    if _maker(call) not in _FUNCTION_MAKERS:
        return None
    fields = fields_of(call.state[1] if isinstance(call.state, tuple) else call.state)
    module = _text(fields, "__module__", "module")
    name = _text(fields, "__name__", "name") or _name_in_code(call.args[0])
    constant = None
    if module.startswith("stable_baselines.") and _text(fields, "__qualname__", "qualname") == "constfn.<locals>.func":
        constant = _only_captured_number(fields)
    return StandIn(module, name, by_value=True, constant=constant)


def _mentions(call: Call, word: str) -> bool:
    waiting: list[object] = [call]
    visited = set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, str) and part == word:
            return True
        if isinstance(part, Call | tuple | list) and id(part) not in visited:
            visited.add(id(part))
            waiting += [part.args, part.state, part.items] if isinstance(part, Call) else part
    return False


def _maker(call: Call) -> str:
    match call.callee:
        case Name(name=name) | Call(Name(name="_builtin_type"), (str(name),)):
            return name
    return ""


def _text(fields: Tree, *keys: str) -> str:
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), "")


def _name_in_code(code: object) -> str:
    # The only texts among a code object's arguments are its file's name and then its own.
    texts = [argument for argument in code.args[:20] if isinstance(argument, str)] if isinstance(code, Call) else []
    return texts[1] if len(texts) > 1 else "<function>"


def _only_captured_number(fields: Tree) -> float | None:
    match fields.get("__closure__", fields.get("closure_values")):
        case [int() | float() as number] | [Call(Name(name="_make_cell"), (int() | float() as number,))]:
            return float(number)
    return None
