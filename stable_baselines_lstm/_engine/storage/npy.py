"""Arrays in NumPy's .npy format, with no pickle and no trust in what a header claims."""

import io
import math

import numpy as np
from numpy.lib import format as npy_format

from .errors import ContentError

_MAX_HEADER_BYTES = 2**16 + 16
_HEADER_READERS = {(1, 0): npy_format.read_array_header_1_0, (2, 0): npy_format.read_array_header_2_0}


def encode_array(array: np.ndarray) -> tuple[bytes, memoryview]:
    """The header and the data of an array's file. The data of a contiguous array is not copied."""
    header = io.BytesIO()
    description = {"descr": npy_format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    npy_format.write_array_header_1_0(header, description)
    return header.getvalue(), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def decode_array(content: bytearray) -> np.ndarray:
    """The array in a file's content, whose memory it shares."""
    return array_over(*split_array_file(content))


def split_array_file(content: bytearray) -> tuple[memoryview, np.dtype, tuple[int, ...], bool]:
    """The data, and the dtype, shape and Fortran order that the header claims for it."""
    header = io.BytesIO(content[:_MAX_HEADER_BYTES])
    shape, fortran, dtype = _HEADER_READERS[npy_format.read_magic(header)](header, max_header_size=_MAX_HEADER_BYTES)
    return memoryview(content)[header.tell() :], dtype, shape, fortran


def array_over(data: bytearray | memoryview, dtype: np.dtype, shape: tuple[int, ...], fortran: bool) -> np.ndarray:
    """View bytes as an array, which they must fill exactly."""
    if dtype.hasobject:
        raise ContentError(
            "it holds an array of pickled Python objects, which could run code; expected numbers or text"
        )
    if len(shape) > 64 or not all(isinstance(length, int) and 0 <= length < 2**63 for length in shape):
        raise ValueError("an array has an impossible shape")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"an array of {dtype} and shape {shape} has {len(data):,} bytes of data")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
