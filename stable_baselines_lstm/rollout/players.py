"""How the collector gets actions: straight from the network, or through a `step` that a user wrote."""

from typing import Any, Protocol

import numpy as np

from ..native.addresses import aligned
from ..network.agent import Agent
from ..network.definition import Decision
from ..network.distributions import Distribution
from ..network.leaves import unflatten

Observations = dict[str, np.ndarray]
_NOISE_STEPS = 256  # drawn at once, since a draw costs mostly its call


class Player(Protocol):
    state: np.ndarray | None  # [N, state_size], before the next step
    head_size: int

    def prepare(self) -> None:
        """Called before each rollout, when the parameters may have changed."""

    def play(self, observations: Observations, starts: np.ndarray | None, legal: np.ndarray | None) -> Decision:
        """Act, and advance `state`. `starts` is None if no episode opens. The result holds until the next call."""

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        """[rows, K], for any number of rows."""


class NetworkPlayer:
    """Computes what the built-in `step` does, to rounding, in compiled code. Set `rng` before each rollout."""

    rng: np.random.Generator

    def __init__(self, agent: Agent, rows: int) -> None:
        self._agent, self._rows = agent, rows
        self._distribution = agent.network.distribution
        self._inputs = agent.network.blank_inputs(rows, aligned)._replace(keep=None)
        self._buffers = list(self._inputs.observations.items())
        self._noise = aligned((rows, self._distribution.noise_size))
        self._decide: Any = None
        self.state = self._inputs.state
        self.head_size = self._distribution.head_size

    def __reduce__(self) -> Any:
        """Compiled code holds addresses, so a copy needs buffers and calls of its own."""
        return NetworkPlayer, (self._agent, self._rows), self.state

    def __setstate__(self, state: np.ndarray) -> None:
        self.state[...] = state

    def prepare(self) -> None:
        if self._decide is None:
            self._bind()
        self._draws: Any = iter(())

    def play(self, observations: Observations, starts: np.ndarray | None, legal: np.ndarray | None) -> Decision:
        if legal is not None or self._inputs.legal is not None:
            self._set_legal(legal)
        for name, buffer in self._buffers:
            buffer[...] = observations[name]
        noise = next(self._draws, None)
        if noise is None:
            self._draws = iter(self._distribution.noise(self.rng, (max(1, _NOISE_STEPS // self._rows), self._rows)))
            noise = next(self._draws)
        self._noise[...] = noise
        state, decision = self.state, self._decision
        if state is not None and starts is not None:
            state[starts] = 0
        self._decide()
        if state is not None:
            state[...] = decision.state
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
        self._decide, self._decision = self._agent.decide_repeatedly(self._inputs, self._noise)

    def _set_legal(self, legal: Any) -> None:
        if self._inputs.legal is None:
            self._inputs = self._inputs._replace(legal=aligned(legal.shape, bool))
            self._bind()
        self._inputs.legal[...] = True if legal is None else legal


class StepPlayer:
    """Acts through `policy.step(obs, state, mask)`, which says nothing of the distribution."""

    head_size = 0

    def __init__(self, policy: Any, state: Any, observation_space: Any, distribution: Distribution) -> None:
        self._policy, self._space, self._distribution = policy, observation_space, distribution
        self.state = None if state is None else np.array(state)

    def prepare(self) -> None:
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
