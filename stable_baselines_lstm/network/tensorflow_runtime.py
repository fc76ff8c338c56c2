"""Import TensorFlow quietly, and choose its thread counts. Every other module takes `tf` from here."""

import os
from contextlib import suppress
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow

tf: Any = tensorflow
Tensor = Any
CPU = "/device:CPU:0"


def use_threads(threads: int) -> None:
    """The first model to learn decides for the process, unless the user has: TensorFlow cannot change them later."""
    threading = tf.config.threading
    with suppress(RuntimeError):
        if not threading.get_intra_op_parallelism_threads() and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            threading.set_intra_op_parallelism_threads(threads)
        if not threading.get_inter_op_parallelism_threads() and "TF_NUM_INTEROP_THREADS" not in os.environ:
            threading.set_inter_op_parallelism_threads(1)
