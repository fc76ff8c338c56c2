"""How the collector gets actions: straight from the network, or through a `step` that a user wrote."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..network.agent import Agent
from ..network.definition import Decision
from ..network.distributions import Distribution
from ..network.leaves import unflatten
from ..network.parameters import aligned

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
    """Computes exactly what the built-in `step` does, without its checks and allocations."""

    def __init__(self, agent: Agent, rows: int, rng: Callable[[], np.random.Generator]) -> None:
        self._agent, self._rows, self._rng = agent, rows, rng
        self._distribution = agent.network.distribution
        self._inputs = agent.network.blank_inputs(rows, aligned)._replace(keep=None)
        self._buffers = list(self._inputs.observations.items())
        self._noise = aligned((rows, self._distribution.noise_size))
        self._decide, self._refresh = agent.decide_repeatedly(self._inputs, self._noise)
        self.state = self._inputs.state
        self.head_size = self._distribution.head_size

    def prepare(self) -> None:
        self._refresh()
        self._draws: Any = iter(())

    def play(self, observations: Observations, starts: np.ndarray | None, legal: np.ndarray | None) -> Decision:
        if legal is not None or self._inputs.legal is not None:
            self._set_legal(legal)
        for name, buffer in self._buffers:
            buffer[...] = observations[name]
        noise = next(self._draws, None)
        if noise is None:
            self._draws = iter(self._distribution.noise(self._rng(), (max(1, _NOISE_STEPS // self._rows), self._rows)))
            noise = next(self._draws)
        self._noise[...] = noise
        state = self.state
        if state is None:
            return self._decide()
        if starts is not None:
            state[starts] = 0
        decision = self._decide()
        state[...] = decision.state
        return decision

    def _set_legal(self, legal: Any) -> None:
        if self._inputs.legal is None:
            self._inputs = self._inputs._replace(legal=aligned(legal.shape, bool))
            self._decide, self._refresh = self._agent.decide_repeatedly(self._inputs, self._noise)
        self._inputs.legal[...] = True if legal is None else legal

    def values(self, observations: Observations, starts: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        return self._agent.decide(self._agent.inputs(observations, starts, state)).values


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
