"""A network together with its parameters, run on NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..native.addresses import aligned
from . import numpy_ops
from .compiled import Bound, Deferred, bind
from .definition import Decision, Inputs, Network
from .replay import Replay
from .trees import mapped

_MOST_REPLAYED_ROWS = 32
_TENSORFLOW_STEP = Deferred("network.tensorflow_step", "step")


class Agent:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.flat = aligned((network.layout.size,))
        self.weights = network.layout.unpack(numpy_ops, self.flat)  # views of `flat`
        self.threads = 1  # that compiled code may use
        self._replays: dict[Any, Any] = {}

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

    # OpenBLAS's AVX-512 product of 5 columns by a vector computes on lanes of stale stack, which it then discards.
    @np.errstate(invalid="ignore")
    def decide(self, inputs: Inputs, noise: np.ndarray | None = None) -> Decision:
        """One step of any number of rows."""
        if self.network.architecture.has_user_code:
            return Decision(*(None if part is None else part.numpy() for part in self._graph(self.flat, inputs, noise)))
        given: list[Any] = [*inputs.observations.values(), *inputs[1:], noise]
        if not self.network.architecture.is_dense or not 0 < len(given[0]) <= _MOST_REPLAYED_ROWS:
            return self.network.step(numpy_ops, self.weights, inputs, noise)
        # Taken out while in use, so that threads which share a model never share buffers.
        key = (len(given[0]), inputs.legal is None, noise is None)
        buffers, replay = self._replays.pop(key, None) or self._record(inputs, noise)
        for buffer, array in zip(buffers, given, strict=True):
            if buffer is not None:
                buffer[...] = array
        decision = Decision(*[None if part is None else part.copy() for part in replay()])
        self._replays[key] = buffers, replay
        return decision

    @np.errstate(all="ignore")
    def decide_once(self, inputs: Inputs) -> Decision:
        """With nothing recorded or traced. Only the head is an array of NumPy's."""
        if not self.network.architecture.has_user_code:
            return self.network.step(numpy_ops, self.weights, inputs, None)
        from .tensorflow_runtime import tf

        decision = _TENSORFLOW_STEP(self.network, *mapped(tf.constant, (self.flat, inputs)), None)
        return decision._replace(head=decision.head.numpy())

    def decide_repeatedly(self, inputs: Inputs, noise: np.ndarray) -> tuple[Callable[[], Any], Decision]:
        """The fast path for a rollout: a call that steps on these `aligned` buffers, and what it overwrites."""
        run, (head, values, actions, *state) = self.bind(_TENSORFLOW_STEP, inputs, noise)
        return run, Decision(head, values, actions, state[0] if state else None)

    def bind(self, function: Callable[..., Any], *arrays: Any) -> Bound:
        """`function(network, flat, *arrays)`, compiled."""
        return bind(function, (self.network,), self.flat, *arrays, threads=self.threads)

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

    def _record(self, inputs: Inputs, noise: np.ndarray | None) -> tuple[list[Any], Replay]:
        observations = {name: np.array(array, order="C") for name, array in inputs.observations.items()}
        *rest, noise = (None if array is None else np.array(array, order="C") for array in (*inputs[1:], noise))
        replay = Replay(partial(self.network.step, numpy_ops), self.weights, Inputs(observations, *rest), noise)
        return [*observations.values(), *rest, noise], replay

    @cached_property
    def _graph(self) -> Any:
        from .tensorflow_runtime import tf

        return tf.function(partial(_TENSORFLOW_STEP, self.network), reduce_retracing=True, autograph=False)
