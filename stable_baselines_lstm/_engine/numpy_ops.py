"""`Ops` on NumPy."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .ops import OwnArray

_Function = Callable[..., OwnArray]

exp: _Function = np.exp
expm1: _Function = np.expm1
log: _Function = np.log
sqrt: _Function = np.sqrt
sin: _Function = np.sin
tanh: _Function = np.tanh
minimum: _Function = np.minimum
maximum: _Function = np.maximum
where: _Function = np.where
matmul: _Function = np.matmul
cos: _Function = np.cos


def to_float(x: OwnArray) -> OwnArray:
    return x if x.dtype == np.float32 else x.astype(np.float32)


def reshape(x: OwnArray, shape: tuple[int, ...]) -> OwnArray:
    return x.reshape(shape)


def transpose(x: OwnArray, axes: tuple[int, ...]) -> OwnArray:
    return x.transpose(axes)


def concat(parts: list[OwnArray], axis: int = -1) -> OwnArray:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=axis)


def split(x: OwnArray, sizes: list[int]) -> list[OwnArray]:
    parts = []
    start = 0
    for size in sizes:
        parts.append(x[..., start : start + size])
        start += size
    return parts


def spread(constant: OwnArray, like: OwnArray) -> OwnArray:
    """`constant`, which is one row, repeated for each row of `like`."""
    return np.broadcast_to(constant, (like.shape[0], *constant.shape[1:]))


def total(x: OwnArray, keepdims: bool = False) -> OwnArray:
    return np.add.reduce(x, axis=-1, keepdims=keepdims)  # type: ignore[call-overload, unused-ignore]


def log_softmax(x: OwnArray) -> OwnArray:
    shifted = x - np.maximum.reduce(x, axis=-1, keepdims=True)
    return shifted - np.log(total(np.exp(shifted), keepdims=True))


def argmax(x: OwnArray) -> OwnArray:
    return np.argmax(x, axis=-1)


def one_hot(indices: OwnArray, size: int) -> OwnArray:
    return to_float(indices[..., None] == np.arange(size, dtype=indices.dtype))


def _patches(x: OwnArray, size: tuple[int, int], stride: int, padding: str, fill: float) -> OwnArray:
    """[N, rows, columns, *size, channels], padded as TensorFlow does."""
    if padding == "SAME":
        sides = zip(x.shape[1:3], size, strict=True)
        missing = [max((-(-side // stride) - 1) * stride + window - side, 0) for side, window in sides]
        x = np.pad(x, [(0, 0), *((gap // 2, gap - gap // 2) for gap in missing), (0, 0)], constant_values=fill)
    windows = sliding_window_view(x, size, axis=(1, 2))  # type: ignore[call-overload, unused-ignore]
    return windows[:, ::stride, ::stride].transpose(0, 1, 2, 4, 5, 3)


def conv(x: OwnArray, kernel: OwnArray, stride: int, padding: str) -> OwnArray:
    return np.tensordot(_patches(x, kernel.shape[:2], stride, padding, 0.0), kernel, axes=3)


def max_pool(x: OwnArray, size: int, stride: int) -> OwnArray:
    return _patches(x, (size, size), stride, "SAME", -np.inf).max(axis=(3, 4))


def _sigmoid(x: OwnArray) -> OwnArray:
    return np.tanh(x * 0.5) * 0.5 + 0.5  # unlike 1 / (1 + exp(-x)), it cannot overflow


def _elu(x: OwnArray, alpha: float = 1.0) -> OwnArray:
    return np.maximum(x, 0.0) + np.expm1(np.minimum(x, 0.0)) * alpha


ACTIVATIONS: dict[str, Callable[[OwnArray], OwnArray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0.0),
    "relu6": lambda x: np.minimum(np.maximum(x, 0.0), 6.0),
    "leaky_relu": lambda x: np.maximum(x, x * 0.2),
    "elu": _elu,
    "selu": lambda x: _elu(x, 1.6732632423543772) * 1.0507009873554805,
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0.0),
    "swish": lambda x: x * _sigmoid(x),
    "identity": lambda x: x,
}
sigmoid, relu, softplus, stop_gradient = (ACTIVATIONS[name] for name in ("sigmoid", "relu", "softplus", "identity"))
