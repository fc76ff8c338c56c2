"""From slots to the sequences that a loss sees. Without memory, a sequence is one step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..network.definition import Network
from ..network.leaves import flatten, unflatten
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
    normalizer: Any = field(default=None, repr=False, compare=False)  # a VecNormalize, whose raw input the ring holds

    def at(self, ring: Ring, network: Network, rng: np.random.Generator, first: np.ndarray) -> Sequences:
        places, length = np.empty((self.length + self.lookahead, len(first)), np.int64), self.length
        places[0] = first
        for t in range(1, len(places)):
            places[t] = ring.after(places[t - 1])
        changed = {} if self.hindsight is None else self.hindsight.relabelled(ring, rng, places)

        def read(name: str, when: Any = slice(None)) -> np.ndarray:
            return changed[name][when] if name in changed else ring.columns[name].take(places[when], axis=0)

        rewards, are_steps, terminated = read("rewards"), read("is_step"), read("terminated")
        rewards = self.reward_scale * (
            rewards if self.normalizer is None else self.normalizer.normalize_reward(rewards)
        )
        returns, reach = np.zeros((length, len(first)), np.float32), np.zeros((length, len(first)), np.int32)
        discounts = np.ones_like(returns)
        for ahead in (slice(k, k + length) for k in range(self.lookahead)):
            counts = (reach == ahead.start) & are_steps[ahead]
            returns += counts * discounts * rewards[ahead]
            discounts *= np.where(counts, self.gamma * ~terminated[ahead], 1)
            reach += counts
        state = read("states", 0) if network.state_size else np.zeros((len(first), 0))

        def steps(when: Any) -> Sequences:
            blank = network.blank_inputs(0).observations
            seen = {name: read(name, when).astype(x.dtype, copy=False) for name, x in blank.items()}
            if self.normalizer is not None:
                nested = unflatten(network.architecture.observation_space, seen)
                seen |= flatten(network.leaves, self.normalizer.normalize_obs(nested))
            starts, legal = read("starts", when), ~read("illegal", when) if "illegal" in ring.columns else None
            return Sequences(seen, read("actions", when), starts, starts | True, starts | True, state, legal)

        valid = read("valid", slice(length))
        valid[: self.burn_in] = False
        return steps(slice(length))._replace(
            valid=valid,
            returns=returns[..., None],
            rewards=rewards[:length, :, None],
            columns={"discounts": discounts, "reach": reach},
            window=steps(slice(None) if network.state_size else (reach, np.arange(len(first)))),
        )
