"""Names for values that have no one class, since users' code or a space decides what they are."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Env: TypeAlias = Any  # one environment or a vector of them: anything with the right methods, of any library
Game: TypeAlias = Any  # likewise, one of PettingZoo's
Observation: TypeAlias = Any  # an element of a space, or a batch of them: an array, or dicts and tuples of arrays
Action: TypeAlias = Any  # likewise
Agent: TypeAlias = Any  # a model, or whatever else has the methods that the caller needs, such as `predict`
Nest: TypeAlias = Any  # a leaf of any kind, or dicts and tuples of nests
Info: TypeAlias = dict[str, Any]  # of a step
Tree: TypeAlias = dict[str, Any]  # of what a file can hold: None, numbers, text, bytes, arrays, lists and dicts
Arguments: TypeAlias = dict[str, Any]  # of a constructor, by name
GivenArguments: TypeAlias = Mapping[str, Any]
