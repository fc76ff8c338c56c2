"""Observations as image files, which upstream reads and writes through OpenCV."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from gymnasium import Space

from ..._engine.extras import require
from ..._engine.storage.atomic import atomic_write
from ..._engine.storage.errors import UnreadableFileError

# OpenCV takes four channels for BGRA and upstream does not convert them, so its files have two channels exchanged.
_FOUR_CHANNEL_ORDER = [2, 1, 0, 3]
_JPEG_QUALITY = 95  # OpenCV's default


def fits_image_file(space: Space) -> bool:
    return space.dtype == np.uint8 and len(space.shape or ()) == 3 and (space.shape or ())[-1] in (1, 3, 4)


class ImageFolder:
    """Numbered images. The numbers go on after those already there, which may belong to another recording."""

    def __init__(self, folder: str) -> None:
        self._imageio = _imageio()
        self._folder = folder
        taken = [int(path.stem) for path in Path(folder).glob("*") if path.stem.isdecimal()]
        self._next = max(taken, default=-1) + 1

    def add(self, image: np.ndarray) -> str:
        """Write a [height, width, channels] image, and return its path."""
        if image.shape[-1] == 4:
            suffix = ".png"
            pixels = image[..., _FOUR_CHANNEL_ORDER]
            options = {}
        else:
            suffix = ".jpg"
            pixels = image if image.shape[-1] == 3 else image[..., 0]
            options = {"quality": _JPEG_QUALITY}
        content = self._imageio.imwrite("<bytes>", pixels, plugin="pillow", extension=suffix, is_batch=False, **options)
        path = os.path.join(self._folder, f"{self._next}{suffix}")
        with atomic_write(path) as file:
            file.write(content)
        self._next += 1
        return path


def locate_images(paths: np.ndarray, folder: Path) -> np.ndarray:
    """Paths as they were recorded or, if the recording has moved with its images, their like in its `folder`."""
    if os.path.isfile(paths[0]):
        return paths
    parts = PureWindowsPath(paths[0]).parts  # This splits at either system's separator.
    for kept in range(len(parts) - 1, 0, -1):
        if folder.joinpath(*parts[-kept:]).is_file():
            return np.array([str(folder.joinpath(*PureWindowsPath(path).parts[-kept:])) for path in paths])
    return paths


def with_images(observations: np.ndarray) -> np.ndarray:
    """Observations as they are or, if they are paths, the images [n, height, width, channels] that they name."""
    if observations.dtype.kind != "U":
        return observations
    images = [_read(str(path)) for path in observations]
    for path, image in zip(observations, images, strict=True):
        if image.shape != images[0].shape:
            raise ValueError(f"the image '{path}' has shape {image.shape}; expected {images[0].shape} like the others")
    return np.stack(images)


def _read(path: str) -> np.ndarray:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"the recorded image '{path}' is missing; keep the images' folder beside the .npz")
    imageio = _imageio()
    # imageio gets bytes, because it would fetch a path that looks like an address.
    content = Path(path).read_bytes()
    try:
        image = np.atleast_3d(imageio.imread(content, plugin="pillow", index=0))
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableFileError(f"cannot read '{path}': it is damaged, or is not an image") from error
    return image[..., _FOUR_CHANNEL_ORDER] if image.shape[-1] == 4 else image


def _imageio() -> Any:
    return require("imageio.v3", extra="video")
