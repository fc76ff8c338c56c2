"""Import TensorFlow quietly and quickly. Every other module takes `tf` from here, and its few internals that we use."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ..garbage import without_garbage_collection

Tensor = Any
_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
# TensorFlow imports this if it can, and with it Keras and matplotlib: a second. `tf.keras` still loads on first use.
# It would import JAX too.
_EAGER_KERAS = "keras.src.optimizers"


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    modules: dict[str, Any] = sys.modules
    modules.setdefault(module, None)
    try:
        yield
    finally:
        if modules.get(module, True) is None:
            del modules[module]


if "jax" in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # which is JAX's doing, not the user's
    del os.environ["TF_CPP_MIN_LOG_LEVEL"]
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Where it is on by default, it prints a banner whatever the log level. Compiled functions are no faster with it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A script that has imported it keeps its GPUs, and it would otherwise reserve all the memory of each.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Reuse freed memory. Asking the system for it anew on each call takes a third of a CNN's time.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
_is_ours_alone = "tensorflow" not in sys.modules
with without_garbage_collection(), _hidden(_EAGER_KERAS), _hidden("jax"):
    import tensorflow
    from tensorflow.compiler.tf2xla.ops import gen_xla_ops
    from tensorflow.compiler.xla.service import hlo_pb2
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context, record

tf: Any = tensorflow
if _is_ours_alone:  # it never computes on a GPU for us
    tf.config.set_visible_devices([], "GPU")


def use_threads(threads: int) -> None:
    """The first model to learn decides for the process, unless the user has: TensorFlow cannot change them later."""
    threading = tf.config.threading
    with suppress(RuntimeError):
        if not threading.get_intra_op_parallelism_threads() and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            threading.set_intra_op_parallelism_threads(threads)
        if not threading.get_inter_op_parallelism_threads() and "TF_NUM_INTEROP_THREADS" not in os.environ:
            threading.set_inter_op_parallelism_threads(1)


def direct_call(concrete: Any, inputs: list[Tensor]) -> Callable[[], list[Tensor]]:
    """A call of a concrete function on the CPU. The public way costs as much as a small network's gradient."""
    name = concrete.name.decode()
    handle = context.context()._handle
    call = partial(
        pywrap_tfe.TFE_Py_Execute, handle, _CPU, name, inputs + concrete.captured_inputs, (), len(concrete.outputs)
    )
    call.function = concrete  # type: ignore[attr-defined]  # its name is known only while it lives
    return call


def lowered(concrete: Any, specs: list[Any]) -> Any:
    """A concrete function as an HloModuleProto. The public way draws a random number to pick a device, or warns."""
    request = {"function_name": concrete.name, "flat_args": specs, "captured_inputs": [], "stage": "hlo_serialized"}
    context.ensure_initialized()
    module = context.context().get_compiler_ir(device_name=_CPU, platform_name=None, **request)
    return hlo_pb2.HloModuleProto.FromString(module)


def kept_apart(x: Tensor) -> Tensor:
    """`x`, which XLA may not merge with what is computed from it."""
    return gen_xla_ops.xla_optimization_barrier([x])[0]


def custom_gradient(function: Callable[..., Any]) -> Callable[..., object]:
    """`tf.custom_gradient`, with the inside of `function` hidden from the tapes.

    For a loop that a tape sees, TensorFlow builds three gradients that nobody needs, which doubles the time to trace.
    It also keeps each custom gradient, and so its graph, for as long as the process lives.
    """

    def unwatched(tensors: Any) -> list[Tensor]:
        with record.stop_recording():
            return [tf.identity(one) for one in tensors]

    def run(*arrays: Any) -> Any:
        inputs = [tf.convert_to_tensor(one) for one in arrays]
        result, backward = function(*unwatched(inputs))
        outputs = unwatched(tf.nest.flatten(result))
        record.record_operation(function.__name__, outputs, inputs, lambda *given: tf.nest.flatten(backward(*given)))
        return tf.nest.pack_sequence_as(result, outputs)

    return run
