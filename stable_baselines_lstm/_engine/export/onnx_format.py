"""A step as an ONNX model. TensorFlow plays no part in it."""

import json
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from ..._version import __version__
from ..extras import require
from ..ops import OwnArray
from . import onnx_ops
from .onnx_ops import Symbol
from .step import Step

# Old enough for the runtimes that are built into game engines and devices.
_OPSET = 13


def to_onnx(step: Step) -> bytes:
    if step.network.architecture.needs_tensorflow:
        raise ValueError(
            "this policy runs TensorFlow code of your own (its act_fun, cnn_extractor or features_extractor), which "
            "ONNX export cannot follow; export it as a SavedModel or to .tflite"
        )
    onnx = require("onnx", extra="onnx")
    inputs = {name: Symbol(np.zeros((1, *port.shape), port.dtype)) for name, port in step.inputs.items()}
    with np.errstate(all="ignore"):  # only the samples' shapes and types matter
        outputs = step.run(onnx_ops, inputs)
    model = onnx.helper.make_model_gen_version(
        _graph(onnx, inputs, outputs),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        producer_name="stable_baselines_lstm",
        producer_version=__version__,
    )
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in step.metadata.items()})
    return model.SerializeToString()


def _graph(onnx: ModuleType, inputs: dict[str, Symbol], outputs: dict[str, OwnArray]) -> Any:
    helper = onnx.helper
    type_code = onnx.helper.np_dtype_to_tensor_dtype
    names = {symbol: name for name, symbol in (inputs | outputs).items()}
    nodes: list[object] = []
    constants: list[Any] = []

    def name_of(x: object) -> str:
        if isinstance(x, Symbol):
            return names.setdefault(x, f"{x.kind}_{len(nodes)}")
        constants.append(onnx.numpy_helper.from_array(np.asarray(x), f"constant_{len(constants)}"))
        return constants[-1].name

    def declare(ports: dict[str, Symbol]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, type_code(symbol.dtype), ["batch", *symbol.shape[1:]])
            for name, symbol in ports.items()
        ]

    for symbol in _needed_for(outputs.values()):
        attributes = {key: type_code(x) if isinstance(x, np.dtype) else x for key, x in symbol.attributes.items()}
        nodes.append(helper.make_node(symbol.kind, [*map(name_of, symbol.inputs)], [name_of(symbol)], **attributes))
    return helper.make_graph(nodes, "step", declare(inputs), declare(outputs), constants)


def _needed_for(outputs: Iterable[Symbol]) -> list[Symbol]:
    """The operations that lead to `outputs`, in their order of creation."""
    needed = set()
    waiting = list(outputs)
    while waiting:
        symbol = waiting.pop()
        if isinstance(symbol, Symbol) and symbol.kind and symbol not in needed:
            needed.add(symbol)
            waiting.extend(symbol.inputs)
    return sorted(needed, key=lambda symbol: symbol.serial)
