"""ACER's replay of sequences, and its trainer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from .._engine import numpy_ops
from .._engine.addresses import aligned
from .._engine.learning.gradients import run
from .._engine.network.architecture import ACTION_VALUES, NetworkOptions
from .._engine.ops import Array, TrainingOps, on_host
from .._engine.replay.buffer import ReplayStorage
from .._engine.replay.sampler import sequences_in
from .._engine.rollout.collector import Collector
from .._engine.rollout.exploring import Explorer
from .._engine.rollout.sequences import select
from .._engine.trainer.replaying import ReplayTrainer
from .._engine.trees import mapped
from ..algorithms import Learner, Network, Segment, Sequences

# After a sequence's steps comes the observation that it bootstraps from, and most have room for one time limit's too.
SPARE_SLOTS = 2
_BATCHES_AT_ONCE = 6


class Estimates(NamedTuple):
    """Each is [L, B, actions]."""

    policy: np.ndarray  # π
    average_policy: np.ndarray
    q_values: np.ndarray


@dataclass(kw_only=True)
class SequenceLearner(Learner):
    """A `Learner` with this rank's replay buffer."""

    replay: ReplayStorage

    def store(self, segment: Segment) -> np.ndarray:
        """Returns the indices [N] at which each environment's part of the rollout starts."""
        behaviour = np.exp(on_host(numpy_ops.log_softmax(segment.heads)))
        return self.replay.add(segment.raw or segment, behaviour=behaviour)[0]

    def sequences_at(self, first: np.ndarray, steps: int, length: int) -> Sequences:
        """Sequences [length, B] of at most `steps` steps, from the indices `first` [B].

        An episode that was cut off is followed by its last observation, where the column "is_step" is False. The column
        "behaviour" is μ, the probabilities of the policy that acted.
        """
        replay = self.replay
        terminated = replay.columns["terminated"]
        indices = np.empty((length, len(first)), np.int64)
        indices[0] = first
        for t in range(1, length):
            following = replay.after(indices[t - 1])
            indices[t] = np.where(terminated[indices[t - 1]], replay.after(following), following)
        is_step = replay.columns["is_step"][indices]
        is_step &= is_step.cumsum(0) <= steps
        is_step[-1] = False
        data = sequences_in(replay, self.bound.transform, indices)
        behaviour = replay.columns["behaviour"][indices]
        columns = {"is_step": is_step, "terminated": terminated[indices], "behaviour": behaviour}
        return data._replace(valid=data.valid & is_step, columns=columns)

    def sample(self, count: int, steps: int) -> Iterator[Sequences]:
        """So many batches, each with a random sequence for each environment. Reading them together is faster."""
        width = self.environments
        for done in range(0, count, _BATCHES_AT_ONCE):
            firsts = [self.replay.draw(self.rng, width) for _ in range(min(_BATCHES_AT_ONCE, count - done))]
            data = self.sequences_at(np.concatenate(firsts), steps, steps + SPARE_SLOTS)
            for start in range(0, len(firsts) * width, width):
                yield _part_of(data, slice(start, start + width))

    def estimates(self, data: Sequences, average: np.ndarray) -> Estimates:
        """Of this rank's `data`, which is `held`. `average` holds the parameters of the average network."""
        kept = self.cache.get("estimates")
        if kept is None or kept[0] is not data:
            place = aligned(average.shape)
            call = self.bound.compiler.bind(_estimates, (self.bound.network,), self.bound.flat, place, data)
            kept = self.cache["estimates"] = data, place, call
        _, place, call = kept
        place[:] = average
        call.run()
        return Estimates(*(result.reshape(*data.valid.shape, -1) for result in call.results))


def _part_of(data: Sequences, part: slice) -> Sequences:
    by_step = {name: field for name, field in data._asdict().items() if name != "state" and field is not None}
    return Sequences(state=data.state[part], **mapped(lambda x: x[:, part], by_step))


def _estimates(ops: TrainingOps, network: Network, flat: Array, average: Array, data: Sequences) -> tuple[Array, ...]:
    batch = select(ops, data, np.arange(data.valid.shape[1], dtype=np.int32))
    own, averaged = (run(ops, network, network.layout.unpack(ops, one), batch) for one in (flat, average))
    return ops.exp(ops.log_softmax(own.policy)), ops.exp(ops.log_softmax(averaged.policy)), own.head(ACTION_VALUES)


class ACERTrainer(ReplayTrainer):
    config: Any  # an ACERConfig; that module imports this one

    @property
    def buffer_size(self) -> int:
        return self.config.checked.buffer_size * self.n_envs

    def take_spaces(self, whole_space: Space, action_space: Space) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"the action space is {action_space}; ACER expects a Discrete one. Use ACKTR or PPO2")
        super().take_spaces(whole_space, action_space)

    def amended(self, options: NetworkOptions) -> NetworkOptions:
        assert isinstance(self.action_space, spaces.Discrete)
        return replace(options, action_values=int(self.action_space.n))

    def explorer(self, collector: Collector, rng: np.random.Generator, stride: int) -> Explorer:
        return Explorer(collector, rng)

    def make_learner(self, **parts: Any) -> SequenceLearner:
        return SequenceLearner(**parts, replay=self.current_replay())

    def largest_batch(self) -> tuple[int, str]:
        return (self.config.checked.n_steps + SPARE_SLOTS) * self.n_envs, "n_steps"

    def cloning_sequence_length(self) -> int:
        return self.config.checked.n_steps if self.config.policy.recurrent else 1

    def after_cloning(self, noise: np.ndarray) -> None:
        """Cloning a discrete policy has set its exploration too."""
