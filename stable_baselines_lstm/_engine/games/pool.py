"""Past versions of a learner, and how they move."""

import copy
from collections.abc import Sequence

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from ..aliases import Action, Nest, Tree
from ..network.action_masks import legal_rows, random_actions
from ..network.actions import clipped, each_action, for_any_mask, is_structured
from ..network.bound import BoundNetwork
from ..network.leaves import PREVIOUS_REWARD, stack
from ..network.normalization import Normalization
from ..network.tower_actions import Greedy
from .table import View

LATEST = -1  # stands for the learner as it is now; a past version goes by its count of iterations


class Pool:
    """Every rank keeps the same one, since all hold the same weights. Until it follows a model, moves are random."""

    def __init__(self, action_space: Space, size: int, interval: int) -> None:
        self._space = copy.deepcopy(action_space)
        self._size = size
        self._interval = interval
        self._weights: dict[int, np.ndarray] = {}  # oldest first
        self._networks: dict[int, BoundNetwork] = {}
        self._normalizations: dict[int, Normalization] = {}  # what each version was shown

    @property
    def versions(self) -> list[int]:
        return list(self._weights)

    def follow(self, bound: BoundNetwork) -> None:
        if self._networks.get(LATEST) is not bound:
            # Another model's past is no use, unless it has the same network.
            if LATEST in self._networks and self._networks[LATEST].network != bound.network:
                self._weights = {}
                self._normalizations = {}
            self._networks = {LATEST: bound}

    def recruit(self, iterations: int) -> None:
        """Before each rollout. A full pool stays spread evenly over the whole past (Bansal et al. 2018)."""
        newest = max(self._weights, default=-self._interval)
        if 0 <= iterations - newest < self._interval:
            return
        self._weights = {version: x for version, x in self._weights.items() if version < iterations}
        self._weights[iterations] = self._networks[LATEST].flat.copy()
        while len(versions := np.array(self.versions)) > self._size:
            gaps = versions[2:] - versions[:-2]
            del self._weights[versions[1 + gaps.argmin()] if len(gaps) else versions[0]]
        self._normalizations[iterations] = self._networks[LATEST].transform.normalization
        self._normalizations = {version: x for version, x in self._normalizations.items() if version in self._weights}
        kept = {LATEST, *self.versions[:-1]}
        self._networks = {version: bound for version, bound in self._networks.items() if version in kept}

    def nearest(self, version: int) -> int:
        """A version may leave the pool in the middle of a game."""
        return version if version == LATEST else min(self._weights, key=lambda x: abs(x - version), default=LATEST)

    def moves(
        self, version: int, views: Sequence[View], memories: Sequence[Nest], rng: np.random.Generator
    ) -> tuple[Sequence[Action], Sequence[Nest]]:
        """The actions, and the memories after them. A memory is None before a player's first move."""
        if LATEST not in self._networks:
            return [self._at_random(view.legal, rng) for view in views], memories
        if version not in self._networks:
            self._networks[version] = BoundNetwork(self._networks[LATEST].network, self._weights[version])
        bound = self._networks[version]
        rows = len(views)
        network = bound.network
        state = bound.initial_state(rows)
        starts = np.array([np.shape(memory) != state.shape[1:] for memory in memories])
        for row in np.flatnonzero(~starts).tolist():
            state[row] = memories[row]
        seen = self._shown(version, views)
        masks = [view.legal for view in views] if any(view.legal is not None for view in views) else None
        legal = legal_rows(network.distribution, masks, rows)
        # Q values are no logits: their softmax is as good as random where the rewards are small.
        noise = None if isinstance(network.distribution, Greedy) else network.distribution.noise(rng, (rows,))
        decision = bound.decide(seen, starts, state, legal, noise)
        actions = clipped(self._space, network.distribution.to_space(decision.actions))
        return each_action(self._space, actions), decision.state  # type: ignore[return-value]

    def state_dict(self) -> Tree:
        normalizations = {str(version): one.to_tree() for version, one in self._normalizations.items()}
        return {"versions": self.versions, "weights": list(self._weights.values()), "normalizations": normalizations}

    def load_state_dict(self, state: Tree) -> None:
        self._weights = dict(zip(state["versions"], state["weights"], strict=True))
        self._normalizations = {
            int(version): Normalization.from_tree(tree) for version, tree in state.get("normalizations", {}).items()
        }
        self._networks = {version: bound for version, bound in self._networks.items() if version == LATEST}

    def _shown(self, version: int, views: Sequence[View]) -> dict[str, np.ndarray]:
        transform = self._networks[LATEST].transform
        batch = stack(transform.network.architecture.observation_space, [view.observation for view in views])
        raw = {leaf.name: leaf.array_in(batch).reshape(-1, *leaf.shape) for leaf in transform.network.leaves}
        normalization = self._normalizations.get(version) or transform.repeatable_normalization()
        rewards = normalization.normalize_rewards(np.array([[view.reward] for view in views]))
        return transform.cast(normalization.normalize_observations(raw) | {PREVIOUS_REWARD: rewards})

    def _at_random(self, legal: ArrayLike | None, rng: np.random.Generator) -> Action:
        if is_structured(self._space):
            return each_action(self._space, random_actions(for_any_mask(self._space), [legal], 1, rng))[0]
        self._space.seed(int(rng.integers(2**31)))
        return self._space.sample(legal if legal is None or isinstance(legal, tuple) else np.array(legal, np.int8))
