"""Values as CSV cells, and back.

Text that a spreadsheet would run as a formula, or that would be read back as something else, is written behind an
apostrophe, which is how spreadsheets mark text. Reading takes it off again.
"""

import numbers
import re

import numpy as np

INTEGER = re.compile(r"[+-]?[0-9]+")
NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
# What a spreadsheet may make of a number: grouped digits, a decimal comma, another kind of minus, a percentage.
_DIGITS = r"(?:[0-9]{1,3}(?:[ \xa0\u202f'’.,][0-9]{3})+|[0-9]+)(?:[.,][0-9]+)?(?:e[+-]?[0-9]+)?"
STYLED_NUMBER = re.compile(rf"[+\-−]?{_DIGITS}(?:[ \xa0]?%|-)?|\({_DIGITS}\)", re.IGNORECASE)
BOOLEANS = {"true": True, "false": False}


def to_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, np.ndarray):
        value = value.reshape(())[()] if value.size == 1 else value.tolist()
    text = str(value).replace("\0", "\\x00")  # most readers, ours too, take a zero byte for damage
    if isinstance(value, numbers.Number | np.bool_) or not _could_be_mistaken(text):
        return text
    return "'" + text


def to_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _could_be_mistaken(cell) else cell


def to_value(cell: str) -> object:
    """A number, a boolean, text, or NaN for an empty cell."""
    bare = cell.strip()
    if not bare:
        return np.nan
    if NUMBER.fullmatch(bare):
        return int(bare) if INTEGER.fullmatch(bare) else float(bare)
    return BOOLEANS.get(bare.lower(), to_text(cell))


def _could_be_mistaken(text: str) -> bool:
    bare = text.lstrip("'").strip()
    return (
        bare.startswith(("=", "+", "-", "@", "#"))
        or bare.lower() in BOOLEANS
        or bool(NUMBER.fullmatch(bare) or STYLED_NUMBER.fullmatch(bare))
    )
