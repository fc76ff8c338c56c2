"""Array operations that note what goes into each layer, and let a gradient by what comes out be taken."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from ..ops import Array, ArrayTree, TrainingOps
from ..trees import arrays_in

Body = Callable[[ArrayTree, ArrayTree, ArrayTree], tuple[ArrayTree, ArrayTree]]


@dataclass
class Taps:
    """Those of a whole network, or of one step of a loop in it. All dicts but `names` are by a matrix's name."""

    names: Mapping[int, str]  # of the matrices to tap, by their `id`
    probes: Mapping[str, Array]  # zeros that are added to a layer's output, so that their gradient is the output's
    inputs: dict[str, Array] = field(default_factory=dict)  # [rows, ..., inputs]
    outputs: dict[str, Array] = field(default_factory=dict)  # [rows, ..., outputs]


class TappedOps:
    """`TrainingOps`, with `taps` on the products with some matrices. Only a matrix's first use counts."""

    def __init__(self, ops: TrainingOps, taps: Taps) -> None:
        self._ops = ops
        self._taps = taps

    def __getattr__(self, name: str) -> object:
        return getattr(self._ops, name)

    def as_ops(self) -> TrainingOps:
        return cast(TrainingOps, self)

    def matmul(self, x: Array, kernel: Array) -> Array:
        return self._tapped(kernel, lambda: x, self._ops.matmul(x, kernel))

    def spread(self, constant: Array, like: Array) -> Array:
        """That is a product with a column of ones."""
        rows = self._ops.spread(constant, like)
        return self._tapped(constant, lambda: 0 * rows[:, :1] + 1, rows)

    def conv(self, x: Array, kernel: Array, stride: int, padding: str) -> Array:
        def patches() -> Array:
            size = kernel.shape[0] * kernel.shape[1] * kernel.shape[2]
            identity = self._ops.one_hot(np.arange(size, dtype=np.int32), size)
            return self._ops.conv(x, self._ops.reshape(identity, (*kernel.shape[:3], size)), stride, padding)

        return self._tapped(kernel, patches, self._ops.conv(x, kernel, stride, padding))

    def custom_gradient(self, function: Callable[..., ArrayTree]) -> Callable[..., Array]:
        """A gradient that is written by hand knows nothing of the probes."""
        return lambda *arguments: function(*arguments)[0]

    def scan(
        self, body: Body, weights: ArrayTree, inputs: ArrayTree, state: ArrayTree, reverse: bool = False
    ) -> ArrayTree:
        """The probes join the loop's inputs, and what the taps note joins its outputs."""
        outer = self._taps
        names = [outer.names.get(id(weight)) for weight in arrays_in(weights)]
        names = [None if name in outer.inputs else name for name in names]

        def tapped_body(weights: ArrayTree, given: ArrayTree, state: ArrayTree) -> tuple[ArrayTree, ArrayTree]:
            step_inputs, probes = given
            named = {id(weight): name for weight, name in zip(arrays_in(weights), names, strict=True) if name}
            taps = self._taps = Taps(named, probes)
            try:
                outputs, state = body(weights, step_inputs, state)
            finally:
                self._taps = outer
            return (outputs, taps.inputs, taps.outputs), state

        probes = {name: probe for name, probe in outer.probes.items() if name in names}
        outputs, layer_inputs, layer_outputs = self._ops.scan(tapped_body, weights, (inputs, probes), state, reverse)
        outer.inputs |= layer_inputs
        outer.outputs |= layer_outputs
        return outputs

    def _tapped(self, kernel: Array, inputs: Callable[[], Array], outputs: Array) -> Array:
        taps = self._taps
        name = taps.names.get(id(kernel))
        if name is None or name in taps.inputs:
            return outputs
        taps.inputs[name] = self._ops.stop_gradient(inputs())
        taps.outputs[name] = self._ops.stop_gradient(outputs)
        return outputs + taps.probes[name] if name in taps.probes else outputs
