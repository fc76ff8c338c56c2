"""Writing and reading checkpoints. Each is a model's file with one more key, "run". Only rank 0 touches the folder."""

import io
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..learning.state import TrainState
from ..parallel.errors import CheckpointError
from ..parallel.group import Group
from ..rollout.environments import is_vec_env
from ..storage.archive import read_archive, write_archive
from ..storage.errors import UnreadableFileError
from . import agreement, model_files
from .checkpoint_folder import KEPT, CheckpointFolder, Entry
from .job import Job
from .replay_files import ReplayFiles

_RANK_KIND = "rank"
# Over all ranks. Within what one MPI message and one archive can hold, with room for the model.
_MAX_OWN_BYTES = 2**30


@dataclass(frozen=True)
class Snapshot:
    """One rank's view of the moment between two iterations."""

    state: TrainState
    progress: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)  # what differs between ranks
    pool: dict[str, Any] | None = None  # of opponents, in self-play


class Checkpoints:
    """Those of one call of `learn`. Rank 0's folder decides; with none, the collective methods do nothing."""

    def __init__(self, job: Job, folder: str | os.PathLike[str] | None, interval: float, group: Group) -> None:
        self._job, self._interval, self._group = job, interval, group
        path = None if folder is None else Path(os.path.realpath(folder))
        self._path, self._call = group.broadcast(
            (path, 0 if path is None else job.workspace.finished_calls.get(path, 0))
        )
        self._folder = CheckpointFolder(self._path or Path(), self._call)
        writing = partial(self._on_first_rank, failure="cannot write the replay buffer in")
        self._replay_files = ReplayFiles(self._path or Path(), group, writing)
        self.enabled = self._path is not None
        self.call_has_finished = False  # in an earlier run of the script
        self.latest: Path | None = None  # on rank 0
        self._written = time.monotonic()
        self._identity: dict[str, str] = {}
        self._parts: list[bytes] | None = None

    def is_due(self) -> bool:
        return self.enabled and time.monotonic() - self._written >= self._interval

    def open(self) -> Snapshot | None:
        """Collective. What this call resumes from, if anything."""
        shared = self._on_first_rank(self._read, "cannot use the checkpoint_dir") if self.enabled else None
        if shared is None:
            return None
        state, progress, pool, self.call_has_finished = shared
        own, self._parts = _unpacked(self._group.scatter(self._parts)), None
        if (ring := self._job.workspace.ring) is not None and not self.call_has_finished:
            ring.clear()
            self._replay_files.read(ring, own.get("replay"))
            self._replay_files.keep(ring, self._folder.label(state.iterations), KEPT)
        return Snapshot(state, progress, own, pool)

    def write(self, snapshot: Snapshot, must_succeed: bool = False) -> None:
        """Collective. Unless it `must_succeed`, a failure only warns: stopping would lose more than it does."""
        if not self.enabled:
            return
        ring, label = self._job.workspace.ring, self._folder.label(snapshot.state.iterations)
        try:
            replay = {} if ring is None else {"replay": self._replay_files.write(ring, label)}
            ranks = self._group.gather_on_first(self._packed_to_fit(snapshot.own | replay))
            self._on_first_rank(lambda: self._write(snapshot, ranks), "cannot write a checkpoint in")
            if ring is not None:
                self._replay_files.keep(ring, label, KEPT)
        except CheckpointError as error:
            if must_succeed:
                raise
            self._warn(f"{error}; the earlier ones are kept")
        self._written = time.monotonic()

    def finish_call(self) -> None:
        if self._path is not None:
            self._job.workspace.finished_calls[self._path] = self._call + 1

    def close(self) -> None:
        self._folder.release()

    def _on_first_rank(self, work: Callable[[], Any], failure: str) -> Any:
        """Every rank waits for its result or its error, so that none exits before a file is whole."""
        outcome = cause = None
        if self._group.rank == 0:
            try:
                outcome = work()
            except CheckpointError as error:
                outcome = error
            except Exception as error:
                outcome, cause = CheckpointError(f"{failure} {self._path}: {error}"), error
        if isinstance(outcome := self._group.broadcast(outcome), CheckpointError):
            raise outcome from cause
        return outcome

    def _packed_to_fit(self, own: dict[str, Any]) -> bytes:
        """Collective. The environments' state is left out sooner than the weights go unsaved."""
        packed, problem = b"", None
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

    def _write(self, snapshot: Snapshot, ranks: list[bytes]) -> None:
        run = {
            "identity": self._identity,
            "hyperparameters": agreement.hyperparameters(self._job),
            "progress": snapshot.progress,
            "entropy": snapshot.state.entropy,
            "vec_normalize": snapshot.state.vec_normalize,
            "pool": snapshot.pool,
            "ranks": ranks,
        }
        path = self._folder.path_for(snapshot.state.iterations)
        write_archive(path, model_files.KIND, {**self._job.file_of(snapshot.state), "run": run})
        self.latest = path
        self._folder.prune()

    def _read(self) -> tuple[TrainState, dict[str, Any], Any, bool] | None:
        self._identity = _describe(self._job)
        self._folder.claim()
        if (found := self._folder.read_newest(self._read_checked)) is None:
            return None
        entry, tree = found
        run, size, self.latest = tree["run"], self._group.size, entry.path
        finished = self._folder.has_later_call()
        if not finished:
            self._warn_of_changes(run["hyperparameters"])
        # A rank that the saved job lacked gets only the progress of rank 0's callbacks.
        missing = size - len(run["ranks"])
        newcomers = [_packed({"callbacks": _unpacked(run["ranks"][0])["callbacks"]})] * missing if missing > 0 else []
        self._parts = [*run["ranks"][:size], *newcomers]
        flat = np.concatenate(
            [tree["parameters"][x.name].ravel() for x in self._job.workspace.bound.network.layout.stored]
        )
        state = TrainState(flat, **tree["training"], entropy=run["entropy"], vec_normalize=run["vec_normalize"])
        return state, run["progress"], run.get("pool"), finished

    def _read_checked(self, entry: Entry) -> dict[str, Any]:
        tree = model_files.upgraded(read_archive(entry.path, model_files.KIND))
        match tree:
            case {
                "parameters": dict(),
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
        ours = self._identity if entry.call == self._call else self._job.identity()
        if (name := agreement.first_difference(ours, saved)) is not None:
            raise CheckpointError(
                f"{self._path} belongs to another model: its {name} is {saved[name]}, and this one's is "
                f"{ours[name]}. Nothing was changed; choose another checkpoint_dir"
            )
        return tree

    def _warn_of_changes(self, before: dict[str, str]) -> None:
        now = agreement.hyperparameters(self._job)
        changed = [name for name in now if before.get(name, now[name]) != now[name]]
        if changed:
            changes = ", ".join(f"{name} from {before[name]} to {now[name]}" for name in changed)
            self._warn(f"resuming from {self.latest} with changed settings: {changes}")

    def _warn(self, message: str) -> None:
        if self._group.rank == 0:
            warnings.warn(message, stacklevel=2)


def _describe(job: Job) -> dict[str, str]:
    env = job.workspace.env
    try:
        spec = env.get_attr("spec", 0)[0] if is_vec_env(env) else getattr(env, "spec", None)
    except (AttributeError, NotImplementedError):
        spec = None
    # An environment with no id says nothing either way.
    named = {} if (env_id := getattr(spec, "id", None)) is None else {"environment": str(env_id)}
    return {**job.identity(), **named, "seed": str(job.model.seed)}


def _packed(own: dict[str, Any]) -> bytes:
    """An archive of its own, so that the limit on members does not limit the number of ranks."""
    file = io.BytesIO()
    write_archive(file, _RANK_KIND, own)
    return file.getvalue()


def _unpacked(packed: bytes) -> dict[str, Any]:
    own = read_archive(io.BytesIO(packed), _RANK_KIND)
    if (actors := own.pop("actors", None)) is not None:  # format 1
        peers = {f"peer{index}": state for index, state in enumerate(actors["peers"]) if state is not None}
        own |= {"collector": actors["collector"], "carried": {"discounted": actors["discounted"], **peers}}
        if isinstance(environments := own["collector"]["environments"], list):
            own["collector"]["environments"] = {"environments": environments}
    return own
