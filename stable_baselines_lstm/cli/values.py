"""Values as people type them, in a flag or in a file."""

import ast
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from .._engine.aliases import Arguments
from .._engine.logs.table import decode
from .errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# TOML has no null.
NONE = "none"
WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, NONE: None, "null": None}
_MULTIPLE = re.compile(r"(\d+(?:\.\d+)?)([kKM])")


def literal(text: str) -> object:
    """What `text` means in TOML or in Python, or else the text itself. 50k and 1.5M are numbers."""
    bare = text.strip()
    if bare.lower() in WORDS:
        return WORDS[bare.lower()]
    if multiple := _MULTIPLE.fullmatch(bare):
        return whole(float(Decimal(multiple[1]) * (10**6 if multiple[2] == "M" else 10**3)))
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {bare}")["value"]
    # A bare 100,000 or 0,5 would pass for a tuple.
    if "," not in bare or bare.startswith(("[", "{", "(")):
        with suppress(ValueError, TypeError, SyntaxError):
            return _with_lists(ast.literal_eval(bare))
    return text


def whole(value: object) -> object:
    """1e5 as 100000, also inside lists and tables."""
    if isinstance(value, Mapping):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def name_of(key: str) -> str:
    """The one spelling of n_lstm, n-lstm and N_LSTM."""
    return key.strip().lower().replace("-", "_")


def read_toml(path: Path) -> Arguments:
    text = decode(path.read_bytes(), path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise UsageError(
            f"{path} is not valid TOML: {error}, in {line.strip()[:80]!r}; "
            'expected lines such as env = "Cue-v0", gamma = 0.99 and normalize = true, each name once'
        ) from error


def _with_lists(value: object) -> object:
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value
