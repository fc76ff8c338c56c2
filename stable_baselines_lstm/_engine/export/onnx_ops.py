"""The array operations that the network is written in, as ONNX nodes. `numpy_ops` has the same names.

Each operation also runs in NumPy on one sample row, which gives its result's shape and type. Work on weights alone is
done there and then, and leaves no node.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import numpy_ops
from ..ops import OwnArray

_PADDING = {"VALID": "VALID", "SAME": "SAME_UPPER"}
_CHANNELS_FIRST = (0, 3, 1, 2)
_CHANNELS_LAST = (0, 2, 3, 1)
_serials = count()


def _node(kind: str, inputs: Sequence[OwnArray], sample: np.ndarray, **attributes: object) -> OwnArray:
    return Symbol(sample, kind, inputs, attributes) if any(isinstance(x, Symbol) for x in inputs) else sample


def _sample(x: OwnArray) -> OwnArray:
    return x.sample if isinstance(x, Symbol) else x


def _integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _unary(kind: str, function: Callable[[OwnArray], OwnArray], **attributes: object) -> Callable[[OwnArray], OwnArray]:
    return lambda x: _node(kind, [x], function(_sample(x)), **attributes)


def _binary(
    kind: str, function: Callable[[OwnArray, OwnArray], OwnArray], reflected: bool = False
) -> Callable[..., OwnArray]:
    def apply(first: OwnArray, second: OwnArray) -> OwnArray:
        dtype = (second if isinstance(second, Symbol) else first).dtype  # ONNX promotes no types
        inputs = [x if isinstance(x, Symbol) else np.asarray(x, dtype) for x in (first, second)]
        if reflected:
            inputs.reverse()
        return _node(kind, inputs, function(*map(_sample, inputs)))

    return apply


def _operator(kind: str, function: Callable[[OwnArray, OwnArray], OwnArray]) -> tuple[Callable[..., OwnArray], ...]:
    return _binary(kind, function), _binary(kind, function, reflected=True)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A batch that is not known yet: an input of the graph, or what the ONNX operator `kind` makes of `inputs`."""

    sample: np.ndarray  # [1, ...]
    kind: str = ""
    inputs: Sequence[OwnArray] = ()
    attributes: dict[str, object] = field(default_factory=dict)
    serial: int = field(default_factory=_serials.__next__)  # greater than those of its inputs

    __array_ufunc__ = None  # so that `array + symbol` comes here too
    __add__, __radd__ = _operator("Add", operator.add)
    __sub__, __rsub__ = _operator("Sub", operator.sub)
    __mul__, __rmul__ = _operator("Mul", operator.mul)
    __truediv__, __rtruediv__ = _operator("Div", operator.truediv)
    __matmul__, __rmatmul__ = _operator("MatMul", operator.matmul)
    __pow__ = _binary("Pow", operator.pow)
    __neg__ = _unary("Neg", operator.neg)
    __gt__ = _binary("Greater", operator.gt)
    __lt__ = _binary("Less", operator.lt)
    __ge__ = _binary("GreaterOrEqual", operator.ge)
    __le__ = _binary("LessOrEqual", operator.le)
    __abs__ = _unary("Abs", abs)

    @property
    def shape(self) -> tuple[Any, ...]:
        return (None, *self.sample.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.sample.dtype

    def __getitem__(self, key: Any) -> OwnArray:
        """Slices, whole numbers and None, on any axis but that of the batch."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if ... in parts:
            at = parts.index(...)
            named = sum(part is not None for part in parts) - 1
            parts[at : at + 1] = [slice(None)] * (self.sample.ndim - named)
        x: OwnArray = self
        for axis, (part, size) in enumerate(
            zip([one for one in parts if one is not None], self.sample.shape, strict=False)
        ):
            if part != slice(None):
                start, stop, step = (part if isinstance(part, slice) else slice(part, part + 1 or None)).indices(size)
                bounds = map(_integers, (start, stop if stop >= 0 else -size - 1, axis, step))
                x = _node("Slice", [x, *bounds], x.sample.take(range(start, stop, step), axis))
        return x if x.sample.shape == self.sample[key].shape else reshape(x, (-1, *self.sample[key].shape[1:]))


exp = _unary("Exp", np.exp)
log = _unary("Log", np.log)
sqrt = _unary("Sqrt", np.sqrt)
sin = _unary("Sin", np.sin)
cos = _unary("Cos", np.cos)
matmul = operator.matmul
tanh = _unary("Tanh", np.tanh)
rint = _unary("Round", np.rint)
log_softmax = _unary("LogSoftmax", numpy_ops.log_softmax, axis=-1)
argmax = _unary("ArgMax", lambda x: numpy_ops.argmax(x).astype(np.int64), axis=-1, keepdims=0)
minimum = _binary("Min", np.minimum)
maximum = _binary("Max", np.maximum)
_equal = _binary("Equal", np.equal)


def expm1(x: OwnArray) -> OwnArray:
    return exp(x) - 1.0


def where(condition: OwnArray, chosen: OwnArray, otherwise: OwnArray) -> OwnArray:
    inputs = [condition, *(np.float32(x) if isinstance(x, int | float) else x for x in (chosen, otherwise))]
    return _node("Where", inputs, np.where(*map(_sample, inputs)))


def cast(x: OwnArray, dtype: DTypeLike) -> OwnArray:
    return x if x.dtype == dtype else _node("Cast", [x], _sample(x).astype(dtype), to=np.dtype(dtype))


def to_float(x: OwnArray) -> OwnArray:
    return cast(x, np.float32)


def reshape(x: OwnArray, shape: tuple[int, ...]) -> OwnArray:
    return _node("Reshape", [x, _integers(*shape)], _sample(x).reshape(shape))


def transpose(x: OwnArray, axes: tuple[int, ...]) -> OwnArray:
    return _node("Transpose", [x], _sample(x).transpose(axes), perm=axes)


def concat(parts: list[OwnArray], axis: int = -1) -> OwnArray:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return (
        parts[0]
        if len(parts) == 1
        else _node("Concat", parts, numpy_ops.concat([*map(_sample, parts)], axis), axis=axis)
    )


def split(x: OwnArray, sizes: list[int]) -> list[OwnArray]:
    return [x[..., start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def spread(constant: OwnArray, like: OwnArray) -> OwnArray:
    shape = _node("Shape", [like], _integers(*like.sample.shape))
    rows = _node("Slice", [shape, _integers(0), _integers(1)], _integers(1))
    return _node(
        "Expand",
        [constant, _node("Concat", [rows, _integers(*constant.shape[1:])], _integers(*constant.shape), axis=0)],
        constant,
    )


def total(x: OwnArray, keepdims: bool = False) -> OwnArray:
    return _node("ReduceSum", [x, _integers(-1)], numpy_ops.total(_sample(x), keepdims), keepdims=int(keepdims))


def one_hot(indices: OwnArray, size: int) -> OwnArray:
    return to_float(_equal(indices[..., None], np.arange(size)))


def conv(x: OwnArray, kernel: OwnArray, stride: int, padding: str) -> OwnArray:
    sample = numpy_ops.conv(x.sample, kernel, stride, padding)
    return _windowed("Conv", x, [transpose(kernel, (3, 2, 0, 1))], sample, kernel.shape[:2], stride, padding)


def max_pool(x: OwnArray, size: int, stride: int) -> OwnArray:
    return _windowed("MaxPool", x, [], numpy_ops.max_pool(x.sample, size, stride), (size, size), stride, "SAME")


def _windowed(
    kind: str,
    x: OwnArray,
    weights: list[OwnArray],
    sample: np.ndarray,
    window: tuple[int, int],
    stride: int,
    padding: str,
) -> OwnArray:
    """ONNX's images have their channels first."""
    inputs = [transpose(x, _CHANNELS_FIRST), *weights]
    attributes = {"kernel_shape": window, "strides": (stride, stride), "auto_pad": _PADDING[padding]}
    return transpose(_node(kind, inputs, sample.transpose(_CHANNELS_FIRST), **attributes), _CHANNELS_LAST)


ACTIVATIONS: dict[str, Callable[[OwnArray], OwnArray]] = {
    **{
        name: _unary(name.capitalize(), numpy_ops.ACTIVATIONS[name])
        for name in ("tanh", "relu", "elu", "selu", "sigmoid", "softplus")
    },
    "relu6": lambda x: minimum(maximum(x, 0.0), 6.0),
    "leaky_relu": _unary("LeakyRelu", numpy_ops.ACTIVATIONS["leaky_relu"], alpha=0.2),
    "swish": lambda x: x * ACTIVATIONS["sigmoid"](x),
    "identity": lambda x: x,
}
sigmoid, relu, softplus, stop_gradient = (ACTIVATIONS[name] for name in ("sigmoid", "relu", "softplus", "identity"))
