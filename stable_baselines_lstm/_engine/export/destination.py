"""Which format a path asks for, and writing it there."""

import os
from pathlib import Path

from .. import checks
from ..network.bound import BoundNetwork
from ..storage.atomic import atomic_write
from .step import ExportOptions, Step

FORMATS = ("saved_model", "tflite", "onnx")
_BY_SUFFIX = {"": "saved_model", ".tflite": "tflite", ".onnx": "onnx"}
_MARKER = "stable_baselines_lstm.txt"
_MARKER_TEXT = b"model.export wrote this SavedModel. While this file is here, another export may replace it.\n"


def export(
    bound: BoundNetwork,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    **export_options: bool | None,
) -> Path:
    """Write `bound` to `path`. `export_options` are the fields of `ExportOptions`."""
    path = Path(path)
    format = _format_for(path, format)
    step = Step(
        bound,
        ExportOptions(**{name: checks.flag(name, wish) for name, wish in export_options.items() if wish is not None}),
    )
    if format == "saved_model":
        _check_folder(path)
    elif path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; expected the name of a file, such as {path / f'agent.{format}'}")
    for target, content in _files(step, path, format).items():
        with atomic_write(target) as file:
            file.write(content)
    return path


def _format_for(path: Path, format: str | None) -> str:
    implied = _BY_SUFFIX.get(path.suffix.lower())
    if format is None:
        if implied is None:
            raise ValueError(
                f"cannot tell a format from the suffix {path.suffix!r} of {path}; expected .onnx, .tflite, or no "
                f"suffix for a SavedModel folder. Rename it, or give the format: {', '.join(FORMATS)}"
            )
        return implied
    if format not in FORMATS:
        raise checks.unknown("format", format, FORMATS)
    if path.suffix and implied not in (None, format):
        raise ValueError(f"the format is {format!r}, but {path} ends in {path.suffix}; change one of them")
    return format


def _check_folder(path: Path) -> None:
    if path.is_dir():
        # Hidden files include the draft of another rank that is writing the marker.
        names = [name for name in os.listdir(path) if not name.startswith(".")]
        if names and not (path / _MARKER).is_file():
            raise FileExistsError(
                f"the folder {path} holds {min(names)!r} and is not an earlier export; choose a new or an empty folder"
            )
    elif path.exists():
        raise FileExistsError(f"{path} is a file; a SavedModel is a folder, so choose another name")


def _files(step: Step, path: Path, format: str) -> dict[Path, bytes]:
    """In the order of writing."""
    if format == "onnx":
        from .onnx_format import to_onnx

        return {path: to_onnx(step)}
    from .tensorflow_formats import to_saved_model, to_tflite

    if format == "tflite":
        return {path: to_tflite(step)}
    return {path / name: content for name, content in {_MARKER: _MARKER_TEXT, **to_saved_model(step)}.items()}
