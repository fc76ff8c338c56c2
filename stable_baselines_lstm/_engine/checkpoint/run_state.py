"""All that a run changes, as one value. A checkpoint is that value, and the words that say whose it is."""

from dataclasses import dataclass, replace

from ..aliases import Tree
from ..learning.state import TrainState
from ..network.bound import inputs_of
from ..replay.buffer import ReplayStorage
from ..trainer import randomness
from ..trainer.hooks import Hooks
from ..trainer.lesson import Lesson
from ..trainer.progress import Progress
from .replay_files import upgrade


@dataclass(frozen=True, kw_only=True)
class RankState:
    """The part that differs between ranks."""

    collector: Tree | None = None  # the episodes under way, with their memory and their environments' history
    n_envs: int = 0
    seeds_pending: bool = True
    callbacks: Tree
    global_random: Tree | None = None  # of Python and NumPy


@dataclass(frozen=True, kw_only=True)
class RunState:
    """One rank's view of the moment between two iterations."""

    learning: TrainState  # weights, statistics, the optimiser's moments, and counters
    inputs: Tree  # the input transform
    progress: Tree  # of this call of `learn`
    opponents: Tree | None  # in self-play
    rank: RankState
    replay: ReplayStorage | None  # the buffer itself, which is too large to copy


def capture(lesson: Lesson, progress: Progress, hooks: Hooks, collector: Tree | None) -> RunState:
    """`collector` is its `episodes_state`, which the caller asks for, since the environments may fail to give one."""
    trainer = lesson.trainer
    game = trainer.self_play
    return RunState(
        learning=trainer.snapshot(),
        inputs=inputs_of(trainer.bound),
        progress=progress.state_dict(),
        opponents=None if game is None else game._pool.state_dict(),
        rank=RankState(
            collector=collector,
            n_envs=trainer.n_envs,
            seeds_pending=trainer.seeds_pending,
            callbacks=hooks.state_dict(),
            global_random=randomness.global_state(),
        ),
        replay=lesson.replay,
    )


def resume(lesson: Lesson, progress: Progress, hooks: Hooks, state: RunState) -> None:
    """The inverse of `capture`, but for the global generators: starting the callbacks may still draw from those."""
    trainer = lesson.trainer
    trainer.resume_inputs(state.inputs)
    if state.replay is not None:
        upgrade(state.replay, trainer.environments)
    progress.load_state_dict(state.progress)
    episodes = state.rank.collector if state.rank.n_envs == trainer.n_envs else None
    episodes_go_on = lesson.resume_episodes(episodes)
    trainer.restore(state.learning if episodes_go_on else replace(state.learning, own={}))
    trainer.seeds_pending = episodes is None or state.rank.seeds_pending
    if state.opponents is not None and trainer.self_play is not None:
        trainer.self_play._pool.load_state_dict(state.opponents)
    hooks.load_state_dict(state.rank.callbacks)
