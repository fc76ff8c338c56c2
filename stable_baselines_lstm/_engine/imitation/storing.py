"""Recorded episodes in a replay buffer, with the memory that the network has at each of their steps."""

import numpy as np

from ..envs.normalizers import stacked_frames
from ..learning import statistics
from ..network.bound import BoundNetwork
from ..network.leaves import PREVIOUS_REWARD
from ..network.normalization import Rows
from ..network.transform import AGE, AS_SHOWN
from ..off_policy.trainer import OffPolicyTrainer
from ..parallel.group import Group
from ..replay.buffer import ReplayStorage
from ..replay.states import refresh_states, shown_at
from ..trainer.trainer import Trainer
from ..trees import rows_of
from .episodes import Episodes, shown_to


def fit_transform(trainer: Trainer, observations: Rows, group: Group) -> None:
    """Collective. A VecNormalize counts the recorded steps in and then stays as it is, or it would undo the policy."""
    transform = trainer.bound.transform
    if trainer.normalizers is not None:
        trainer.normalizers.hold_statistics(observations, group)
    if transform.awaits_offsets:
        transform.choose_offsets(group.broadcast(rows_of(observations, 0)), stacked_frames(trainer.env))


def count_observations(trainer: Trainer, episodes: Episodes, group: Group) -> None:
    """Collective. A policy that has learned something keeps the statistics that it knows."""
    bound = trainer.bound
    if bound.transform.has_learned and not statistics.observations_are_unseeded(bound):
        return
    fit_transform(trainer, episodes.observations, group)
    everything = np.ones(len(episodes.starts), bool)
    statistics.add_observations(bound, shown_to(bound, episodes.observations), everything, group)


def count_stored_observations(replay: ReplayStorage, bound: BoundNetwork, group: Group) -> None:
    """Collective."""
    indices = replay.indices()
    statistics.add_observations(bound, shown_at(replay, bound, indices), replay.columns["is_step"][indices], group)


def make_room(trainer: OffPolicyTrainer, episodes: Episodes, group: Group) -> None:
    """Collective. The buffer grows, alike on all ranks, until nothing has to leave it."""
    slots = 0 if _is_stored(trainer, episodes) else len(episodes.starts) + len(episodes.last_steps)
    trainer.grow_replay(max(group.gather(len(trainer.current_replay()) + slots)))


def store(trainer: OffPolicyTrainer, episodes: Episodes) -> None:
    """After `make_room`. Episodes that the buffer holds already are not added again."""
    replay = trainer.current_replay()
    if not _is_stored(trainer, episodes):
        trainer.stored_logs = {**trainer.stored_logs, episodes.checksum(): replay.count}
        _append(replay, trainer.bound, episodes)
    refresh_states(replay, trainer.bound)


def _is_stored(trainer: OffPolicyTrainer, episodes: Episodes) -> bool:
    return trainer.stored_logs.get(episodes.checksum(), -1) >= trainer.current_replay().oldest


def _append(replay: ReplayStorage, bound: BoundNetwork, episodes: Episodes) -> None:
    assert episodes.rewards is not None
    count = len(episodes.starts)
    lasts = episodes.last_steps
    serials = replay.count + np.arange(count) + np.cumsum(episodes.starts) - 1  # with a gap after each episode
    ages = episodes.ages
    steps = _inputs(bound, episodes.observations) | {
        "actions": episodes.actions,
        "rewards": episodes.rewards,
        "starts": episodes.starts,
        "terminated": np.zeros(count, bool) if episodes.terminated is None else episodes.terminated,
        "valid": np.ones(count, bool) if episodes.valid is None else episodes.valid,
        "is_step": np.ones(count, bool),
        "onward": np.ones(count, np.int32),
        "opened": ages,
    }
    # As in a rollout, the observation before stands in for a final one that is not known.
    finals = rows_of(episodes.observations, lasts) | (episodes.final_observations or {})
    finals |= {AGE: ages[lasts] + 1, PREVIOUS_REWARD: episodes.rewards[lasts, None].astype(np.float32)}
    ends = _inputs(bound, finals) | {"onward": lasts < count - 1, "opened": ages[lasts] + 1}
    if episodes.legal is not None:
        steps["illegal"] = ~episodes.legal
        final_legal = episodes.legal[lasts] if episodes.final_legal is None else episodes.final_legal
        ends["illegal"] = ~np.where(final_legal.any(1, keepdims=True), final_legal, episodes.legal[lasts])
        bound.transform.needs_masks |= not episodes.legal.all()
    if bound.network.state_size:
        steps["states"] = np.broadcast_to(np.float16(0), (count, bound.network.state_size))
    replay.write(serials, steps)
    replay.write(serials[lasts] + 1, ends)
    replay.collected += count


def _inputs(bound: BoundNetwork, observations: Rows) -> Rows:
    """The columns that a rollout would have."""
    normalization = bound.transform.normalization
    names = [*bound.network.input_types, *([AGE] if normalization.frames > 1 else [])]
    rows = {name: observations[name] for name in names}
    return rows | ({AS_SHOWN: np.ones(len(observations[AGE]), bool)} if normalization.is_opaque else {})
