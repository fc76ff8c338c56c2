"""Write an agent as ONNX, TFLite or a SavedModel.

The file holds one step, (observation, state, episode start) -> (action, state), with the normalisation inside.
"""

import argparse
from pathlib import Path

from . import loading
from .errors import checking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_arguments(parser)
    parser.add_argument("path", type=Path, metavar="PATH", help="NAME.onnx, NAME.tflite, or a SavedModel's folder")
    parser.add_argument("--format", help="onnx, tflite or saved_model (what the suffix says)")
    parser.add_argument(
        "--action-masks",
        action=argparse.BooleanOptionalAction,
        help="give the step an input for action masks (if they limited the training)",
    )
    parser.add_argument("--probabilities", action="store_true", help="also give the actions' probabilities")
    parser.add_argument("--value", action="store_true", help="also give the critic's value")


def run(arguments: argparse.Namespace) -> None:
    model, source, _ = loading.load(arguments.source, arguments.vec_normalize, arguments.allow_pickle)
    with checking():
        export_options = {name: getattr(arguments, name) for name in ("action_masks", "probabilities", "value")}
        path = model.export(arguments.path, arguments.format, **export_options)
    print(f"Exported {source} to {path}")
