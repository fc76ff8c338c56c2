"""Whether a device can be trusted: one small gradient there, against the CPU's."""

from functools import cache

import numpy as np

from ..ops import Array

_TOLERANCE = 1e-4  # of the largest entry. TF32 rounds each factor by five times as much.
_SHAPES = ((3, 3, 8, 16), (64, 64), (4, 4, 4, 8))  # a convolution, a recurrence, and images


@cache
def fault_of(kind: str) -> str | None:
    """None if it starts, compiles and agrees."""
    try:
        found, expected = (_gradient_on(one) for one in (kind, "cpu"))
    except (RuntimeError, ImportError) as error:
        return f"it failed on a small gradient: {error}"
    gap = np.abs(found - expected).max() / np.abs(expected).max()
    return None if gap <= _TOLERANCE else f"a small gradient there differs from the CPU's by {gap:.1e} of its size"


def _gradient_on(kind: str) -> np.ndarray:
    from .jax_runtime import device_of, jax
    from .pjrt import COMPILER_OPTIONS

    def loss(kernel: Array, recurrent: Array, images: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        seen = jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layout).reshape(4, -1)
        return jax.lax.fori_loop(0, 3, lambda _, state: jax.numpy.tanh(state @ recurrent + seen), seen).sum()

    rng = np.random.default_rng(0)
    arrays = jax.device_put([rng.standard_normal(shape, np.float32) / 8 for shape in _SHAPES], device_of(kind))
    with jax.default_matmul_precision("highest"):
        gradients = jax.jit(jax.grad(loss, (0, 1)), compiler_options=COMPILER_OPTIONS)(*arrays)
    return np.concatenate([np.ravel(one) for one in gradients])
