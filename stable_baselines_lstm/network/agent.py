"""A network together with its parameters, run on NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import numpy_ops
from .definition import Decision, Inputs, Network
from .parameters import aligned
from .replay import record


class Agent:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.flat = aligned((network.layout.size,))
        self.weights = network.layout.unpack(numpy_ops, self.flat)  # views of `flat`

    def __reduce__(self) -> Any:
        """A copy's `weights` must be views of its own `flat`."""
        return Agent, (self.network,), self.flat

    def __setstate__(self, flat: np.ndarray) -> None:
        self.flat[:] = flat

    def initialize(self, rng: np.random.Generator) -> None:
        for entry in self.network.layout.entries:
            self.weights[entry.name][...] = entry.initializer(rng, entry.shape)

    def initial_state(self, rows: int) -> np.ndarray | None:
        return np.zeros((rows, self.network.state_size), np.float32) if self.network.recurrent else None

    def value_scale(self) -> np.ndarray:
        return self.network.value_scale(numpy_ops, self.weights)

    def decide(self, inputs: Inputs, noise: np.ndarray | None = None) -> Decision:
        """One step of any number of rows."""
        if not self.network.architecture.has_user_code:
            return self.network.step(numpy_ops, self.weights, inputs, noise)
        return Decision(*(None if part is None else part.numpy() for part in self._graph(self.flat, inputs, noise)))

    def decide_repeatedly(self, inputs: Inputs, noise: np.ndarray) -> Callable[[], Decision]:
        """The fast path for a rollout: a call that steps on whatever these `aligned` buffers hold by then.

        Its results are overwritten by the next call. Make a new one after the parameters have changed.
        """
        if self.network.architecture.is_dense:
            return record(partial(self.network.step, numpy_ops, self.weights), inputs, noise)
        from .compiled import bind

        return bind(_tensorflow_step, (self.network,), self.flat, inputs, noise)

    def retrace(
        self,
        observations: Mapping[str, np.ndarray],
        starts: np.ndarray,
        actions: np.ndarray,
        legal: np.ndarray | None,
        state: np.ndarray | None,
    ) -> Iterator[Decision]:
        """What this agent makes of each of the recorded steps [T, N], given the actions that were really taken."""
        distribution = self.network.distribution
        for t in range(len(starts)):
            rows = {name: array[t] for name, array in observations.items()}
            decision = self.decide(self.inputs(rows, starts[t], state, None if legal is None else legal[t]))
            state = decision.state
            if self.network.architecture.previous_action:
                state[:, -distribution.encoded_size :] = distribution.encode(numpy_ops, actions[t])
            yield decision

    def inputs(self, observations: Mapping[str, np.ndarray], starts: Any, state: Any, legal: Any = None) -> Inputs:
        if not self.network.recurrent:
            return Inputs(observations, None, None, legal)
        return Inputs(observations, np.logical_not(starts).astype(np.float32)[:, None], state, legal)

    @cached_property
    def _graph(self) -> Any:
        from .tensorflow_runtime import tf

        return tf.function(partial(_tensorflow_step, self.network), reduce_retracing=True, autograph=False)


def _tensorflow_step(network: Network, flat: Any, inputs: Inputs, noise: Any) -> Decision:
    from . import tensorflow_ops

    return network.step(tensorflow_ops, network.layout.unpack(tensorflow_ops, flat), inputs, noise)
