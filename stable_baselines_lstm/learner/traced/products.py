"""Matrix products in the forms that XLA's CPU backend runs fastest.

It has a fast kernel only for an untransposed left operand, and left alone it folds every transpose into a product.
"""

from collections.abc import Callable
from typing import Any

from ...network.tensorflow_runtime import Tensor, kept_apart, tf

_LARGE_KERNEL = 2**16


def summed_outer(x: Tensor, y: Tensor) -> Tensor:
    """xᵀ·y, as in the gradient of a kernel."""
    return kept_apart(tf.transpose(x)) @ y


def through_transpose(kernel: Tensor) -> Callable[[Tensor], Tensor]:
    """rows ↦ rows·kernelᵀ, for a loop. Turning a large kernel round once costs more than a few rows twice a step."""
    if kernel.shape.num_elements() > _LARGE_KERNEL:
        return lambda rows: tf.transpose(kept_apart(kernel @ kept_apart(tf.transpose(rows))))
    transposed = tf.transpose(kernel)
    return lambda rows: rows @ transposed


@tf.custom_gradient
def matmul(x: Tensor, kernel: Tensor) -> Any:
    return x @ kernel, lambda d_output: (tf.matmul(d_output, kernel, transpose_b=True), summed_outer(x, d_output))
