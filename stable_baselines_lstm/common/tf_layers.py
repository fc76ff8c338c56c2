"""Upstream's helpers for writing a `cnn_extractor`. Their weights become the model's, under upstream's names."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from .._engine.network.scope import current
from .._engine.ops import Array
from .._engine.parameters import orthogonal
from .._engine.unsupported import POLICY_ADVICE

__all__ = ["conv", "conv_to_fc", "linear", "lnlstm", "lstm", "mlp", "ortho_init"]


def conv(
    input_tensor: Array,
    scope: str,
    *,
    n_filters: int,
    filter_size: int | tuple[int, int],
    stride: int,
    pad: str = "VALID",
    init_scale: float = 1.0,
    data_format: str = "NHWC",
    one_dim_bias: bool = False,
) -> Array:
    """A 2-D convolution with a bias, and no activation."""
    return current().conv(
        input_tensor, scope, n_filters, filter_size, stride, init_scale, pad, data_format, one_dim_bias
    )


def linear(input_tensor: Array, scope: str, n_hidden: int, *, init_scale: float = 1.0, init_bias: float = 0.0) -> Array:
    """A dense layer on [batch, features], with no activation."""
    return current().linear(input_tensor, scope, n_hidden, init_scale, init_bias)


def conv_to_fc(input_tensor: Array) -> Array:
    """Flatten all axes but the first."""
    return current().flatten(input_tensor)


def ortho_init(scale: float = 1.0) -> Callable[..., np.ndarray]:
    """An orthogonal initialiser for Keras layers, which draws from NumPy's global generator."""

    def initialize(shape: tuple[int, ...], *_args: object, **_kwargs: object) -> np.ndarray:
        return orthogonal(scale)(np.random.default_rng(np.random.randint(2**31)), tuple(shape)).astype(np.float32)

    return initialize


def lstm(*_args: object, **_kwargs: object) -> NoReturn:
    """Does not carry over: it served policies written as TensorFlow 1 graphs."""
    raise NotImplementedError(POLICY_ADVICE)


lnlstm = mlp = lstm
