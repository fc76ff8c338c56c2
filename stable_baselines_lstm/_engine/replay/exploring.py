"""How an off-policy algorithm explores, and what it must note on the way for its buffer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..network.leaves import flatten
from ..rollout.action_sources import CompiledSource
from ..rollout.collector import Collector
from ..rollout.exploring import Explorer
from ..rollout.segment import Segment
from ..rollout.transition import Transition


class ReplayExplorer(Explorer):
    def __init__(
        self,
        collector: Collector,
        rng: np.random.Generator,
        own: dict[str, np.ndarray],
        chances: np.ndarray,
        action_noise: Any,
        perturbed: Callable[[np.random.Generator], np.ndarray] | None,
        normalizer: Any,
    ) -> None:
        """`chances` [T] are those of a random action. `perturbed` draws weights to act with for an episode."""
        super().__init__(collector, rng)
        self._own, self._action_noise, self._perturbed, self._normalizer = own, action_noise, perturbed, normalizer
        self._is_random = rng.random((len(chances), collector.batch.size)) < chances[:, None]
        self._transforms = [] if normalizer is None else [normalizer.observation_transform()]
        self._rewards: list[np.ndarray] = []
        if perturbed is not None and "perturbed" not in own:
            own["perturbed"] = perturbed(rng)
        self._act_with(None if perturbed is None else own["perturbed"])
        if any(x is not None for x in (action_noise, perturbed, normalizer)):
            self.after_step = self._note_step

    def noise(self, rows: tuple[int, int]) -> np.ndarray:
        noise = self.collector.distribution.exploring(self.rng, self._is_random)  # type: ignore[union-attr]
        for index in range(rows[1]) if self._action_noise is not None else ():
            self._fill(noise, 0, index)
        return noise

    def finish(self, segment: Segment) -> Segment:
        """Statistics go on changing, so the buffer gets the steps as they were before a VecNormalize."""
        if self._normalizer is None or len(self._rewards) < len(segment.valid):
            return segment

        def raw(t: int, seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            parts = {} if self._transforms[t] is None else flatten(self.collector.leaves, self._transforms[t])
            return seen | {name: seen[name] * x.std + x.mean for name, x in parts.items() if x is not None}

        steps = [raw(t, {name: x[t] for name, x in segment.observations.items()}) for t in range(len(segment.valid))]
        before = replace(
            segment,
            observations={name: np.array([step[name] for step in steps]) for name in segment.observations},
            rewards=np.array(self._rewards)[..., None],
            finals={place: raw(place[0] + 1, seen) for place, seen in segment.finals.items()},
            following=raw(-1, segment.following),
        )
        return replace(segment, raw=before)

    def _note_step(self, t: int, sent: np.ndarray, transition: Transition) -> bool:
        if self._normalizer is not None:
            self._transforms.append(self._normalizer.observation_transform())
            self._rewards.append(self._normalizer.get_original_reward())
        for index in transition.finals if self._action_noise is not None else ():
            self._own.pop(f"action_noise{index}")
            self._fill(self.collector.noise, t + 1, index)
        if self._perturbed is not None and 0 in transition.finals:
            self._own["perturbed"] = self._perturbed(self.rng)
            self._act_with(self._own["perturbed"])
        return True

    def _fill(self, noise: np.ndarray, first: int, index: int) -> None:
        """One environment's action noise, from that step to the rollout's end."""
        source, key, size = self._action_noise, f"action_noise{index}", self.collector.distribution.action_size
        if key not in self._own:
            getattr(source, "reset", lambda: None)()  # a plain function serves too
        elif hasattr(source, "noise_prev"):
            source.noise_prev = self._own[key]
        if len(steps := first + np.flatnonzero(~self._is_random[first:, index])):
            drawn = np.reshape([source() for _ in steps], (len(steps), -1))
            if drawn.shape[1] not in (1, size):
                raise ValueError(f"action_noise gave {drawn.shape[1]} numbers; expected one for each of {size} actions")
            noise[steps, index, :size] = drawn
        self._own[key] = np.array(getattr(source, "noise_prev", 0.0), np.float64)

    def _act_with(self, flat: np.ndarray | None) -> None:
        if isinstance(self.collector.source, CompiledSource):
            self.collector.source.act_with(flat)
