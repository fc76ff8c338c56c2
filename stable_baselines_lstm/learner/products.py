"""Matrix products in the forms that XLA's CPU backend runs fastest.

It has a fast kernel only for an untransposed left operand, and left alone it folds every transpose into a product.
"""

from typing import Any

from ..network.tensorflow_runtime import Tensor, kept_apart, tf


def summed_outer(x: Tensor, y: Tensor) -> Tensor:
    """xᵀ·y, as in the gradient of a kernel."""
    return kept_apart(tf.transpose(x)) @ y


def through_transpose(rows: Tensor, kernel: Tensor) -> Tensor:
    """rows·kernelᵀ for a few rows, which cost less to turn round twice than the kernel does once."""
    return tf.transpose(kept_apart(kernel @ kept_apart(tf.transpose(rows))))


@tf.custom_gradient
def matmul(x: Tensor, kernel: Tensor) -> Any:
    return x @ kernel, lambda d_output: (tf.matmul(d_output, kernel, transpose_b=True), summed_outer(x, d_output))
