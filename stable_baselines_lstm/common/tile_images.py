"""Many pictures as one."""

import math

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["tile_images"]


def tile_images(img_nhwc: ArrayLike) -> np.ndarray:
    """Lay `[N, height, width, channels]` images out row by row, in a near-square grid whose spare cells are black."""
    images = np.asarray(img_nhwc)
    if images.ndim != 4 or not len(images):
        raise ValueError(f"expected images of shape [N, height, width, channels], but got {images.shape}")
    count, height, width, channels = images.shape
    rows = math.ceil(math.sqrt(count))
    columns = math.ceil(count / rows)
    grid = np.zeros((rows, height, columns, width, channels), images.dtype)
    for index, image in enumerate(images):
        grid[index // columns, :, index % columns] = image
    return grid.reshape(rows * height, columns * width, channels)
