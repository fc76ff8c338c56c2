"""The network that tells the expert's steps from the policy's, and what it is shown of a step."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from .._engine import numpy_ops
from .._engine.aliases import Action, Arguments, Observation
from .._engine.learning.state import TrainState
from .._engine.network.actions import clipped, is_structured
from .._engine.network.architecture import FLAT, Head
from .._engine.network.bound import BoundNetwork
from .._engine.network.definition import Inputs, Network
from .._engine.network.transform import InputTransform
from .._engine.ops import on_host
from .._engine.parameters import Role
from .._engine.rollout.sequences import fold
from .._engine.seeds import Purpose, stream
from .._engine.trainer.words import in_words
from ..common.policies import FeedForwardPolicy, LstmPolicy
from ..memory._choice import MemoryChoice

NAME = "adversary"
_LARGEST_REWARD = -math.log(1e-8)
_ROWS_AT_ONCE = 256
_SMALLEST_VARIANCE = 1e-2
_FIRST_SUMS = (1e-2, 0.0, 1e-2)  # count, sum and sum of squares: a variance of 1 that any data outweighs
_UPSTREAM_LAYERS = {"shared_fc0": "fully_connected", "shared_fc1": "fully_connected_1", "vf": "fully_connected_2"}


class Discriminator:
    """Observation and action → a tanh layer → a second one, or a memory → the logit that the expert made the step.

    It keeps nothing: its weights and its normaliser's sums are buffers of a `TrainState`.
    """

    def __init__(self, policy: Network, width: int, memory: MemoryChoice | None) -> None:
        if policy.leaves[0].path:
            space = policy.architecture.observation_space
            raise ValueError(
                f"GAIL's expert data holds one array of observations, but the space is {space}; wrap the "
                "environment in gymnasium.wrappers.FlattenObservation"
            )
        if policy.leaves[0].is_list or is_structured(policy.architecture.action_space):
            raise ValueError("GAIL's discriminator takes no Sequence of entities, and no Dict or Tuple of actions")
        self._words = f"{width} wide, with the memory {in_words(memory)}"
        self._leaf = policy.leaves[0]
        self._distribution = policy.distribution
        encoder = policy.architecture.encoders[0]
        actions = policy.architecture.action_space
        self._is_standardized = isinstance(self._leaf.space, spaces.Box) and encoder == FLAT
        seen = spaces.Box(-np.inf, np.inf, self._leaf.shape) if self._is_standardized else self._leaf.space
        done = spaces.flatten_space(actions) if isinstance(actions, spaces.Box) else actions
        # An image gets an encoder of the policy's kind. A user's own cannot serve two networks.
        parts = {"0": encoder} if isinstance(encoder, str) else {"0": "impala" if len(self._leaf.shape) == 3 else FLAT}
        options: Arguments = {"feature_extraction": "mlp", "features_extractor": parts, "net_arch": [width, width]}
        if memory is not None:
            options |= {"net_arch": [width, "lstm"], "memory": memory, "n_lstm": width}
        kind = FeedForwardPolicy if memory is None else LstmPolicy
        shape = kind(None, spaces.Tuple([seen, done]), actions, 1, 1, 1, **options)._architecture
        known = {name: x for name, x in policy.architecture.encoder_options.items() if isinstance(encoder, str)}
        self.network = Network(
            replace(
                shape,
                heads=(Head("vf", 1, Role.VALUE),),
                encoder_options=known,
                format_2_inputs=policy.architecture.format_2_inputs,
            )
        )

    def __str__(self) -> str:
        return self._words

    def rewards(
        self, state: TrainState, seen: np.ndarray, actions: np.ndarray, starts: np.ndarray, window: int
    ) -> np.ndarray:
        """-log(1 - D) for steps [T, N], with the memory empty before each `window` of them."""
        inputs = {name: fold(x, window) for name, x in self.inputs(state, seen, actions).items()}
        keep = fold(1.0 - starts[..., None], window)
        weights = self.network.layout.views(self.flat(state))
        logits = np.empty(keep.shape[:2], np.float32)
        for rows in (slice(first, first + _ROWS_AT_ONCE) for first in range(0, keep.shape[1], _ROWS_AT_ONCE)):
            memory = np.zeros((len(keep[0, rows]), self.network.state_size), np.float32)
            for t in range(window):
                now = Inputs({name: x[t, rows] for name, x in inputs.items()}, keep[t, rows], memory)
                outputs = self.network.run(numpy_ops, weights, now)
                logits[t, rows] = on_host(outputs.values)[:, 0]
                memory = on_host(outputs.next_state(None))
        by_time = logits.reshape(window, -1, starts.shape[1]).swapaxes(0, 1).reshape(-1, starts.shape[1])
        return np.minimum(numpy_ops.softplus(by_time[: len(starts)]), _LARGEST_REWARD)

    def flat(self, state: TrainState) -> np.ndarray:
        """Its parameters, which are drawn when they are first asked for."""
        name = f"{NAME}/parameters"
        shape = (self.network.layout.size,)
        if np.shape(state.buffers.get(name, 0)) != shape:
            rng = stream(state.seed or 0, Purpose.OTHER_WEIGHTS)
            BoundNetwork(self.network, state.buffer(name, shape)).initialize(rng)
        return state.buffers[name]

    def weights(self, state: TrainState) -> dict[str, np.ndarray]:
        """Views, under upstream's names where it has them."""
        return {_public(name): x for name, x in self.network.layout.views(self.flat(state)).items()}

    def inputs(self, state: TrainState, observations: np.ndarray, actions: np.ndarray) -> dict[str, np.ndarray]:
        """From the policy's arrays [T, N, ...]. The action is the one that the environment got."""
        if self._is_standardized:
            count, total, squares = self._sums(state)
            variance = np.maximum(squares / count - (total / count) ** 2, _SMALLEST_VARIANCE)
            observations = (observations - total / count) / np.sqrt(variance)
        sent = clipped(self._distribution.space, self._distribution.to_space(actions.reshape(-1, actions.shape[2])))
        pairs = zip(self.network.leaves, (observations, sent), strict=True)
        return {leaf.name: x.reshape(*actions.shape[:2], *leaf.shape).astype(leaf.dtype) for leaf, x in pairs}

    def count(self, state: TrainState, observations: np.ndarray, pooled: Callable[[np.ndarray], np.ndarray]) -> None:
        """Add these rows, and through `pooled` those of the other ranks, to the normaliser."""
        if self._is_standardized:
            rows = observations.astype(np.float64)
            self._sums(state)[...] += pooled(np.array([np.ones_like(rows).sum(0), rows.sum(0), (rows * rows).sum(0)]))

    def _sums(self, state: TrainState) -> np.ndarray:
        first = np.reshape(_FIRST_SUMS, (3,) + (1,) * len(self._leaf.shape))
        return state.buffer(f"{NAME}/sums", (3, *self._leaf.shape), first, np.float64)


@dataclass(frozen=True)
class RewardGiver:
    """Upstream's face of the discriminator."""

    _discriminator: Discriminator
    _state: TrainState
    _transform: InputTransform

    def get_reward(self, obs: Observation, actions: Action) -> np.ndarray:
        """[steps, 1], for one step or several. A discriminator with a memory takes them as one sequence."""
        policy = self._transform.network
        (seen,) = self._transform.cast(policy.rows_of(obs)[0]).values()
        actions = policy.distribution.from_space(np.reshape(actions, (len(seen), -1)))
        window = len(seen) if self._discriminator.network.state_size else 1
        return self._discriminator.rewards(
            self._state, seen[:, None], actions[:, None], np.zeros((len(seen), 1)), window
        )


def _public(name: str) -> str:
    if (dense := re.fullmatch(r"model/(\w+)/([wb]):0", name)) and dense[1] in _UPSTREAM_LAYERS:
        return f"{NAME}/{_UPSTREAM_LAYERS[dense[1]]}/{'weights' if dense[2] == 'w' else 'biases'}:0"
    return NAME + name.removeprefix("model")
