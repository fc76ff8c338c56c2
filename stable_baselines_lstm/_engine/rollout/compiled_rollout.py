"""A rollout of compiled environments, as one call: act, step, and keep the memory that learning will ask for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from ..addresses import EachStep, aligned
from ..backends.compiled import in_turn, run_together
from ..envs.compiled_layers import CompiledLayers
from ..network.definition import Network
from ..network.leaves import PREVIOUS_REWARD
from ..ops import Array, Ops
from ..parallel.threads import ShardedCall
from ..trees import arrays_in, mapped
from .action_sources import CompiledSource, Observations
from .compiled_wrappers import CompiledWrappers
from .drift import Drift, drift
from .segment import Segment


def meant(ops: Ops, network: Network, actions: Array) -> Array:
    return network.distribution.meant(ops, actions)  # type: ignore[union-attr]


def keep_memory(ops: Ops, state: Array, truncated: Array, at_cutoffs: Array) -> tuple[Array, Array]:
    return state, ops.where(truncated[:, None], state, at_cutoffs)


class CompiledRollout:
    """Bound to one segment's arrays. `seen` and `legal` are its observations and masks, with the row after the last.

    Attributes:
        record: The environments', as [T, N, ...].
    """

    def __init__(
        self,
        layers: CompiledLayers,
        source: CompiledSource,
        segment: Segment,
        seen: Observations,
        legal: np.ndarray | None,
        noise: np.ndarray,
        length: int,
        drift: Drift | None,
    ) -> None:
        compiled_envs = self._compiled_envs = layers.envs
        self.drift = drift
        self._source = source
        self._segment = segment
        self._steps = len(segment.valid)
        self.wrappers = CompiledWrappers(layers, seen, self._steps)
        own = mapped(
            lambda x: None if x is None else aligned((self._steps, *x.shape), x.dtype),
            compiled_envs.record._replace(observations=None),
        )
        self.record = own._replace(
            observations={name: frames[1:] for name, frames in self.wrappers.frames.items()},
            rewards=seen[PREVIOUS_REWARD][1:] if PREVIOUS_REWARD in seen else own.rewards,
            legal=None if legal is None else legal[1:],
            ended=segment.starts[1:],
        )
        # A row is written at each step of its period, and what stays is the last, or the one cutoff that fits in it.
        self._ends, self._cutoffs = (
            EachStep(aligned((-(-self._steps // period), *np.shape(source.state))), period)
            for period in (length, min(compiled_envs.cutoff_spacing, self._steps))
        )
        calls = self._calls(noise)
        if not run_together([call.calls[0] if isinstance(call, ShardedCall) else call for call in calls]):
            source.compile_with(replace(source.compiler, backend="pjrt"))  # since XLA has taken one of them
            calls = self._calls(noise)
        self.play = source.player(segment, noise)
        self._rounds: Callable[[int, int], object] = (
            partial(_step_by_step, calls)
            if isinstance(self.play, ShardedCall)
            else in_turn(calls, self._steps, aligned((1,), np.int32))
        )

    def run(self) -> None:
        self.wrappers.begin()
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
        calls = []
        if (own := self.drift) is not None:
            each = EachStep(noise)
            arrays = (own.latest, each, own.first, own.decay, EachStep(self._segment.starts))
            calls.append(bind(drift, (), *arrays, into=[own.latest, each]).run)
        calls.append(source.player(self._segment, noise))
        actions = EachStep(self._segment.actions)
        if isinstance(compiled_envs.action_space, spaces.Box):
            translate, (actions,) = bind(meant, (source.network,), actions)
            calls.append(translate)
        into = [
            *(x for x in arrays_in(compiled_envs.state) if x.size),
            *(EachStep(x) for x in arrays_in(self.record) if x.size),
        ]
        calls.append(bind(compiled_envs.advance, (), compiled_envs.state, actions, into=into).run)
        calls += self.wrappers.calls(source.compiler, self.record.ended)
        if source.state is not None:
            memory = (source.state, EachStep(self.record.truncated), self._cutoffs)
            calls.append(bind(keep_memory, (), *memory, into=[self._ends, self._cutoffs]).run)
        return calls


def _step_by_step(calls: list[Callable[[int], object]], first: int, end: int) -> None:
    """For a policy on several threads. Its step takes milliseconds, beside which Python's part is nothing."""
    for t in range(first, end):
        for call in calls:
            call(t)
