"""A step as a SavedModel, and as the TFLite model that is converted from one."""

import io
import json
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from ..backends import tensorflow_ops
from ..backends.tensorflow_runtime import Tensor, tf
from .step import Step


def _softplus(x: Tensor) -> Tensor:
    """TFLite would compute log(1 + exp(x)), which overflows from x = 89."""
    return tf.nn.relu(x) + tf.nn.softplus(-tf.abs(x))


_OPS = SimpleNamespace(**vars(tensorflow_ops), cast=tf.cast, rint=tf.round)
_OPS.ACTIVATIONS = {**tensorflow_ops.ACTIVATIONS, "softplus": _softplus}
_OPS.softplus = _softplus


def to_saved_model(step: Step) -> dict[str, bytes]:
    """The folder's files, in the order of writing.

    The weights are constants in the last file, and the others are the same in every export. So replacing the files one
    by one replaces the model at a stroke. The optional fingerprint would break that, and is left out.
    """
    text = json.dumps(step.metadata)
    describe = tf.function(lambda: {"json": tf.constant(text)}, input_signature=[], autograph=False)
    with _saved(step, metadata=describe) as folder:
        files = [*sorted(folder.glob("variables/*")), folder / "saved_model.pb"]
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def to_tflite(step: Step) -> bytes:
    """The file ends in a zip archive, which is TFLite's way to attach files to a model."""
    file = io.BytesIO(_converted(step))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps(step.metadata))
    return file.getvalue()


def _converted(step: Step) -> bytes:
    with _saved(step) as folder:
        try:
            return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
        except Exception as error:  # The converter's error class is private, and its message is the whole graph.
            missing = re.findall(r"^(?:TF Select|Custom) ops: (.+)", str(error), re.MULTILINE)
            if not missing:
                raise
            raise ValueError(
                f"TFLite has no builtin form of what this policy uses: {', '.join(missing)}; export it as a SavedModel"
            ) from None


@contextmanager
def _saved(step: Step, **signatures: Any) -> Iterator[Path]:
    def serve(*inputs: Tensor) -> dict[str, Tensor]:
        return step.run(_OPS, dict(zip(step.inputs, inputs, strict=True)))

    signature = [tf.TensorSpec((None, *port.shape), port.dtype, name) for name, port in step.inputs.items()]
    function = tf.function(serve, input_signature=signature, autograph=False)
    with _logging_left_alone(), TemporaryDirectory() as folder:
        tf.saved_model.save(tf.Module(), folder, signatures={"serving_default": function, **signatures})
        yield Path(folder)


@contextmanager
def _logging_left_alone() -> Iterator[None]:
    """Saving gives the root logger a handler if it has none, after which a user's `basicConfig` would do nothing."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
