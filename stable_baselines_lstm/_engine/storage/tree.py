"""Nested Python values as strict JSON and a list of arrays.

What JSON holds exactly stands for itself. Anything else is an object whose one key names its type.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import limits

# Other languages' JSON readers round larger integers.
_MAX_PLAIN_INT = 2**53


def encode_tree(value: object, keep: Callable[[np.ndarray], str], path: tuple[str | int, ...] = ()) -> object:
    """The JSON form of a tree. `keep` takes each array and returns the name to find it by."""
    limits.check_limit("nesting", len(path), limits.MAX_DEPTH)
    match value:
        # NumPy comes first, because its float64, str_ and bytes_ are also Python's types.
        case np.ndarray() | np.generic() if _is_plain(value):
            return {"array" if isinstance(value, np.ndarray) else "scalar": keep(np.asarray(value))}
        case None | bool() | str():
            return value
        case int():
            return int(value) if abs(value) <= _MAX_PLAIN_INT else {"int": hex(value)}
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case bytes():
            return {"bytes": keep(np.frombuffer(value, np.uint8))}
        case list() | tuple():
            items = [encode_tree(item, keep, (*path, index)) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        case dict():
            for key in value:
                if not isinstance(key, str):
                    raise TypeError(f"cannot save the key {key!r} in {_spell(path)}; expected a str")
            return {"dict": {key: encode_tree(item, keep, (*path, key)) for key, item in value.items()}}
    raise TypeError(
        f"cannot save the {type(value).__name__} at {_spell(path)}; expected None, a number, text, bytes, "
        "a plain array of numbers or text, or a dict, list or tuple of these"
    )


def decode_tree(node: Any, fetch: Callable[[str], np.ndarray], depth: int = 0) -> Any:
    """The inverse of `encode_tree`."""
    limits.check_limit("nesting", depth, limits.MAX_DEPTH)
    match node:
        case None | bool() | str() | int() | float():
            return node
        case list():
            return [decode_tree(item, fetch, depth + 1) for item in node]
        case {"tuple": list(items)}:
            return tuple(decode_tree(items, fetch, depth))
        case {"dict": dict(items)}:
            return {key: decode_tree(item, fetch, depth + 1) for key, item in items.items()}
        case {"int": str(digits)}:
            return int(digits, 16)
        case {"float": str(word)}:
            return float(word)
        case {"array": str(name)}:
            return fetch(name)
        case {"scalar": str(name)}:
            return fetch(name).reshape(())[()]
        case {"bytes": str(name)}:
            return fetch(name).tobytes()
    raise ValueError(f"a value has the unknown type {list(node)}")


def _is_plain(value: np.ndarray | np.generic) -> bool:
    # A masked array would lose its mask.
    return not value.dtype.hasobject and np.asarray(value).itemsize > 0 and not hasattr(value, "mask")


def _spell(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{step!r}]" for step in path) or "the top level"
