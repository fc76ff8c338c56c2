"""From slots to the sequences that a loss sees. Without memory, a sequence is one step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..network.transform import AGE, AS_SHOWN, InputTransform
from ..rollout.sequences import Sequences
from .hindsight import Hindsight
from .ring import Ring


@dataclass(frozen=True)
class Windows:
    """A sequence of `length` steps, whose first `burn_in` only warm the stored memory up (Kapturowski et al. 2019).

    Each step gets `returns`, its next `lookahead` rewards, and the column `discounts` for the value that follows them.
    The sequences' `window` holds the steps of those values. With memory it opens where the sequence does, and the
    column `reach` says how much later each lies.
    """

    length: int
    burn_in: int
    lookahead: int
    gamma: float
    reward_scale: float = 1.0
    hindsight: Hindsight | None = None

    def at(self, ring: Ring, transform: InputTransform, rng: np.random.Generator, first: np.ndarray) -> Sequences:
        network, length = transform.network, self.length
        places = np.empty((length + self.lookahead, len(first)), np.int64)
        places[0] = first
        for t in range(1, len(places)):
            places[t] = ring.after(places[t - 1])
        changed = {} if self.hindsight is None else self.hindsight.relabelled(ring, rng, places, self.burn_in)

        def read(name: str, when: Any = slice(None)) -> np.ndarray:
            return changed[name][when] if name in changed else ring.columns[name].take(places[when], axis=0)

        rewards, are_steps, terminated = read("rewards"), read("is_step"), read("terminated")
        scaled = transform.normalization.normalize_rewards(rewards)
        if "reward_as_shown" in ring.columns:
            scaled = np.where(read("reward_as_shown"), rewards, scaled)
        rewards = self.reward_scale * scaled
        returns, reach = np.zeros((length, len(first)), np.float32), np.zeros((length, len(first)), np.int32)
        discounts = np.ones_like(returns)
        for ahead in (slice(k, k + length) for k in range(self.lookahead)):
            counts = (reach == ahead.start) & are_steps[ahead]
            returns += counts * discounts * rewards[ahead]
            discounts *= np.where(counts, self.gamma * ~terminated[ahead], 1)
            reach += counts
        state = read("states", 0) if network.state_size else np.zeros((len(first), 0))

        def steps(when: Any) -> Sequences:
            names = [name for name in (*network.input_types, AGE, AS_SHOWN) if name in ring.columns]
            seen = transform({name: read(name, when) for name in names})
            starts, legal = read("starts", when), ~read("illegal", when) if "illegal" in ring.columns else None
            return Sequences(seen, read("actions", when), starts, starts | True, starts | True, state, legal)

        valid = read("valid", slice(length))
        # From an episode's first step on, the memory is exact, and needs no warming up.
        valid[: self.burn_in] &= np.logical_or.accumulate(read("starts", slice(self.burn_in)))
        return steps(slice(length))._replace(
            valid=valid,
            returns=returns[..., None],
            rewards=rewards[:length, :, None],
            columns={"discounts": discounts, "reach": reach},
            window=steps(slice(None) if network.state_size else (reach, np.arange(len(first)))),
        )
