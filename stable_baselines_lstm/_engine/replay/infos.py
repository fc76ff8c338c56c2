"""The steps' `info`s that hindsight keeps, as bytes for a file. No pickle is involved."""

import base64
import json

import numpy as np

from ..storage.errors import ContentError
from ..storage.npy import decode_array, encode_array
from ..storage.tree import decode_tree, encode_tree


def pack_infos(infos: np.ndarray) -> np.ndarray:
    """JSON, as an array of bytes."""
    rows = [{str(key): _encoded(value) for key, value in info.items()} if info else None for info in infos]
    return np.frombuffer(json.dumps(rows).encode(), np.uint8)


def unpack_infos(packed: np.ndarray) -> np.ndarray:
    rows = json.loads(packed.tobytes())
    infos = (row and {key: decode_tree(node, _array_of) for key, node in row.items()} for row in rows)
    return np.fromiter(infos, object, len(rows))


def _encoded(value: object) -> object:
    """An object of another kind leaves a note, on which a `compute_reward` that needs it will fail."""
    try:
        return encode_tree(value, _text_of)
    except (TypeError, ContentError):
        return f"<a {type(value).__name__}, which a saved replay buffer cannot hold>"


def _text_of(array: np.ndarray) -> str:
    return base64.b64encode(b"".join(encode_array(array))).decode()


def _array_of(text: str) -> np.ndarray:
    return decode_array(bytearray(base64.b64decode(text)))
