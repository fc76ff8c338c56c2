"""One step of a network, on TensorFlow."""

from types import SimpleNamespace

from . import tensorflow_ops
from .definition import Decision, Inputs, Network
from .tensorflow_runtime import Tensor

_OPS = SimpleNamespace(**{**vars(tensorflow_ops), "argmax": tensorflow_ops.argmax_by_comparing})


def step(network: Network, flat: Tensor, inputs: Inputs, noise: Tensor) -> Decision:
    return network.step(_OPS, network.layout.unpack(tensorflow_ops, flat), inputs, noise)
