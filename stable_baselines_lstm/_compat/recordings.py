"""The .npz of an expert's recording, read without running pickled code."""

import numpy as np

from .._engine.storage import limits
from .._engine.storage.errors import ContentError
from .._engine.storage.npy import array_over, split_array_file
from .._engine.storage.reading import ZIP_MAGIC, PathOrFile, ZipReader, foreign, head_of, opened
from .pickle_parser import Call, Name
from .values import Rebuilder

__all__ = ["read_recording"]


def read_recording(source: PathOrFile, keys: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """The arrays of these names. All of `keys` must be there, whole or in parts such as "obs/arm"."""
    with opened(source) as file:
        if not head_of(file).startswith(ZIP_MAGIC):
            raise foreign(file, "an .npz of expert data")
        archive = ZipReader(file, limits.MAX_RECORDING_BYTES)
        names = [name.removesuffix(".npy") for name in archive.names if name.endswith(".npy")]
        if missing := [key for key in keys if not any(name.partition("/")[0] == key for name in names)]:
            raise ContentError(f"it lacks {missing}; expected an .npz of expert data with the arrays {list(keys)}")
        wanted = [name for name in names if name.partition("/")[0] in (*keys, *optional)]
        return {name: _array(name, archive.read(f"{name}.npy")) for name in wanted}


def _array(key: str, content: bytearray) -> np.ndarray:
    data, dtype, shape, fortran = split_array_file(content)
    if not dtype.hasobject:
        return array_over(data, dtype, shape, fortran)
    # When upstream records a VecEnv, its `episode_starts` mixes a bool with arrays of one bool, and so is pickled.
    rebuilder = Rebuilder(limits.MAX_RECORDING_PICKLE_STEPS)
    match rebuilder.parse(bytes(data)):
        case Call(Name(name="_reconstruct"), state=(*_, list(nodes))):
            items = [rebuilder.value(node) for node in nodes]
            if all(isinstance(item, int | float | np.generic | np.ndarray) and np.size(item) == 1 for item in items):
                return np.array([np.asarray(item).item() for item in items]).reshape(shape)
    raise ContentError(f"its {key!r} holds pickled Python objects; save it again as one array of numbers or text")
