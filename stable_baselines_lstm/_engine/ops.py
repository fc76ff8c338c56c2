"""The array operations that networks, memories, losses and optimisers are written in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np


class Tensor(Protocol):
    """What NumPy's arrays, TensorFlow's tensors and the nodes of an ONNX graph have in common.

    mypy therefore refuses a method that only one of them has, such as `x.sum()`. Use `ops` for those.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __add__(self, other: Array, /) -> Array: ...
    def __radd__(self, other: Array, /) -> Array: ...
    def __sub__(self, other: Array, /) -> Array: ...
    def __rsub__(self, other: Array, /) -> Array: ...
    def __mul__(self, other: Array, /) -> Array: ...
    def __rmul__(self, other: Array, /) -> Array: ...
    def __truediv__(self, other: Array, /) -> Array: ...
    def __rtruediv__(self, other: Array, /) -> Array: ...
    def __pow__(self, other: Array, /) -> Array: ...
    def __rpow__(self, other: Array, /) -> Array: ...
    def __matmul__(self, other: Array, /) -> Array: ...
    def __rmatmul__(self, other: Array, /) -> Array: ...
    def __lt__(self, other: Array, /) -> Array: ...
    def __le__(self, other: Array, /) -> Array: ...
    def __gt__(self, other: Array, /) -> Array: ...
    def __ge__(self, other: Array, /) -> Array: ...
    def __and__(self, other: Array, /) -> Array: ...
    def __or__(self, other: Array, /) -> Array: ...
    def __neg__(self) -> Array: ...
    def __abs__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __getitem__(self, index: object, /) -> Array: ...


# What is done with an `Array` is checked against `Tensor`, while a number or any library's array may be passed as one.
Array: TypeAlias = Tensor | Any
HostArray: TypeAlias = np.ndarray | Any  # likewise checked as NumPy's; None where a field says that it may be absent
OwnArray: TypeAlias = Any  # in an implementation of `Ops`: an array of that library, or a constant
ArrayTree = Any  # an array, or tuples, lists and dicts of trees
Function = TypeVar("Function", bound=Callable[..., Any])


class Ops(Protocol):
    """The operations that work in play (NumPy), in training (TensorFlow) and in exports.

    The arrays themselves have `+ - * / ** @`, comparisons, `abs`, slices and `.shape[1:]`.
    """

    @property
    def ACTIVATIONS(self) -> Mapping[str, Callable[[Array], Array]]:
        """Activation functions by name."""

    def exp(self, x: Array, /) -> Array:
        """eˣ."""

    def expm1(self, x: Array, /) -> Array:
        """eˣ − 1, accurate also near 0."""

    def log(self, x: Array, /) -> Array:
        """The natural logarithm."""

    def sqrt(self, x: Array, /) -> Array:
        """The square root."""

    def sin(self, x: Array, /) -> Array:
        """The sine."""

    def cos(self, x: Array, /) -> Array:
        """The cosine."""

    def tanh(self, x: Array, /) -> Array:
        """The hyperbolic tangent."""

    def sigmoid(self, x: Array, /) -> Array:
        """1 / (1 + e⁻ˣ)."""

    def relu(self, x: Array, /) -> Array:
        """max(x, 0)."""

    def softplus(self, x: Array, /) -> Array:
        """log(1 + eˣ)."""

    def to_float(self, x: Array, /) -> Array:
        """`x` as float32."""

    def stop_gradient(self, x: Array, /) -> Array:
        """`x`, with no gradient flowing back through it."""

    def minimum(self, x: Array, y: Array, /) -> Array:
        """The elementwise minimum."""

    def maximum(self, x: Array, y: Array, /) -> Array:
        """The elementwise maximum."""

    def where(self, condition: Array, if_true: Array, if_false: Array, /) -> Array:
        """An elementwise choice."""

    def matmul(self, x: Array, y: Array, /) -> Array:
        """The matrix product."""

    def concat(self, parts: list[Array], /, axis: int = -1) -> Array:
        """The parts, joined along an axis."""

    def split(self, x: Array, sizes: list[int], /) -> list[Array]:
        """Parts of these sizes, along the last axis."""

    def total(self, x: Array, /, keepdims: bool = False) -> Array:
        """The sum over the last axis."""

    def log_softmax(self, x: Array, /) -> Array:
        """Log-probabilities from logits, along the last axis."""

    def argmax(self, x: Array, /) -> Array:
        """The index of the largest value along the last axis."""

    def one_hot(self, indices: Array, size: int, /) -> Array:
        """Float32 codes, in a new last axis of length `size`."""

    def reshape(self, x: Array, shape: tuple[int, ...], /) -> Array:
        """`x` in another shape. Give the batch axis as -1, since an export does not know its length."""

    def transpose(self, x: Array, axes: tuple[int, ...], /) -> Array:
        """`x` with its axes in this order."""

    def spread(self, constant: Array, like: Array, /) -> Array:
        """`constant` [1, ...], repeated for each row of `like`."""

    def conv(self, x: Array, kernel: Array, stride: int, padding: str, /) -> Array:
        """A convolution of images [N, height, width, channels]. `padding` is "VALID" or "SAME"."""

    def max_pool(self, x: Array, size: int, stride: int, /) -> Array:
        """Max pooling of images [N, height, width, channels], with "SAME" padding."""


class TrainingOps(Ops, Protocol):
    """The further operations that exist only in training: loops over time, and derivatives."""

    def scan(
        self,
        body: Callable[[ArrayTree, ArrayTree, ArrayTree], tuple[ArrayTree, ArrayTree]],
        weights: ArrayTree,
        inputs: ArrayTree,
        state: ArrayTree,
        reverse: bool = False,
    ) -> ArrayTree:
        """The outputs of `outputs, state = body(weights, inputs, state)` over time.

        The inputs and the outputs are [L·B, ...], time first. The state is [B, ...], and gets no gradient.
        """

    def vjp(
        self, function: Callable[[ArrayTree], ArrayTree], primal: ArrayTree, /
    ) -> tuple[ArrayTree, Callable[[ArrayTree], ArrayTree]]:
        """`function(primal)`, and its vector-Jacobian product."""

    def push_forward(self, pull_back: Callable[[ArrayTree], ArrayTree], like: Array, tangent: ArrayTree, /) -> Array:
        """The Jacobian-vector product, from the `pull_back` of `vjp`. `like` has the shape of the result."""

    def custom_gradient(self, function: Callable[..., ArrayTree], /) -> Callable[..., Array]:
        """A decorator, like `tf.custom_gradient`."""

    def summed_outer(self, x: Array, y: Array, /) -> Array:
        """xᵀ·y, as in the gradient of a kernel."""

    def times_transpose(self, rows: Array, kernel: Array, /) -> Array:
        """rows·kernelᵀ, for use inside a loop."""

    def take(self, x: Array, indices: Array, /, axis: int = 0) -> Array:
        """The slices of `x` at `indices`."""

    def cast(self, x: Array, dtype: str, /) -> Array:
        """`x` in another type."""


class ExportOps(Ops, Protocol):
    """The further operations that an export needs, to give actions in their space's own type."""

    def cast(self, x: Array, dtype: np.dtype | type, /) -> Array:
        """`x` in another type."""

    def rint(self, x: Array, /) -> Array:
        """The nearest whole numbers."""


def on_host(x: Array) -> np.ndarray:
    """For the type checker: a result of NumPy's operations."""
    return cast(np.ndarray, x)
