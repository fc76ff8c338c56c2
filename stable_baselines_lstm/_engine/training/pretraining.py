"""Behaviour cloning."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ...losses import Array, Batch, Cloning, Ops, Outputs
from ...optimizers import Adam
from .. import checks, numpy_ops
from ..addresses import aligned
from ..aliases import Arguments
from ..envs.normalizers import stacked_frames
from ..learning import statistics
from ..learning.learner import Learner, width_for
from ..learning.state import TrainState
from ..network.bound import BoundNetwork
from ..network.definition import Network
from ..network.leaves import PREVIOUS_REWARD, as_rows
from ..network.normalization import Rows
from ..network.transform import AGE, AS_SHOWN
from ..ops import on_host
from ..parallel.errors import NonFiniteError
from ..parallel.group import Group
from ..parallel.guard import collectively
from ..parameters import Role
from ..rollout.segment import UpdateFault
from ..rollout.sequences import Sequences, fold
from ..seeds import Purpose, stream
from ..trainer.placement import placed
from ..trainer.trainer import Trainer
from ..trees import mapped, rows_of
from .agreement import synchronize


@runtime_checkable
class Dataset(Protocol):
    """What cloning needs of a `gail.ExpertDataset`."""

    batch_size: int
    randomize: bool
    _source: str

    def _split(self, by_episode: bool) -> Sequence[dict[str, np.ndarray]]:
        """The steps to train on, and those to validate on."""


@dataclass(frozen=True)
class _ExpertCloning(Cloning):
    """The batch's `actions` feed `previous_action`, and are not always the expert's; see `Recording.refreshed`."""

    def per_step(self, ops: Ops, batch: Batch, outputs: Outputs) -> Array:
        return super().per_step(ops, batch._replace(actions=batch.columns["expert_actions"]), outputs)


def clone_behaviour(
    trainer: Trainer, dataset: Dataset, epochs: int, stepsize: float, epsilon: float, val_interval: int | None
) -> None:
    """Collective."""
    trainer.check_network()
    if not isinstance(dataset, Dataset):
        raise TypeError(f"got the dataset {dataset!r}; expected a gail.ExpertDataset")
    epochs = checks.count("n_epochs", epochs)
    stepsize = checks.number("learning_rate", stepsize)
    optimizer = Adam(epsilon=checks.number("adam_epsilon", epsilon, above=True))
    interval = max(1, epochs // 10) if val_interval is None else checks.count("val_interval", val_interval)
    config = trainer.config
    bound = trainer.bound
    parts = dataset._split(by_episode=bound.network.state_size > 0)
    demonstrations = [checked_steps(bound.network, steps, dataset._source) for steps in parts]
    if bound.network.architecture.previous_reward and "rewards" not in parts[0]:
        raise ValueError(
            f"the policy takes previous_reward, but {dataset._source} has no 'rewards', one finite number a step"
        )
    with collectively(config.comm) as group, trainer.training(), ExitStack() as stack:
        synchronize(
            trainer, group, n_epochs=epochs, learning_rate=stepsize, adam_epsilon=epsilon, batch_size=dataset.batch_size
        )
        stack.enter_context(placed(config, trainer.n_envs, bound, group))
        opening = trainer.snapshot()
        _fit_transform(trainer, demonstrations[0], group)
        train, validation = (
            Recording(bound, steps, trainer.rollout_config().sequence_length) for steps in demonstrations
        )
        statistics.add_observations(bound, train.sequences.observations, train.sequences.valid, group)
        rng = stream(trainer.seed(), Purpose.PRETRAINING, group.rank, opening.iterations)
        learner = Learner(
            bound=bound,
            state=TrainState(bound.flat),  # with the optimiser's moments apart from those of `learn`
            group=group,
            optimizer=optimizer,
            rollout_config=trainer.rollout_config(),
            environments=1,
            make_rng=lambda: rng,
            initial_parameters=opening.parameters,
        )
        validator = replace(learner, group=Group(), cache={})
        data = train.sequences
        count = data.valid.shape[1]
        width = width_for(dataset.batch_size, data)
        # Ranks may hold unequal amounts of data, and must still take equally many steps.
        starts = range(0, max(group.gather(-(-count // width))) * width, width)
        distance = 0.0
        try:
            for epoch in range(1, epochs + 1):
                before = bound.flat.copy()
                order = rng.permutation(count) if dataset.randomize else np.arange(count)
                minibatches = [order[start : start + width] for start in starts]
                means = learner.descend(
                    [_ExpertCloning()], train.refreshed(rng), stepsize, minibatches, roles=[Role.POLICY]
                )
                distance += statistics.distance_moved(bound, before)
                if config.verbose > 0 and group.rank == 0 and epoch % interval == 0:
                    loss = means["cloning"]
                    held_out = _validation_loss(validator, validation)
                    print(f"Epoch {epoch} of {epochs}: training loss {loss:.6f}, validation loss {held_out:.6f}")
            bound.reset_targets()
            bound.transform.distance_learned += distance
        except UpdateFault as error:
            trainer.restore(opening)
            source, value = error.fault[:2]
            raise NonFiniteError(
                f"{source} is {value} in pretraining (rank {error.rank}); no weights were changed"
            ) from None


def _validation_loss(learner: Learner, validation: "Recording") -> float:
    if not validation.sequences.valid.size:
        return math.nan
    return learner.evaluate([_ExpertCloning()], validation.refreshed(), [Role.POLICY], check=False)["cloning"]


class Demonstrations(NamedTuple):
    """An expert's steps, episodes end to end."""

    observations: Rows  # raw, [steps, ...]
    actions: np.ndarray  # [steps, action_size], as the network gives them
    starts: np.ndarray  # [steps]


def checked_steps(network: Network, steps: dict[str, np.ndarray], source: str) -> Demonstrations:
    """`source` is what the user calls the data."""
    shape = network.leaves[0].shape
    given = steps["observations"]
    spaces = network.architecture
    try:
        if network.leaves[0].path:
            raise ValueError(
                f"expert data holds one array of observations, but the model takes {spaces.observation_space}; "
                "wrap the environment in gymnasium.wrappers.FlattenObservation, both to record and to learn"
            )
        if math.prod(given.shape[1:]) != math.prod(shape):
            raise ValueError(
                f"the expert's observations have shape {given.shape[1:]}; expected those of {spaces.observation_space}"
            )
        if math.prod(found := steps["actions"].shape[1:]) != network.distribution.action_size:
            raise ValueError(f"the expert's actions have shape {found}; expected those of {spaces.action_space}")
        observations, _ = as_rows(network.leaves, given.reshape(len(given), *shape))
        network.check_ids(observations)
        actions = network.distribution.from_space(steps["actions"])
    except ValueError as error:
        raise ValueError(f"cannot use {source}: {error}") from None
    if network.architecture.previous_reward and "rewards" in steps:
        observations[PREVIOUS_REWARD] = np.roll(steps["rewards"].reshape(-1, 1), 1).astype(np.float32)
    return Demonstrations(observations | {AGE: steps["ages"]}, actions, steps["starts"])


def shown_to(bound: BoundNetwork, observations: Rows) -> Rows:
    """Where no raw observations can be had, an expert is recorded as the wrappers show it."""
    transform = bound.transform
    return transform(observations | {AS_SHOWN: np.full(observations[AGE].shape, transform.normalization.is_opaque)})


def _fit_transform(trainer: Trainer, steps: Demonstrations, group: Group) -> None:
    """Collective. A VecNormalize counts the expert's steps in and then stays as it is, or it would undo the clone."""
    transform = trainer.bound.transform
    if trainer.normalizers is not None:
        trainer.normalizers.hold_statistics(steps.observations, group)
    if transform.awaits_offsets:
        transform.choose_offsets(group.broadcast(rows_of(steps.observations, 0)), stacked_frames(trainer.env))


def _repetition(network: Network, steps: Demonstrations) -> float:
    """From 0 to 1: how far the last action predicts this one. It is their correlation within episodes."""
    codes = on_host(network.distribution.encode(numpy_ops, steps.actions)).astype(np.float64)
    goes_on = ~steps.starts[1:]
    if not goes_on.any() or not (variance := codes.var(0).sum()):
        return 0.0
    change = np.square(np.diff(codes, axis=0)[goes_on]).mean(0).sum()
    return max(0.0, float(1 - change / (2 * variance)))


class Recording:
    """Expert steps, as the network is shown them, cut into sequences."""

    def __init__(self, bound: BoundNetwork, steps: Demonstrations, length: int) -> None:
        self._bound = bound
        count = len(steps.starts)
        everything = np.ones(count, bool)
        per_step: Arguments = {
            "actions": steps.actions,
            "starts": steps.starts,
            "present": everything,
            "valid": everything,
        }
        observations = shown_to(bound, steps.observations)
        per_step["columns"] = {"expert_actions": steps.actions}
        self._steps = steps
        self._repetition = _repetition(bound.network, steps) if bound.network.architecture.previous_action else 0.0
        folded = mapped(lambda array: fold(array[:, None], length), {"observations": observations, **per_step})
        self.sequences = Sequences(**folded, state=aligned((-(-count // length), bound.network.state_size)))

    def refreshed(self, rng: np.random.Generator | None = None) -> Sequences:
        """With the memory before each sequence under the present weights. Each may need the one before it.

        Where an expert's actions change slowly, a clone that is fed the last one learns to repeat it, and fails once it
        is fed its own (Wen et al. 2020). So with `rng`, that share of them is replaced by those of random steps.
        """
        bound = self._bound
        data = self.sequences
        if rng is not None and self._repetition:
            actions = self._steps.actions
            is_replaced = rng.random((len(actions), 1)) < self._repetition
            fold(np.where(is_replaced, rng.permutation(actions), actions)[:, None], len(data.valid), into=data.actions)
        states = self.sequences.state
        self_contained = data.starts.max(0, initial=False)
        rows = np.flatnonzero(self_contained[:-1] & bool(states.size))
        while len(rows):
            observations = {name: array[:, rows] for name, array in data.observations.items()}
            *_, last = bound.retrace(observations, data.starts[:, rows], data.actions[:, rows], None, states[rows])
            states[rows + 1] = last.state
            rows = rows[rows + 2 < len(states)] + 1
            rows = rows[~self_contained[rows]]
        return data
