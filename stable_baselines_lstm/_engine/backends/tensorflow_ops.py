"""`Ops` on TensorFlow."""

from .tensorflow_runtime import Tensor, tf

exp = tf.exp
log = tf.math.log
sqrt = tf.sqrt
tanh = tf.tanh
minimum = tf.minimum
maximum = tf.maximum
where = tf.where
matmul = tf.matmul
reshape = tf.reshape
transpose = tf.transpose
log_softmax = tf.nn.log_softmax


expm1 = tf.math.expm1
sin = tf.sin
cos = tf.cos
stop_gradient = tf.stop_gradient
sigmoid = tf.sigmoid
relu = tf.nn.relu
softplus = tf.nn.softplus


def to_float(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)


def concat(parts: list[Tensor], axis: int = -1) -> Tensor:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return parts[0] if len(parts) == 1 else tf.concat(parts, axis)


def split(x: Tensor, sizes: list[int]) -> list[Tensor]:
    filled = [size for size in sizes if size]
    parts = iter(tf.split(x, filled, axis=-1) if len(filled) > 1 else [x])
    return [next(parts) if size else x[..., :0] for size in sizes]


def spread(constant: Tensor, like: Tensor) -> Tensor:
    rows = tf.shape(like)[0] if like.shape[0] is None else like.shape[0]
    return tf.tile(constant, [rows] + [1] * (len(constant.shape) - 1))


def total(x: Tensor, keepdims: bool = False) -> Tensor:
    return tf.reduce_sum(x, axis=-1, keepdims=keepdims)


def argmax(x: Tensor) -> Tensor:
    return tf.argmax(x, axis=-1, output_type=tf.int32)


def argmax_by_comparing(x: Tensor) -> Tensor:
    """The same in plain reductions, which the native compiler knows. Even with a NaN, the index is in range."""
    size = x.shape[-1]
    return tf.reduce_min(tf.where(x < tf.reduce_max(x, axis=-1, keepdims=True), size - 1, tf.range(size)), axis=-1)


def one_hot(indices: Tensor, size: int) -> Tensor:
    return to_float(tf.equal(tf.expand_dims(indices, -1), tf.range(size, dtype=indices.dtype)))


def conv(x: Tensor, kernel: Tensor, stride: int, padding: str) -> Tensor:
    return tf.nn.conv2d(x, kernel, stride, padding)


def max_pool(x: Tensor, size: int, stride: int) -> Tensor:
    return tf.nn.max_pool2d(x, size, stride, "SAME")


ACTIVATIONS = {
    **{name: getattr(tf.nn, name) for name in ("tanh", "relu", "relu6", "leaky_relu", "elu", "selu", "sigmoid")},
    "softplus": tf.nn.softplus,
    "swish": lambda x: x * tf.sigmoid(x),
    "identity": lambda x: x,
}
