"""One step of a network for a caller who comes back: `predict` in a loop, or an opponent in self-play."""

from collections.abc import Mapping
from math import isnan
from typing import Any

import numpy as np

from ..network.agent import Agent
from ..network.definition import Decision
from ..network.parameters import aligned

# Past these, the arithmetic outweighs the Python that a replay saves.
_MOST_ROWS, _MOST_PARAMETERS = 64, 500_000
_MOST_REPLAYS = 8


class Stepper:
    """Computes what `Agent.decide` does, on the rollouts' fast path where that pays. Threads may share one."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._is_small = agent.network.architecture.is_dense and agent.flat.size <= _MOST_PARAMETERS
        self._replays: dict[tuple[int, bool], _Replay] = {}

    def __reduce__(self) -> Any:
        return Stepper, (self._agent,)

    def __call__(
        self, observations: Mapping[str, np.ndarray], starts: Any, state: Any, legal: Any, noise: np.ndarray | None
    ) -> Decision:
        agent, rows = self._agent, len(next(iter(observations.values())))
        if self._is_small and 0 < rows <= _MOST_ROWS:
            key = (rows, legal is not None)
            replay = self._replays.pop(key, None)  # while it is out, no other thread writes to its buffers
            if replay is None or replay.is_stale():
                replay = _Replay(agent, *key)
            decision = replay(observations, starts, state, legal, noise)
            if len(self._replays) >= _MOST_REPLAYS:
                self._replays.clear()
            self._replays[key] = replay
        else:
            decision = agent.decide(agent.inputs(observations, starts, state, legal), noise)
        # The largest of NaN logits is the first, which would pass for a choice.
        if isnan(np.vdot(decision.head, decision.head)):
            raise ValueError(_cause_of_nan({**observations, "state": state if agent.network.recurrent else 0}))
        return decision


class _Replay:
    def __init__(self, agent: Agent, rows: int, masked: bool) -> None:
        network = agent.network
        legal = aligned((rows, network.distribution.mask_size), bool) if masked else None
        self._inputs = network.blank_inputs(rows, aligned)._replace(legal=legal)
        self._noise = aligned((rows, network.distribution.noise_size))
        self._flat, self._recorded_with = agent.flat.data, bytearray(agent.flat.data)
        self._decide = agent.decide_repeatedly(self._inputs, self._noise)

    def is_stale(self) -> bool:
        """Whether any parameter has changed, by whatever means. A bytearray compares at the speed of memory."""
        return self._recorded_with != self._flat

    def __call__(
        self, observations: Mapping[str, np.ndarray], starts: Any, state: Any, legal: Any, noise: np.ndarray | None
    ) -> Decision:
        inputs = self._inputs
        for name, buffer in inputs.observations.items():
            buffer[...] = observations[name]
        if inputs.state is not None:
            inputs.state[...], inputs.keep[:, 0] = state, ~starts
        if legal is not None:
            inputs.legal[...] = legal
        self._noise[...] = 0 if noise is None else noise
        head, values, actions, state = self._decide()
        return Decision(head.copy(), values.copy(), actions.copy(), None if state is None else state.copy())


def _cause_of_nan(inputs: Mapping[str, Any]) -> str:
    for name, array in inputs.items():
        if (bad := np.extract(~np.isfinite(array), array)).size:
            return f"{name} holds {bad[0]}; expected finite numbers"
    return "the policy's output is nan; the observation is too large for float32, or the weights are not finite"
