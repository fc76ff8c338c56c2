"""From an observation's arrays to features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..ops import Array, Ops
from ..parameters import Role
from . import entities
from .leaves import Leaf
from .scope import ONE, Scope, current

OBSERVATION_CLIP = 10.0
DEFAULT_CATEGORIES = 16
MOST_CATEGORIES = 64  # that a space's bounds can ask for
_EMBEDDING = 8
_PRESENCE_GAIN = 4.0
VARIANCE_FLOOR = 1e-8
# Bounds further apart than this mean "unbounded", and dividing by their span would erase the observation.
_WIDEST_REAL_SPAN = 1e30


def nature(scope: Scope, images: Array, **options: object) -> Array:
    """Mnih et al. 2015."""
    return _conv_stack(scope, images, [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512, options)


def small(scope: Scope, images: Array, **options: object) -> Array:
    """Mnih et al. 2013."""
    return _conv_stack(scope, images, [(16, 8, 4), (32, 4, 2)], 256, options)


def _conv_stack(scope: Scope, x: Array, layers: list[tuple[int, int, int]], width: int, options: Any) -> Array:
    relu = scope.ops.ACTIVATIONS["relu"]
    for number, (filters, size, stride) in enumerate(layers, start=1):
        x = relu(scope.conv(x, f"c{number}", filters, size, stride, **options))
    return relu(scope.linear(scope.flatten(x), "fc1", width))


def impala(scope: Scope, x: Array) -> Array:
    """The deep residual network of Espeholt et al. 2018."""
    relu = scope.ops.ACTIVATIONS["relu"]
    for number, filters in enumerate((16, 32, 32), start=1):
        stage = scope.within(f"stage{number}")
        x = scope.ops.max_pool(stage.conv(x, "c", filters, 3, 1, gain=1.0, pad="SAME"), 3, 2)
        for block in ("res1", "res2"):
            inner = stage.conv(relu(x), f"{block}/c1", filters, 3, 1, pad="SAME")
            # A small last gain keeps six residual sums from inflating the features.
            x = x + stage.conv(relu(inner), f"{block}/c2", filters, 3, 1, gain=0.1, pad="SAME")
    return relu(scope.linear(scope.flatten(relu(x)), "fc1", 256))


def grid(scope: Scope, x: Array) -> Array:
    """For small images: two 2×2 convolutions, written as products of matrices, which native code runs."""
    ops = scope.ops
    for number, filters in enumerate((16, 32), start=1):
        patches = ops.concat([x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]])
        cells = scope.linear(ops.reshape(patches, (-1, patches.shape[3])), f"c{number}", filters)
        x = ops.reshape(ops.relu(cells), (-1, *patches.shape[1:3], filters))
    return ops.relu(scope.linear(scope.flatten(x), "fc1", 128))


def categories(scope: Scope, ids: Array, n_categories: int) -> Array:
    """For a grid of ids. All cells share each channel's table of embeddings.

    Beside the cells' layer, it tells which ids are in sight at all: what is learned of those holds wherever they are.
    """
    ops = scope.ops
    channels = ids.shape[3]
    cells = ops.minimum(ops.reshape(ids, (-1, channels)), n_categories - 1.0)
    # Each channel is repeated for each id by a product, which is faster than a broadcast of so few columns.
    spread = cells @ np.repeat(np.eye(channels, dtype=np.float32), n_categories, axis=1)
    hot = ops.relu(1 - abs(spread - np.tile(np.arange(n_categories, dtype=np.float32), channels)))
    table = scope.weight(
        "embedding", (hot.shape[1], _EMBEDDING), lambda rng, shape: rng.normal(0, channels**-0.5, shape)
    )
    embedded = ops.reshape(ops.matmul(hot, table), (-1, ids.shape[1] * ids.shape[2] * _EMBEDDING))
    counts = ops.total(ops.transpose(ops.reshape(hot, (-1, ids.shape[1] * ids.shape[2], hot.shape[1])), (0, 2, 1)))
    return ops.concat([ops.relu(scope.linear(embedded, "fc1", 128)), _PRESENCE_GAIN * ops.minimum(counts, 1.0)])


class ImageEncoder(NamedTuple):
    apply: Callable[..., Array]
    smallest_side: int
    options: tuple[str, ...] = ()  # the policy's extra arguments that it takes
    is_convolutional: bool = True
    scales: bool = True  # its image, by the bounds


IMAGE_ENCODERS = {
    "nature": ImageEncoder(nature, 36, ("pad", "data_format", "one_dim_bias")),
    "small": ImageEncoder(small, 20, ("pad", "data_format", "one_dim_bias")),
    "impala": ImageEncoder(impala, 1),
    "grid": ImageEncoder(grid, 3, is_convolutional=False),
    "categories": ImageEncoder(categories, 1, ("n_categories",), is_convolutional=False, scales=False),
}


def as_numbers(ops: Ops, leaf: Leaf, x: Array) -> Array:
    """Floats, with categories one-hot."""
    space = leaf.space
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return ops.to_float(x)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    indices = ops.reshape(x, (-1, len(sizes)))
    if np.any(space.start):
        indices = indices - np.ravel(space.start).astype(np.int32)
    if len(set(sizes)) == 1:
        return ops.reshape(ops.one_hot(indices, sizes[0]), (-1, sum(sizes)))
    return ops.concat([ops.one_hot(indices[:, column], size) for column, size in enumerate(sizes)])


def scaled_by_bounds(space: spaces.Box, x: Array) -> Array:
    """Into [0, 1]. An element with `low == high` becomes 0; a space without real bounds is left alone."""
    low = space.low.astype(np.float64)
    span = space.high - low
    if not np.all(span < _WIDEST_REAL_SPAN):
        return x
    factor = np.divide(1.0, span, out=np.zeros_like(span), where=span > 0)
    return (x - _compact(low) if low.any() else x) * _compact(factor)


def _compact(array: np.ndarray) -> Array:
    return float(array.flat[0]) if np.all(array == array.flat[0]) else array.astype(np.float32)


def statistics(scope: Scope, name: str, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and the standard deviation of the running statistics `name`."""
    scope = scope.within(name).serving(Role.STATISTIC)
    mean = scope.weight("mean", shape)
    variance = scope.weight("var", shape, ONE)
    scope.weight("count", ())
    return mean, scope.ops.sqrt(variance + VARIANCE_FLOOR)


def standardized(scope: Scope, leaf: Leaf, x: Array, clip: float) -> Array:
    """All entities of a list share their statistics."""
    ops = scope.ops

    def scaled(numbers: Array, shape: tuple[int, ...]) -> Array:
        mean, deviation = statistics(scope, statistics_name(leaf), shape)
        return ops.minimum(ops.maximum((numbers - mean) / deviation, -clip), clip)

    if not leaf.is_list:
        return scaled(x, leaf.shape)
    features, is_real = entities.parts(ops, x)
    return ops.concat([scaled(features, (leaf.shape[1] - 1,)), is_real])


def statistics_name(leaf: Leaf) -> str:
    return "/".join(["obs_rms", *map(str, leaf.path)])


def nature_cnn(scaled_images: Array, **kwargs: object) -> Array:
    """The default `cnn_extractor`, which a custom one may call too: images [N, height, width, channels] to [N, 512]."""
    return nature(current(), scaled_images, **kwargs)
