"""Writing and reading checkpoints. Each is a model's file with one more key, "run". Only rank 0 touches the folder."""

import io
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..aliases import Tree
from ..learning.state import TrainState
from ..parallel.errors import CheckpointError
from ..parallel.group import Group
from ..storage.archive import read_archive, write_archive
from ..storage.errors import UnreadableFileError
from ..trainer.lesson import Lesson
from ..trainer.options import LearnOptions, LoopConventions
from ..trainer.progress import Progress
from ..trainer.trainer import Trainer
from ..trainer.words import first_difference, hyperparameters_in_words
from . import model_files, rerun
from .folder import KEPT, CheckpointFolder, Entry
from .replay_files import ReplayFiles
from .run_state import RankState, RunState

Result = TypeVar("Result")

_RANK_KIND = "rank"
_METHOD = "method of training"
# Over all ranks. Within what one MPI message and one archive can hold, with room for the model.
_MAX_OWN_BYTES = 2**30


@dataclass(frozen=True)
class _Found:
    """What rank 0 tells the others of the checkpoint that it has read."""

    learning: TrainState
    inputs: Tree
    progress: Tree
    opponents: Tree | None
    steered: set[str]
    is_own: bool  # and not a later call's
    has_later_call: bool


class Checkpoints:
    """Those of one call of `learn`. Rank 0's folder decides; with none, the collective methods do nothing."""

    def __init__(
        self, lesson: Lesson, options: LearnOptions, conventions: LoopConventions, group: Group, progress: Progress
    ) -> None:
        self._lesson = lesson
        self._trainer = lesson.trainer
        self._conventions = conventions
        self._interval = options.checkpoint_interval
        self._group = group
        self._progress = progress
        earlier = lesson.trainer.earlier_calls
        path = None if options.checkpoint_dir is None else Path(os.path.realpath(options.checkpoint_dir))
        self._path, self._call = group.broadcast((path, 0 if path is None else earlier.counts.get(path, 0)))
        self._folder = CheckpointFolder(self._path or Path(), self._call)
        self._replay_files = ReplayFiles(
            self._path or Path(),
            group,
            on_first_rank=partial(self._on_first_rank, failure="cannot write the replay buffer in"),
            of_earlier_calls=earlier.replay_pieces.setdefault(self._path, set()) if self._path else set(),
        )
        self.enabled = self._path is not None
        self.call_has_finished = False  # in an earlier run of the script
        self.latest: Path | None = None  # on rank 0
        self._written = time.monotonic()
        self._identity: dict[str, str] = {}
        self._parts: list[tuple[bytes, list[Tree]]] | None = None
        self._settings_at_start: dict[str, str] = {}

    def is_due(self) -> bool:
        return self.enabled and time.monotonic() - self._written >= self._interval

    def read(self) -> RunState | None:
        """Collective. What this call resumes from, if anything. A replay buffer is read into the trainer's own."""
        earlier = self._trainer.earlier_calls
        earlier.lacks_finished_buffer = False
        if not self.enabled:
            return None
        data = rerun.data_in_words(self._group.gather(self._trainer.data_checksums()))
        found = self._on_first_rank(partial(self._read, data), "cannot use the checkpoint_dir")
        if found is None:
            return None
        self.call_has_finished = found.has_later_call
        earlier.steered |= found.steered
        packed, orphans = self._group.scatter(self._parts)
        self._parts = None
        own = _unpacked(packed)
        if (replay := self._lesson.replay) is not None:
            self._replay_files.read(replay, own.get("replay"), orphans)
            self._replay_files.keep(replay, self._folder.label(found.learning.iterations), KEPT)
            earlier.lacks_finished_buffer = found.has_later_call and (replay.is_incomplete or not found.is_own)
        return RunState(
            learning=replace(found.learning, own=own.get("carried", {})),
            inputs=found.inputs,
            progress=found.progress,
            opponents=found.opponents,
            rank=RankState(**{one.name: own[one.name] for one in fields(RankState) if one.name in own}),
            replay=replay,
        )

    def write(self, state: RunState, must_succeed: bool = False) -> None:
        """Collective. Unless it `must_succeed`, a failure only warns: stopping would lose more than it does."""
        label = self._folder.label(state.learning.iterations)
        try:
            own = vars(state.rank) | {"carried": state.learning.own}
            if state.replay is not None:
                own["replay"] = self._replay_files.write(state.replay, label)
            ranks = self._group.gather_on_first(self._packed_to_fit(own))
            self._on_first_rank(lambda: self._write(state, ranks), "cannot write a checkpoint in")
            if state.replay is not None:
                self._replay_files.keep(state.replay, label, KEPT)
        except CheckpointError as error:
            if must_succeed:
                raise
            self._warn(f"{error}; the earlier ones are kept")
        self._written = time.monotonic()

    def finish_call(self) -> None:
        if self._path is not None:
            self._trainer.earlier_calls.counts[self._path] = self._call + 1
            self._replay_files.finish_call()

    def close(self) -> None:
        self._folder.release()

    def _on_first_rank(self, work: Callable[[], Result], failure: str) -> Result:
        """Every rank waits for its result or its error, so that none exits before a file is whole."""
        outcome: Any = None
        cause = None
        if self._group.rank == 0:
            try:
                outcome = work()
            except CheckpointError as error:
                outcome = error
            except Exception as error:
                outcome = CheckpointError(f"{failure} {self._path}: {error}")
                cause = error
        if isinstance(outcome := self._group.broadcast(outcome), CheckpointError):
            raise outcome from cause
        return outcome

    def _packed_to_fit(self, own: Tree) -> bytes:
        """Collective. The environments' state is left out sooner than the weights go unsaved."""
        packed = b""
        problem = None
        try:
            packed = _packed(own)
        except (TypeError, UnreadableFileError) as error:
            problem = f"on rank {self._group.rank}, {error}"
        sizes, problems = zip(*self._group.gather((len(packed), problem)), strict=True)
        problem = next(filter(None, problems), None)
        if problem is None and sum(sizes) > _MAX_OWN_BYTES:
            problem = f"it has {sum(sizes):,} bytes, beyond the limit of {_MAX_OWN_BYTES:,}"
        if problem is None:
            return packed
        self._warn(f"the checkpoint leaves out the environments' state, so a resumed run opens new episodes: {problem}")
        return _packed({**own, "collector": None})

    def _write(self, state: RunState, ranks: list[bytes]) -> None:
        run = {
            "identity": self._identity,
            "hyperparameters": hyperparameters_in_words(self._trainer.config),
            "settings_at_start": self._settings_at_start,
            "settings": rerun.settings_in_words(self._trainer),
            "is_finished": self._progress.would_be_complete(state.progress["steps"], self._batch_steps()),
            "total_timesteps": self._progress.total,
            "progress": state.progress,
            "entropy": state.learning.seed,
            "vec_normalize": state.learning.vec_normalize,
            "pool": state.opponents,
            "ranks": ranks,
        }
        model = model_files.to_tree(self._trainer, state.learning, state.inputs)
        path = self._folder.path_for(state.learning.iterations)
        write_archive(path, model_files.KIND, model | {"run": run})
        self.latest = path
        self._folder.prune()

    def _read(self, data: dict[str, str]) -> _Found | None:
        self._identity = _describe(self._trainer) | {_METHOD: self._lesson.name} | data
        self._settings_at_start = rerun.settings_in_words(self._trainer)
        self._folder.claim()
        if (found := self._folder.read_newest(self._read_checked)) is None:
            return None
        entry, tree = found
        run = tree["run"]
        size = self._group.size
        self.latest = entry.path
        has_later_call = self._folder.has_later_call()
        if entry.call == self._call:
            self._compare_settings(run, has_later_call)
        self._identity |= self._trainer.identity(tree["inputs"])
        # A rank that the saved job lacked gets only the progress of rank 0's callbacks.
        missing = size - len(run["ranks"])
        newcomers = [_packed({"callbacks": _unpacked(run["ranks"][0])["callbacks"]})] * missing if missing > 0 else []
        orphans = [_unpacked(packed).get("replay") for packed in run["ranks"][size:]]
        self._parts = [
            (packed, list(filter(None, orphans[rank::size])))
            for rank, packed in enumerate([*run["ranks"][:size], *newcomers])
        ]
        layout = self._trainer.network_for(self._trainer.options_for(tree["inputs"])).layout
        parameters = np.concatenate([tree["parameters"][entry.name].ravel() for entry in layout.stored])
        return _Found(
            learning=TrainState(
                parameters, **tree["training"], seed=run["entropy"], vec_normalize=run["vec_normalize"]
            ),
            inputs=tree["inputs"],
            progress=run["progress"],
            opponents=run.get("pool"),
            steered=rerun.steered(run),
            is_own=entry.call == self._call,
            has_later_call=has_later_call,
        )

    def _read_checked(self, entry: Entry) -> Tree:
        tree = model_files.upgraded(read_archive(entry.path, model_files.KIND))
        match tree:
            case {
                "parameters": dict(),
                "inputs": dict(inputs),
                "training": {"num_timesteps": int(), "iterations": int(), "buffers": dict()},
                "run": {
                    "identity": dict(saved),
                    "hyperparameters": dict(),
                    "progress": dict(),
                    "entropy": int(),
                    "vec_normalize": None | dict(),
                    "ranks": [bytes(), *_],
                },
            }:
                pass
            case {"run": _}:
                raise UnreadableFileError(f"cannot read '{entry.path}': it lacks parts of a checkpoint")
            case _:
                raise CheckpointError(f"{entry.path} is a saved model, not a checkpoint; choose another checkpoint_dir")
        # By a later call, the script may have set another environment or seed.
        ours = (self._identity if entry.call == self._call else {}) | self._trainer.identity(inputs)
        saved = {_METHOD: "learn", "autoregressive": "False", **saved}  # formats 1 and 2 had no choice
        if (name := first_difference(ours, saved)) is not None:
            raise CheckpointError(
                f"{self._path} belongs to another model: its {name} is {saved[name]}, and this one's is "
                f"{ours[name]}. Nothing was changed; choose another checkpoint_dir"
            )
        return tree

    def _compare_settings(self, run: Tree, has_later_call: bool) -> None:
        """A call that will take no step must be the one that was asked for. Any other says what has changed."""
        steps = run["progress"]["steps"]
        batch_steps = self._batch_steps()
        changes = rerun.changes(self._trainer.config, run, self._settings_at_start)
        is_complete = self._progress.would_be_complete(steps, batch_steps)
        if has_later_call or (is_complete and run.get("is_finished", True)):
            last_rollout = self._stride() if self._conventions.shortens_last_rollout else batch_steps
            ends_elsewhere = not is_complete or self._progress.has_overshot(steps, last_rollout)
            if ends_elsewhere and run.get("total_timesteps") != self._progress.total:
                changes["total_timesteps"] = f"from what took {steps:,} steps to {self._progress.total:,.0f}"
            if refused := rerun.that_matter(changes, self._trainer.earlier_calls.steered):
                raise CheckpointError(
                    f"this call of learn has finished in {self._path} with other settings: {_listed(refused)}. "
                    "Nothing was changed; set them back, or choose another checkpoint_dir"
                )
        elif changes:
            self._warn(f"resuming from {self.latest} with changed settings: {_listed(changes)}")

    def _batch_steps(self) -> int:
        return self._lesson.horizon * self._stride()

    def _stride(self) -> int:
        return self._lesson.stride(self._group.size)

    def _warn(self, message: str) -> None:
        if self._group.rank == 0:
            warnings.warn(message, stacklevel=2)


def _listed(changes: dict[str, str]) -> str:
    return ", ".join(f"{name} {change}" for name, change in changes.items())


def _describe(trainer: Trainer) -> dict[str, str]:
    spec = rerun.spec_of(trainer.env)
    # An environment with no id says nothing either way.
    named = {} if (env_id := getattr(spec, "id", None)) is None else {"environment": str(env_id)}
    return {**trainer.identity(), **named, "seed": str(trainer.config.seed)}


def _packed(own: Tree) -> bytes:
    """An archive of its own, so that the limit on members does not limit the number of ranks."""
    file = io.BytesIO()
    write_archive(file, _RANK_KIND, own)
    return file.getvalue()


def _unpacked(packed: bytes) -> Tree:
    own = read_archive(io.BytesIO(packed), _RANK_KIND)
    if (actors := own.pop("actors", None)) is not None:  # format 1
        peers = {f"peer{index}": state for index, state in enumerate(actors["peers"]) if state is not None}
        own |= {"collector": actors["collector"], "carried": {"discounted": actors["discounted"], **peers}}
        if isinstance(environments := own["collector"]["environments"], list):
            own["collector"]["environments"] = {"environments": environments}
    return own
