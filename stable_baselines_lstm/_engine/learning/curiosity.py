"""A reward for new observations: random network distillation (Burda et al. 2019), with an episodic bonus.

All that it keeps is in the `TrainState`. The counts of the episodes under way are each rank's own; the rest is pooled.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import ClassVar

import numpy as np
from gymnasium import spaces

from ...losses.base import Array, Batch, Loss, Ops, Outputs
from .. import numpy_ops
from ..network.architecture import FLAT, Architecture, Head
from ..network.bound import BoundNetwork
from ..network.definition import Inputs, Network
from ..network.distributions import Exploration
from ..ops import on_host
from ..parameters import Role
from ..rollout.segment import Segment
from ..rollout.streams import CURIOSITY
from ..seeds import Purpose, stream
from .learner import Learner
from .state import TrainState

_EMBEDDING_SIZE = 32
_EMBEDDING_CLIP = 5.0
_TARGET_SIZE = 16
_LEARNING_RATE = 1e-3
_MINIBATCH_STEPS = 256
_ROWS_AT_ONCE = 256
_CELL_AXES = 8  # of the embedding, along which an episode's visits are counted, in cells one deviation wide
_COUNT_SLOTS = 1021  # for each environment; a prime
_MEAN_REWARD = 0.1
_EPISODES_TO_FADE = 50.0  # that many wholly different returns leave 1/e of the reward
_FADED = 0.01


@dataclass(frozen=True)
class _Distillation(Loss):
    """The predictor's squared error on the target network's output."""

    name: ClassVar = "distillation"

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        error = outputs.values - batch.returns
        return ops.total(error * error)


def rewards(learner: Learner, segment: Segment) -> np.ndarray:
    """Collective. [T, N]: the predictor's error on the next observation / √(its visits in this episode), rescaled."""
    _compare_returns(learner, segment)
    learner.log[f"{CURIOSITY}/strength"] = strength(learner.state)
    if not strength(learner.state):
        return np.zeros(segment.valid.shape)
    embeddings = _embeddings(learner, segment)
    targets = _outputs(_parameters(learner, "target"), embeddings)
    errors = np.linalg.norm(_outputs(_parameters(learner, "predictor"), embeddings) - targets, axis=-1)
    _train_predictor(learner, segment, embeddings, targets)
    novelty = errors / np.sqrt(_visits(learner, segment, embeddings)) * ~segment.idle
    total, steps = learner.group.sum(np.array([novelty.sum(), (~segment.idle).sum()], np.float64))
    return _MEAN_REWARD * novelty * steps / total if total > 0 else np.zeros(novelty.shape)


def strength(state: TrainState) -> float:
    """It falls from 1 as successive episodes' returns differ, since the task's own reward can then guide the agent."""
    left = math.exp(-float(state.buffers.get(f"{CURIOSITY}/difference", 0.0)) / _EPISODES_TO_FADE)
    return left if left > _FADED else 0.0


def _compare_returns(learner: Learner, segment: Segment) -> None:
    difference_so_far = learner.state.buffer(f"{CURIOSITY}/difference", (), dtype=np.float64)
    latest = learner.state.buffer(f"{CURIOSITY}/latest_return", (), math.nan, np.float64)
    ended = learner.group.gather([episode.reward for episode in segment.episodes])
    returns = np.array([latest, *chain.from_iterable(ended)])
    sizes = np.abs(returns[1:]) + np.abs(returns[:-1])
    comparable = np.isfinite(sizes) & (sizes > 0)
    difference_so_far += np.sum(np.abs(np.diff(returns))[comparable] / sizes[comparable])
    latest[...] = returns[-1]


def _embeddings(learner: Learner, segment: Segment) -> np.ndarray:
    """[T, N, size]: a fixed random projection of what the policy's network is shown, standardised."""
    bound = learner.bound
    rows = {name: x.reshape(-1, *x.shape[2:]) for name, x in segment.next_observations().items()}
    pieces = []
    for first in range(0, segment.valid.size, _ROWS_AT_ONCE):
        piece = {name: x[first : first + _ROWS_AT_ONCE] for name, x in rows.items()}
        numbers = on_host(bound.network.run(numpy_ops, bound.weights, Inputs(piece, None, None)).encoded(piece))
        pieces.append(numbers @ _projection(learner.state, numbers.shape[1]))
    projected = np.concatenate(pieces).astype(np.float64)
    mean, variance = _pooled_moments(learner, projected)
    standardized = np.clip((projected - mean) / np.sqrt(variance + 1e-12), -_EMBEDDING_CLIP, _EMBEDDING_CLIP)
    return standardized.astype(np.float32).reshape(*segment.valid.shape, -1)


def _projection(state: TrainState, width: int) -> np.ndarray:
    name = f"{CURIOSITY}/projection"
    shape = (width, _EMBEDDING_SIZE)
    if np.shape(state.buffers.get(name, 0)) != shape:
        state.buffer(name, shape, stream(state.seed or 0, Purpose.CURIOSITY).standard_normal(shape, np.float32))
    return state.buffers[name]


def _pooled_moments(learner: Learner, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of all rows so far."""
    sums = learner.state.buffer(f"{CURIOSITY}/sums", (3, _EMBEDDING_SIZE), dtype=np.float64)
    sums += learner.group.sum(np.array([np.ones_like(rows).sum(0), rows.sum(0), np.square(rows).sum(0)]))
    count, total, squares = sums
    return total / count, np.maximum(squares / count - np.square(total / count), 0)


def _visits(learner: Learner, segment: Segment, embeddings: np.ndarray) -> np.ndarray:
    """[T, N]: how often each step's episode has reached that cell of the embedding, this time included."""
    environments = np.arange(segment.valid.shape[1])
    blank = np.zeros((len(environments), _COUNT_SLOTS), np.int32)
    counts = learner.state.own.setdefault(f"{CURIOSITY}/visits", blank)
    cells = np.floor(embeddings[..., :_CELL_AXES]).astype(np.int64)
    slots = cells @ 13 ** np.arange(_CELL_AXES) % _COUNT_SLOTS
    visits = np.empty(slots.shape)
    for t, slot in enumerate(slots):
        counts[segment.starts[t]] = 0
        counts[environments, slot] += 1
        visits[t] = counts[environments, slot]
    return visits


@lru_cache(1)
def _network() -> Network:
    """The shape of both the target network and the predictor."""
    architecture = Architecture(
        observation_space=spaces.Box(-np.inf, np.inf, (_EMBEDDING_SIZE,)),
        action_space=spaces.Discrete(1),
        encoders=(FLAT,),
        encoder_options={},
        extractor=None,
        activation="relu",
        channels_first=(False,),
        memory=(),
        previous_action=False,
        previous_reward=False,
        exploration=Exploration(),
        critic_only=(),
        before=(("fc0", 64), ("fc1", 64)),
        heads=(Head("vf", _TARGET_SIZE, Role.VALUE),),
    )
    return Network(architecture)


def _parameters(learner: Learner, which: str) -> np.ndarray:
    """They are drawn when they are first asked for."""
    name = f"{CURIOSITY}/{which}"
    if name not in learner.state.buffers:
        rng = stream(learner.state.seed or 0, Purpose.CURIOSITY, iteration=1 if which == "target" else 2)
        BoundNetwork(_network(), learner.state.buffer(name, (_network().layout.size,))).initialize(rng)
    return learner.state.buffers[name]


def _outputs(parameters: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    rows = embeddings.reshape(-1, _EMBEDDING_SIZE)
    inputs = Inputs({"observation": rows}, None, np.zeros((len(rows), 0), np.float32))
    outputs = _network().run(numpy_ops, _network().layout.views(parameters), inputs)
    return on_host(outputs.values).reshape(*embeddings.shape[:2], -1)


def _train_predictor(learner: Learner, segment: Segment, embeddings: np.ndarray, targets: np.ndarray) -> None:
    predictor = learner.beside(CURIOSITY, _network(), _parameters(learner, "predictor"), sequence_length=1)
    steps = replace(
        segment,
        observations={"observation": embeddings},
        actions=np.zeros((*segment.valid.shape, 1), np.int32),
        heads=np.zeros((*segment.valid.shape, 0)),
        valid=~segment.idle,
        legal=None,
        states=None,
    )
    data = predictor.sequences(steps, returns=targets)
    minibatches = predictor.minibatches(data, _MINIBATCH_STEPS)
    predictor.descend([_Distillation()], data, _LEARNING_RATE, minibatches, roles=[Role.VALUE])
