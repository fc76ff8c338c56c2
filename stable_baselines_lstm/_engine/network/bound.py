"""A network together with its parameters and its input transform, run on NumPy arrays."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import numpy_ops
from ..addresses import aligned
from ..aliases import Tree
from ..backends.compiled import Compiler
from ..ops import Array, Ops, on_host
from ..parameters import Role
from ..trees import arrays_in, mapped, rebuilt
from .call_tape import CallTape
from .definition import Decision, Inputs, Network
from .transform import InputTransform

_MOST_TAPED_ROWS = 32


def _decide(ops: Ops, network: Network, flat: Array, inputs: Inputs, noise: Array) -> Decision:
    return network.step(ops, network.layout.unpack(ops, flat), inputs, noise)


class BoundNetwork:
    def __init__(
        self, network: Network, flat: np.ndarray | None = None, transform: InputTransform | None = None
    ) -> None:
        self.network = network
        self.transform = InputTransform(network) if transform is None else transform
        self.flat = aligned((network.layout.size,)) if flat is None else flat
        self.weights = network.layout.views(self.flat)
        self.compiler = Compiler()
        self._tapes: dict[Any, Any] = {}
        self._unit_scale = np.broadcast_to(np.float32(1), len(network.architecture.value_weights))

    def __reduce__(self) -> tuple[object, ...]:
        """A copy's `weights` must be views of its own `flat`."""
        return BoundNetwork, (self.network, self.flat, self.transform)

    def initialize(self, rng: np.random.Generator) -> None:
        for entry in self.network.layout.entries:
            self.weights[entry.name][...] = entry.initializer(rng, entry.shape)
        self.reset_targets()

    def reset_targets(self) -> None:
        targets = self.flat[self.network.layout.part(Role.TARGET)]
        targets[:] = self.flat[: len(targets)]

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.network.state_size), np.float32)

    def value_scale(self) -> np.ndarray:
        if not self.network.architecture.normalize_values:
            return self._unit_scale
        return on_host(self.network.value_scale(numpy_ops, self.weights))

    # OpenBLAS's AVX-512 product of 5 columns by a vector computes on lanes of stale stack, which it then discards.
    @np.errstate(invalid="ignore")
    def decide(
        self,
        observations: Mapping[str, np.ndarray],
        starts: ArrayLike,
        state: np.ndarray,
        legal: np.ndarray | None = None,
        noise: np.ndarray | None = None,
        taken: np.ndarray | None = None,
    ) -> Decision:
        """One step of any number of rows. With `taken`, the head is that along those actions."""
        keep = np.logical_not(starts).astype(np.float32)[:, None]
        taken = taken if self.network.distribution.is_autoregressive else None
        inputs = Inputs(observations, keep, state, legal, taken=taken)
        if self.network.architecture.needs_tensorflow:
            return mapped(np.array, self._graph(self.flat, inputs, noise))
        if not self.network.architecture.is_dense or not 0 < len(state) <= _MOST_TAPED_ROWS:
            return self.network.step(numpy_ops, self.weights, inputs, noise)
        # Taken out while in use, so that threads which share a model never share buffers.
        key = (len(state), legal is None, noise is None, taken is None)
        buffers, tape = self._tapes.pop(key, None) or self._record(inputs, noise)
        for buffer, array in zip(
            buffers, [x for x in (*observations.values(), *inputs[1:], noise) if x is not None], strict=True
        ):
            buffer[...] = array
        decision = Decision(*[part.copy() for part in tape()])
        self._tapes[key] = buffers, tape
        return decision

    @np.errstate(all="ignore")
    def policy_once(self, observations: Mapping[str, Array], state: np.ndarray) -> np.ndarray:
        """The head of the policy, with nothing recorded or traced."""
        if not self.network.architecture.needs_tensorflow:
            return on_host(self.network.run(numpy_ops, self.weights, Inputs(observations, None, state)).policy)
        from ..backends.tensorflow_ops import tf

        flat, observations, state = mapped(tf.constant, (self.flat, observations, state))
        return self._graph.python_function(flat, Inputs(observations, None, state), None).head.numpy()

    def retrace(
        self,
        observations: Mapping[str, np.ndarray],
        starts: np.ndarray,
        actions: np.ndarray,
        legal: np.ndarray | None,
        state: np.ndarray,
    ) -> Iterator[Decision]:
        """What this network makes of each of the recorded steps [T, N], given the actions that were really taken."""
        for t in range(len(starts)):
            rows = {name: array[t] for name, array in observations.items()}
            decision = self.decide(rows, starts[t], state, None if legal is None else legal[t], taken=actions[t])
            state = decision.state
            self.note_actions(state, actions[t])
            yield decision

    def note_actions(self, state: np.ndarray, actions: np.ndarray) -> None:
        """Put the actions that were really taken into `state`, in place of those that this network chose."""
        distribution = self.network.distribution
        if self.network.architecture.previous_action:
            state[:, -distribution.encoded_size :] = on_host(distribution.encode(numpy_ops, actions))

    def _record(self, *given: object) -> tuple[list[np.ndarray], CallTape]:
        buffers = [np.array(array, order="C") for array in arrays_in(given)]
        return buffers, CallTape(partial(self.network.step, numpy_ops), self.weights, *rebuilt(given, buffers))

    @cached_property
    def _graph(self) -> Any:
        from ..backends.autodiff import OPS, tf

        return tf.function(partial(_decide, OPS, self.network), reduce_retracing=True, autograph=False)


def inputs_of(bound: BoundNetwork) -> Tree:
    """All that decides what its weights are shown, as a file holds it."""
    architecture = bound.network.architecture
    return bound.transform.state_dict() | {
        "format_2_inputs": architecture.format_2_inputs,
        "observation_range": getattr(architecture, "observation_range", None),
    }
