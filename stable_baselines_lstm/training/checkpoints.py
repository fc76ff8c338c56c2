"""A folder of checkpoints. Each is a model's file with one more key, "run". Only rank 0 touches the folder."""

import os
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..parallel.errors import CheckpointError
from ..parallel.group import Group
from ..rollout.environments import is_vec_env
from ..storage.archive import read_archive, write_archive
from ..storage.errors import NewerFormatError, UnreadableFileError
from . import agreement, model_files

if TYPE_CHECKING:
    from .model import OnPolicyModel

_PATTERN = "checkpoint-" + "[0-9]" * 9 + ".zip"
_KEPT = 2


@dataclass(frozen=True)
class Snapshot:
    """One rank's view of the moment between two iterations."""

    model: dict[str, Any]
    progress: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)  # what differs between ranks
    call: int = 0  # how many calls of `learn` on this folder had returned before


class Checkpoints:
    """All methods but `is_due` are collective. Rank 0's folder decides; with none, they do nothing."""

    def __init__(self, model: "OnPolicyModel", folder: str | os.PathLike[str] | None, interval: float, group: Group):
        self._model, self._interval, self._group = model, interval, group
        self._folder = group.broadcast(None if folder is None else Path(folder).absolute())
        self.enabled = self._folder is not None
        self.call = group.broadcast(model._finished_calls.get(self._folder, 0)) if self._folder else 0
        self.latest: Path | None = None  # on rank 0
        self._written = time.monotonic()
        self._identity = self._describe_model() if self.enabled else {}

    def is_due(self) -> bool:
        return self.enabled and time.monotonic() - self._written >= self._interval

    def newest(self) -> Snapshot | None:
        """What this call resumes from, if anything."""
        if not self.enabled:
            return None
        group, parts = self._group, None
        if group.rank == 0:
            try:
                parts = self._share_out(self._read_newest())
            except (CheckpointError, OSError) as error:
                parts = [CheckpointError(str(error))] * group.size
        part = group.scatter(parts)
        if isinstance(part, CheckpointError):
            raise part
        if part is None:
            return None
        own, shared = part, group.broadcast(self._shared if group.rank == 0 else {})
        return Snapshot(shared["model"], shared["progress"], own, shared["call"])

    def write(self, snapshot: Snapshot, must_succeed: bool = False) -> None:
        """Unless it `must_succeed`, a failure only warns: stopping would lose more than it does."""
        if not self.enabled:
            return
        ranks, failure = self._group.gather_on_first(snapshot.own), None
        if self._group.rank == 0:
            try:
                self._write(snapshot, ranks)
            except (OSError, TypeError, UnreadableFileError) as error:
                failure = f"cannot write a checkpoint in {self._folder}: {error}"
        self._written = time.monotonic()
        failure = self._group.broadcast(failure)  # no rank exits before the file is whole
        if failure and must_succeed:
            raise CheckpointError(failure)
        if failure and self._group.rank == 0:
            warnings.warn(f"{failure}; the earlier ones are kept", stacklevel=2)

    def finish_call(self) -> None:
        if self._folder is not None:
            self._model._finished_calls[self._folder] = self.call + 1

    def _write(self, snapshot: Snapshot, ranks: list[dict[str, Any]]) -> None:
        assert self._folder is not None
        run = {
            "identity": self._identity,
            "hyperparameters": agreement.hyperparameters(self._model),
            "call": snapshot.call,
            "progress": snapshot.progress,
            "entropy": snapshot.model["entropy"],
            "vec_normalize": snapshot.model["vec_normalize"],
            "ranks": model_files.packed(ranks),
        }
        path = self._folder / f"checkpoint-{snapshot.model['iterations']:09d}.zip"
        write_archive(path, model_files.KIND, {**model_files.to_tree(self._model, snapshot.model), "run": run})
        self.latest = path
        for old in [file for file in self._files() if file != path][_KEPT - 1 :]:
            old.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        """The newest first."""
        assert self._folder is not None
        return sorted(self._folder.glob(_PATTERN), reverse=True)

    def _read_newest(self) -> dict[str, Any] | None:
        damaged: dict[Path, Exception] = {}
        for path in self._files():
            try:
                tree = read_archive(path, model_files.KIND)
            except NewerFormatError as error:
                raise CheckpointError(str(error)) from None
            except UnreadableFileError as error:
                damaged[path] = error
                continue
            self._refuse_another_model(tree, path)
            for bad, cause in damaged.items():
                bad.replace(bad.with_suffix(".damaged"))
                warnings.warn(f"{cause}; it is renamed to .damaged, and {path.name} is used", stacklevel=2)
            self.latest = path
            return tree
        if damaged:
            raise CheckpointError(
                f"every checkpoint in {self._folder} is damaged ({next(iter(damaged.values()))}); "
                "restore one, or choose an empty folder to start again"
            )
        return None

    def _refuse_another_model(self, tree: dict[str, Any], path: Path) -> None:
        if "run" not in tree:
            raise CheckpointError(f"{path} is a saved model, not a checkpoint; choose another checkpoint_dir")
        saved = tree["run"]["identity"]
        if (name := agreement.first_difference(self._identity, saved)) is not None:
            raise CheckpointError(
                f"{self._folder} belongs to another model: its {name} is {saved[name]}, and this one's is "
                f"{self._identity[name]}. Nothing was changed; choose another checkpoint_dir"
            )
        before, now = tree["run"]["hyperparameters"], agreement.hyperparameters(self._model)
        changes = [
            f"{name} from {before[name]} to {now[name]}" for name in now if before.get(name, now[name]) != now[name]
        ]
        if changes and tree["run"]["call"] == self.call:
            warnings.warn(f"resuming from {path} with changed settings: {', '.join(changes)}", stacklevel=2)

    def _share_out(self, tree: dict[str, Any] | None) -> list[Any]:
        """Each rank's own part. A rank that the saved job lacked gets only rank 0's callbacks' progress."""
        if tree is None or tree["run"]["call"] < self.call:
            return [None] * self._group.size
        run, layout = tree["run"], self._model._agent.network.layout
        flat = np.concatenate([tree["parameters"][entry.name].ravel() for entry in layout.stored])
        model = {**tree["training"], "flat": flat, "entropy": run["entropy"], "vec_normalize": run["vec_normalize"]}
        self._shared: Any = {"model": model, "progress": run["progress"], "call": run["call"]}
        ranks = model_files.unpacked(run["ranks"])
        newcomer = {"callbacks": ranks[0]["callbacks"]}
        return [ranks[rank] if rank < len(ranks) else newcomer for rank in range(self._group.size)]

    def _describe_model(self) -> dict[str, str]:
        env = self._model.env
        try:
            spec = env.get_attr("spec", 0)[0] if is_vec_env(env) else getattr(env, "spec", None)
        except AttributeError:
            spec = None
        # An environment with no id says nothing either way.
        named = {} if (env_id := getattr(spec, "id", None)) is None else {"environment": str(env_id)}
        return {**agreement.identity(self._model), **named, "seed": str(self._model.seed)}
