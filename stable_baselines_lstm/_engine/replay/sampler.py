"""From slots to the sequences that a loss sees. Without memory, a sequence is one step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..network.transform import AGE, AS_SHOWN, InputTransform
from ..rollout.sequences import Sequences
from .buffer import ReplayStorage
from .hindsight import Hindsight


@dataclass(frozen=True)
class SequenceSampler:
    """A sequence of `length` steps, whose first `burn_in` only warm the stored memory up (Kapturowski et al. 2019).

    Each step gets `returns`, its next `n_step` rewards, and the column `discounts` for the value that follows them.
    The sequences' `window` holds the steps of those values. With memory it opens where the sequence does, and the
    column `bootstrap_offset` says how much later each lies.
    """

    length: int
    burn_in: int
    n_step: int
    gamma: float
    reward_scale: float = 1.0
    hindsight: Hindsight | None = None

    def at(
        self, replay: ReplayStorage, transform: InputTransform, rng: np.random.Generator, first: np.ndarray
    ) -> Sequences:
        network = transform.network
        length = self.length
        indices = np.empty((length + self.n_step, len(first)), np.int64)
        indices[0] = first
        for t in range(1, len(indices)):
            indices[t] = replay.after(indices[t - 1])
        changed = {} if self.hindsight is None else self.hindsight.relabelled(replay, rng, indices, self.burn_in)

        def read(name: str, when: Any = slice(None)) -> np.ndarray:
            return changed[name][when] if name in changed else replay.columns[name].take(indices[when], axis=0)

        rewards = read("rewards")
        are_steps = read("is_step")
        terminated = read("terminated")
        scaled = transform.normalization.normalize_rewards(rewards)
        if "reward_as_shown" in replay.columns:
            scaled = np.where(read("reward_as_shown"), rewards, scaled)
        rewards = self.reward_scale * scaled
        returns = np.zeros((length, len(first)), np.float32)
        bootstrap_offset = np.zeros((length, len(first)), np.int32)
        discounts = np.ones_like(returns)
        for ahead in (slice(k, k + length) for k in range(self.n_step)):
            counts = (bootstrap_offset == ahead.start) & are_steps[ahead]
            returns += counts * discounts * rewards[ahead]
            discounts *= np.where(counts, self.gamma * ~terminated[ahead], 1)
            bootstrap_offset += counts
        state = read("states", 0) if network.state_size else np.zeros((len(first), 0))

        def steps(when: Any) -> Sequences:
            names = [name for name in (*network.input_types, AGE, AS_SHOWN) if name in replay.columns]
            seen = transform({name: read(name, when) for name in names})
            starts = read("starts", when)
            legal = ~read("illegal", when) if "illegal" in replay.columns else None
            return Sequences(seen, read("actions", when), starts, starts | True, starts | True, state, legal)

        valid = read("valid", slice(length))
        # From an episode's first step on, the memory is exact, and needs no warming up.
        valid[: self.burn_in] &= np.logical_or.accumulate(read("starts", slice(self.burn_in)))
        return steps(slice(length))._replace(
            valid=valid,
            returns=returns[..., None],
            rewards=rewards[:length, :, None],
            columns={"discounts": discounts, "reach": bootstrap_offset},
            window=steps(slice(None) if network.state_size else (bootstrap_offset, np.arange(len(first)))),
        )
