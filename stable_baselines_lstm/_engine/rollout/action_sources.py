"""How the collector gets actions: straight from the network, or through a `step` that a user wrote."""

from typing import Any, Protocol

import numpy as np

from ..addresses import aligned
from ..network.bound import BoundNetwork, act
from ..network.definition import Decision
from ..network.distributions import Distribution
from ..network.leaves import unflatten

Observations = dict[str, np.ndarray]
_NOISE_STEPS = 256  # drawn at once, since a draw costs mostly its call


class ActionSource(Protocol):
    state: np.ndarray | None  # [N, state_size], before the next step
    head_size: int

    def prepare(self, rng: np.random.Generator) -> None:
        """Called before each rollout, when the parameters may have changed."""

    def play(self, observations: Observations, starts: np.ndarray | None, legal: np.ndarray | None) -> Decision:
        """Act, and advance `state`. `starts` is None if no episode opens. The result holds until the next call."""

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        """[rows, K], for any number of rows."""


class CompiledSource:
    """Computes what the built-in `step` does, to rounding, in compiled code."""

    def __init__(self, bound: BoundNetwork, rows: int) -> None:
        self._bound, self._rows = bound, rows
        self._distribution = bound.network.distribution
        self._inputs = bound.network.blank_inputs(rows, aligned)
        self._buffers = list(self._inputs.observations.items())
        self._noise = aligned((rows, self._distribution.noise_size))
        self._decide: Any = None
        self.state: Any = self._inputs.state if self._inputs.state.size else None
        self.head_size = self._distribution.head_size

    def __reduce__(self) -> Any:
        """Compiled code holds addresses, so a copy needs buffers and calls of its own."""
        return CompiledSource, (self._bound, self._rows), self.state

    def __setstate__(self, state: np.ndarray) -> None:
        self._inputs.state[...] = state

    def prepare(self, rng: np.random.Generator) -> None:
        if self._decide is None:
            self._bind()
        self._rng, self._draws = rng, iter(np.empty(0))

    def play(self, observations: Observations, starts: np.ndarray | None, legal: np.ndarray | None) -> Decision:
        if legal is not None or self._inputs.legal is not None:
            self._set_legal(legal)
        for name, buffer in self._buffers:
            buffer[...] = observations[name]
        noise = next(self._draws, None)
        if noise is None:
            self._draws = iter(self._distribution.noise(self._rng, (max(1, _NOISE_STEPS // self._rows), self._rows)))
            noise = next(self._draws)
        self._noise[...] = noise
        state, decision = self.state, self._decision
        if state is not None and starts is not None:
            state[starts] = 0
        self._decide()
        return decision

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        kept = None if self.state is None else self.state.copy()
        values = np.empty((len(starts), self._decision.values.shape[1]), np.float32)
        for first in range(0, len(starts), self._rows):
            rows, used = slice(first, first + self._rows), slice(len(starts) - first)
            for name, buffer in self._buffers:
                buffer[used] = observations[name][rows]
            if state is not None:
                self.state[used] = np.where(starts[rows, None], 0, state[rows])
            self._decide()
            values[rows] = self._decision.values[used]
        if kept is not None:
            self.state[...] = kept
        return values

    def _bind(self) -> None:
        bound, state = self._bound, self._inputs.state
        streams, distribution = len(bound.network.architecture.value_weights), self._distribution
        head, values = aligned((self._rows, self.head_size)), aligned((self._rows, streams))
        self._decision = Decision(
            head, values, aligned((self._rows, distribution.action_size), distribution.action_dtype), self.state
        )
        into = [array for array in (*self._decision[:3], state) if array.size]
        self._decide = bound.compiler.bind(act, (bound.network,), bound.flat, self._inputs, self._noise, into=into).run

    def _set_legal(self, legal: Any) -> None:
        if self._inputs.legal is None:
            self._inputs = self._inputs._replace(legal=aligned(legal.shape, bool))
            self._bind()
        self._inputs.legal[...] = True if legal is None else legal


class StepMethodSource:
    """Acts through `policy.step(obs, state, mask)`, which says nothing of the distribution."""

    head_size = 0

    def __init__(self, policy: Any, state: Any, observation_space: Any, distribution: Distribution) -> None:
        self._policy, self._space, self._distribution = policy, observation_space, distribution
        self.state = None if state is None else np.array(state)

    def prepare(self, rng: np.random.Generator) -> None:
        pass

    def play(self, observations: Observations, starts: np.ndarray | None, legal: np.ndarray | None) -> Decision:
        starts = np.zeros(len(next(iter(observations.values()))), bool) if starts is None else starts
        options = {} if legal is None else {"action_masks": legal}
        actions, values, state, _ = self._policy.step(*self._arguments(observations, starts, self.state), **options)
        self.state = None if state is None else np.array(state)
        rows = self._distribution.from_space(actions)
        return Decision(np.empty((len(rows), 0), np.float32), np.reshape(values, (-1, 1)), rows, self.state)

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        values = []
        for row in range(len(starts)):  # a policy written for one environment takes no other batch size
            one = slice(row, row + 1)
            rows = {name: array[one] for name, array in observations.items()}
            arguments = self._arguments(rows, starts[one], None if state is None else state[one])
            has_value = hasattr(self._policy, "value")
            values.append(self._policy.value(*arguments) if has_value else self._policy.step(*arguments)[1])
        return np.reshape(values, (-1, 1))

    def _arguments(self, observations: Observations, starts: np.ndarray, state: Any) -> tuple[Any, Any, np.ndarray]:
        copies = {name: array.copy() for name, array in observations.items()}
        return unflatten(self._space, copies), None if state is None else state.copy(), starts.copy()
