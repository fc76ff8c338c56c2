"""A rollout of compiled environments, as one call: act, step, and keep the memory that learning will ask for."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from ..addresses import EachStep, aligned
from ..backends.compiled import in_turn, run_together
from ..network.definition import Network
from ..network.leaves import PREVIOUS_REWARD
from ..ops import Array, Ops
from ..trees import arrays_in, mapped
from .action_sources import CompiledSource, Observations
from .segment import Segment


def meant(ops: Ops, network: Network, actions: Array) -> Array:
    return network.distribution.meant(ops, actions)  # type: ignore[union-attr]


def keep_memory(ops: Ops, state: Array, truncated: Array, at_cutoffs: Array) -> tuple[Array, Array]:
    return state, ops.where(truncated[:, None], state, at_cutoffs)


class CompiledRollout:
    """Bound to one segment's arrays. `seen` and `legal` are its observations and masks, with the row after the last.

    Attributes:
        record: The world's, as [T, N, ...].
    """

    def __init__(
        self,
        compiled_envs: Any,
        source: CompiledSource,
        segment: Segment,
        seen: Observations,
        legal: np.ndarray | None,
        noise: np.ndarray,
        length: int,
    ) -> None:
        self._compiled_envs = compiled_envs
        self._source = source
        self._segment = segment
        self._steps = len(segment.valid)
        own = mapped(
            lambda x: None if x is None else aligned((self._steps, *x.shape), x.dtype),
            compiled_envs.record._replace(observations=None),
        )
        self.record = own._replace(
            observations={name: seen[name][1:] for name in compiled_envs.record.observations},
            rewards=seen[PREVIOUS_REWARD][1:] if PREVIOUS_REWARD in seen else own.rewards,
            legal=None if legal is None else legal[1:],
            ended=segment.starts[1:],
        )
        # A row is written at each step of its period, and what stays is the last, or the one cutoff that fits in it.
        self._ends, self._cutoffs = (
            EachStep(aligned((-(-self._steps // period), *np.shape(source.state))), period)
            for period in (length, min(compiled_envs.cutoff_spacing, self._steps))
        )
        if not run_together(calls := self._calls(noise)):  # XLA has taken one of them
            source.compile_with(replace(source.compiler, backend="pjrt"))
            calls = self._calls(noise)
        self.play = calls[0]
        self._rounds = in_turn(calls, self._steps, aligned((1,), np.int32))

    def run(self) -> None:
        self._rounds(0, self._steps)
        if self.record.legal is not None:
            self._compiled_envs.record.legal[:] = self.record.legal[-1]
        if self._segment.states is not None:
            self._segment.states[1:] = self._ends.rows[:-1]

    def memory_at_cutoff(self, t: int, index: int) -> np.ndarray | None:
        return None if self._source.state is None else self._cutoffs.rows[t // self._cutoffs.period, [index]]

    def _calls(self, noise: np.ndarray) -> list[Any]:
        compiled_envs = self._compiled_envs
        source = self._source
        bind = self._source.compiler.bind
        calls = [source.player(self._segment, noise)]
        actions = EachStep(self._segment.actions)
        if isinstance(compiled_envs.action_space, spaces.Box):
            translate, (actions,) = bind(meant, (source.network,), actions)
            calls.append(translate)
        into = [
            *(x for x in arrays_in(compiled_envs.state) if x.size),
            *(EachStep(x) for x in arrays_in(self.record) if x.size),
        ]
        calls.append(bind(compiled_envs.advance, (), compiled_envs.state, actions, into=into).run)
        if source.state is not None:
            arrays = (source.state, EachStep(self.record.truncated), self._cutoffs)
            calls.append(bind(keep_memory, (), *arrays, into=[self._ends, self._cutoffs]).run)
        return calls
