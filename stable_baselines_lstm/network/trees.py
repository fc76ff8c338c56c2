"""Arrays nested in dicts and tuples, where None stands for one that is absent."""

from collections.abc import Callable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: mapped(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([mapped(function, value) for value in tree])
    return None if tree is None else function(tree)


def arrays_in(tree: Any) -> list[Any]:
    """In the order in which `mapped` visits them."""
    found: list[Any] = []
    mapped(found.append, tree)
    return found
