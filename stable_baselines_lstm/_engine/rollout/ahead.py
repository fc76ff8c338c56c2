"""Workers that run through a rollout at their own pace, beneath a collector that still sees them step together.

An action depends only on its own environment's row: its observation, its memory and its noise, which is drawn before
the rollout. So a worker that has answered can be given its next action at once, by the same compiled code as the
collector will run on that row later. The collector then finds the answers waiting.
"""

from collections import deque
from collections.abc import Sequence
from math import isfinite

import numpy as np

from ..aliases import Action
from ..envs.batch import Masks, if_any
from ..envs.transition import Transition
from ..envs.watched import watched_call
from ..envs.workers import Answer, Workers
from ..network.action_masks import legal_row
from ..network.actions import clipped, each_action
from ..network.leaves import PREVIOUS_REWARD
from ..trees import arrays_in
from .action_sources import CompiledSource
from .observation_rows import ObservationRows


class RunAhead:
    """It lasts for one rollout, and stands in for the environments' `step` and `action_masks`."""

    def __init__(
        self, workers: Workers, source: CompiledSource, rows: ObservationRows, noise: np.ndarray, masks: Masks | None
    ) -> None:
        """`rows` has room for one observation. `noise` is the rollout's [T, N, ...], and `masks` are its first."""
        self._workers = workers
        self._source = source
        self._rows = rows
        self._noise = noise
        self._masks = masks
        self._horizon, size = noise.shape[:2]
        self._t = 0  # the collector's
        self._sent = [0] * size  # how many actions each worker has been given
        self._actions: list[deque[Action]] = [deque() for _ in range(size)]  # those that the collector has yet to see
        self._answers: list[deque[Answer]] = [deque() for _ in range(size)]
        self._may_lead = [True] * size

    @property
    def is_ahead(self) -> bool:
        return max(self._sent) > self._t

    def action_masks(self) -> Masks | None:
        return self._masks

    @watched_call
    def step(self, actions: Action) -> Transition:
        if self._t == 0:  # the memory is now that after the first step
            self._spare = self._source.spare()
            self._memory = None if self._source.state is None else self._source.state.copy()
        for index, action in enumerate(each_action(self._source.distribution.space, actions)):
            if self._sent[index] == self._t:
                self._send(index, action)
            _check_same(self._actions[index].popleft(), action)
        for index, waiting in enumerate(self._answers):
            while not waiting:
                self._lead(self._workers.answers(awaited=index))
        answers = [waiting.popleft() for waiting in self._answers]
        self._t += 1
        self._masks = if_any([answer.mask for answer in answers])
        return self._workers.combined([answer.step for answer in answers])

    def _send(self, index: int, action: Action) -> None:
        self._workers.send_step(index, action)
        self._actions[index].append(action)
        self._sent[index] += 1

    def _lead(self, answers: Sequence[Answer]) -> None:
        """Give these workers their next actions. Whatever is wrong is left for the collector to find, and to name."""
        spare = self._spare
        ready = []
        for answer in answers:
            index = answer.environment
            self._answers[index].append(answer)
            if self._sent[index] < self._horizon and self._may_lead[index]:
                self._may_lead[index] = self._write_inputs(answer)
                ready += [index] * self._may_lead[index]
        if not ready:
            return
        if self._memory is not None:
            spare.state[...] = self._memory
        spare.run()
        distribution = self._source.distribution
        actions = each_action(distribution.space, clipped(distribution.space, distribution.to_space(spare.actions)))
        for index in ready:
            self._may_lead[index] = isfinite(spare.actions[index].sum())
            if self._may_lead[index]:
                self._send(index, actions[index])
                if self._memory is not None:
                    self._memory[index] = spare.state[index]

    def _write_inputs(self, answer: Answer) -> bool:
        spare = self._spare
        rows = self._rows
        index = answer.environment
        observation, reward, _, _, final = answer.step
        if answer.mask is not None and spare.legal is None:  # the collector is about to compile other code
            return False
        try:
            rows.store(0, self._workers.stack([observation]), lambda: final is not None)
            if spare.legal is not None:
                spare.legal[index] = True if answer.mask is None else legal_row(self._source.distribution, answer.mask)
        except ValueError:
            return False
        if PREVIOUS_REWARD in rows.shown:
            rows.store_previous_rewards(0, np.array([reward], np.float32).astype(np.float64))
        for name, array in spare.observations.items():
            array[index] = rows.shown[name][0, 0]
        spare.starts[index] = final is not None
        spare.noise[index] = self._noise[self._sent[index], index]
        return rows.fault is None


def _check_same(sent: Action, wanted: Action) -> None:
    if not all(np.array_equal(one, other) for one, other in zip(arrays_in(sent), arrays_in(wanted), strict=True)):
        raise RuntimeError(
            "the policy changed during a rollout, after a worker had gone ahead with it; "
            "a callback that does so must keep needs_lockstep = True"
        )
