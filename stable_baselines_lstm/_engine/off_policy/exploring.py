"""How an off-policy algorithm explores, and what it must note on the way for its buffer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..envs.transition import TERMINAL_MASK, Transition
from ..replay.action_noises import ActionNoises
from ..rollout.action_sources import CompiledSource
from ..rollout.collector import Collector
from ..rollout.exploring import Explorer
from ..rollout.segment import Segment
from ..trees import detached

_OUR_KEYS = ("terminal_observation", "final_obs", TERMINAL_MASK)  # in `info`; the buffer has them already


class ReplayExplorer(Explorer):
    def __init__(
        self,
        collector: Collector,
        rng: np.random.Generator,
        own: dict[str, np.ndarray],
        random_action_probability: np.ndarray,
        action_noises: ActionNoises | None,
        perturbed: Callable[[np.random.Generator], np.ndarray] | None,
        keeps_infos: bool,
    ) -> None:
        """`random_action_probability` is [T]. `perturbed` samples noisy weights to act with for one episode."""
        super().__init__(collector, rng)
        self._own = own
        self._action_noises = action_noises
        self._perturbed = perturbed
        self._is_random = (
            rng.random((len(random_action_probability), collector.batch.size)) < random_action_probability[:, None]
        )
        self._infos = np.full(self._is_random.shape, None) if keeps_infos else None
        if perturbed is not None and "perturbed" not in own:
            own["perturbed"] = perturbed(rng)
        self._act_with(None if perturbed is None else own["perturbed"])
        if action_noises is not None or perturbed is not None or keeps_infos:
            self.after_step = self._note_step

    def noise(self, rows: tuple[int, int]) -> np.ndarray:
        noise = self.collector.distribution.exploring(self.rng, self._is_random)  # type: ignore[union-attr]
        if self._action_noises is not None:
            self._action_noises.open_rollout(self._own)
            self._draw(self._action_noises, noise, 0)
        return noise

    @property
    def can_run_whole(self) -> bool:
        has_known_noise = self._action_noises is None or self._action_noises.can_draw_ahead
        return has_known_noise and self._perturbed is None and self._infos is None

    def collect_whole(self) -> Segment:
        if (noises := self._action_noises) is None:
            return super().collect_whole()
        collector = self.collector
        drift = collector.drift
        noise = collector.distribution.exploring(self.rng, self._is_random)  # type: ignore[union-attr]
        noises.open_rollout(self._own)
        is_the_policys = ~self._is_random
        noise[is_the_policys, : len(drift.first)] = noises.draw_ahead(int(is_the_policys.sum()), drift)
        segment = collector.collect_whole(lambda _: noise, drift)
        noises.catch_up(drift, segment.starts[-1])
        return segment

    def finish(self, segment: Segment) -> Segment:
        if self._action_noises is not None:
            self._action_noises.close_rollout(self._own)
        if self._infos is None:
            return segment
        return replace(segment, infos=self._infos, raw=segment.raw and replace(segment.raw, infos=self._infos))

    def _note_step(self, t: int, sent: np.ndarray, transition: Transition) -> bool:
        if self._infos is not None:
            for index, info in enumerate(transition.infos):
                self._infos[t, index] = {key: detached(x) for key, x in info.items() if key not in _OUR_KEYS} or None
        if self._action_noises is not None:
            for index in transition.finals:
                self._action_noises.reset(index)
            if t + 1 < len(self._is_random):
                self._draw(self._action_noises, self.collector.noise, t + 1)
        if self._perturbed is not None and 0 in transition.finals:
            self._own["perturbed"] = self._perturbed(self.rng)
            self._act_with(self._own["perturbed"])
        return True

    def _draw(self, noises: ActionNoises, into: np.ndarray, t: int) -> None:
        size = self.collector.distribution.action_size
        for index, is_random in enumerate(self._is_random[t].tolist()):
            if not is_random:
                into[t, index, :size] = noises.draw(index, size)

    def _act_with(self, flat: np.ndarray | None) -> None:
        if isinstance(self.collector.source, CompiledSource):
            self.collector.source.act_with(flat)
