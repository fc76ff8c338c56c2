"""Finding and reading a model's file, ours or upstream's."""

import os

from .._engine.checkpoint.model_files import KIND, Saved, from_tree
from .._engine.storage.archive import is_archive, read_archive
from .._engine.storage.reading import PathOrFile, name_of
from . import upstream_settings
from .files import read_upstream_model


class _NoSuchModel(FileNotFoundError, ValueError):
    """Upstream raised a ValueError, which scripts catch to start afresh."""


def read_model(source: PathOrFile) -> Saved:
    """A path may leave out the suffix ".zip" or ".pkl"."""
    if isinstance(source, str | os.PathLike):
        source = _find(os.fspath(source))
    name = name_of(source)
    if is_archive(source):
        return from_tree(read_archive(source, KIND), name)
    upstream = read_upstream_model(source)
    algorithm, settings = upstream_settings.translate(upstream, name)
    return Saved(name, algorithm, settings, upstream.parameters)


def _find(path: str) -> str:
    for candidate in (path, f"{path}.zip", f"{path}.pkl"):
        if os.path.isfile(candidate):
            return candidate
    folder = "; it is a folder" if os.path.isdir(path) else ""
    raise _NoSuchModel(f"there is no model file {path!r}, with or without .zip or .pkl{folder}")
