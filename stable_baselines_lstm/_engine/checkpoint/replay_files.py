"""Replay buffers on disk, in pieces, so that writing or reading one takes little memory.

A checkpoint writes only the slots that are new, and lists the older pieces that it needs too.
"""

import io
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..aliases import Tree
from ..envs.batch import Environments
from ..network.definition import Network
from ..network.leaves import PREVIOUS_REWARD
from ..network.transform import AS_SHOWN
from ..parallel.group import Group
from ..replay.buffer import ReplayStorage
from ..replay.fitting import UnfitError, check_columns, check_spaces, spaces_of
from ..storage import limits
from ..storage.archive import read_archive, write_archive
from ..storage.atomic import atomic_write
from ..storage.errors import ContentError, UnreadableFileError
from ..storage.reading import opened

_PIECE = "replay piece"
_SUMMARY = "replay summary"


class ReplayFiles:
    """Those in a folder of checkpoints. Every method is collective, and only rank 0 touches the folder."""

    def __init__(
        self,
        folder: Path,
        group: Group,
        on_first_rank: Callable[[Callable[[], object]], Any],
        of_earlier_calls: set[str],
    ) -> None:
        """`of_earlier_calls` are pieces that stay, since a script that is run again goes through those calls too."""
        self._of_earlier_calls = of_earlier_calls
        self._folder = folder
        self._group = group
        self._on_first_rank = on_first_rank
        self._needed: dict[str, set[str]] = {}  # by checkpoint, the oldest first

    def write(self, replay: ReplayStorage, checkpoint: str) -> Tree:
        """What the checkpoint must hold to find them again."""
        present = self._on_first_rank(self._names)
        files = [(name, end) for name, end in replay.files if end > replay.oldest]
        files = files if all(name in present for name, _ in files) else []
        spans = replay.spans(replay.unsaved if files else 0)
        for index in range(max(self._group.gather(len(spans)))):
            own = None
            if index < len(spans):
                first, end = spans[index]
                files.append((f"replay-{checkpoint}-{self._group.rank}-{first}-{end}.zip", end))
                own = files[-1][0], _packed(_PIECE, replay.piece(first, end))
            pieces = dict(filter(None, self._group.gather_on_first(own)))
            self._on_first_rank(partial(self._store, pieces))
        replay.files = files
        replay.unsaved = replay.count
        return {"files": files, **replay.summary()}

    def keep(self, replay: ReplayStorage, checkpoint: str, checkpoints: int) -> None:
        """That checkpoint is on disk. Pieces that none of the last few needs are deleted."""
        self._needed[checkpoint] = {name for files in self._group.gather(replay.files) for name, _ in files}
        needed = self._of_earlier_calls.union(*list(self._needed.values())[-checkpoints:])
        self._needed = dict(list(self._needed.items())[-checkpoints:])
        if len(self._needed) == checkpoints:
            self._on_first_rank(partial(self._delete_all_but, needed))

    def finish_call(self) -> None:
        self._of_earlier_calls.update(*list(self._needed.values())[-1:])

    def read(self, replay: ReplayStorage, listing: Tree | None, orphans: Sequence[Tree]) -> None:
        """Replace what `replay` holds. A rank that the saved job lacked has no listing.

        `orphans` are the listings of ranks that are gone, whose steps this one takes over as far as they fit.
        """
        held = replay.files
        listed = [] if listing is None else list(listing["files"])
        # When a script is run again, each call's buffer continues that of the call before.
        continues = bool(held) and held[-1] in listed and replay.unsaved == replay.count
        if not continues:
            replay.clear()
        self._read_into(replay, listing, skipped=listed.index(held[-1]) + 1 if continues else 0)
        for index in range(max(self._group.gather(len(orphans)))):
            other = ReplayStorage(replay.capacity)
            self._read_into(other, orphans[index] if index < len(orphans) else None, skipped=0)
            replay.absorb(other)

    def _read_into(self, replay: ReplayStorage, listing: Tree | None, skipped: int) -> None:
        names = [] if listing is None else [name for name, _ in listing["files"][skipped:]]
        wanted = self._group.gather(names)
        for index in range(max(map(len, wanted))):
            found = None if self._group.rank else [self._fetch(x[index]) if index < len(x) else b"" for x in wanted]
            packed = self._group.scatter(found)
            try:
                if index < len(names):
                    replay.take(read_archive(io.BytesIO(packed), _PIECE))
            except UnreadableFileError:
                replay.is_incomplete = True
                warnings.warn(
                    f"{self._folder / names[index]} is missing or damaged, so the replay buffer lacks its steps",
                    stacklevel=2,
                )
        if listing is not None:
            replay.take_summary(listing)
            # What is left of a damaged buffer is written anew.
            replay.files = [] if replay.is_incomplete else list(listing["files"])
            replay.unsaved = replay.count

    def _names(self) -> set[str]:
        return {path.name for path in self._folder.glob("replay-*.zip")}

    def _store(self, pieces: dict[str, bytes]) -> None:
        for name, packed in pieces.items():
            with atomic_write(self._folder / name) as file:
                file.write(packed)

    def _delete_all_but(self, needed: set[str]) -> None:
        for name in self._names() - needed:
            (self._folder / name).unlink()

    def _fetch(self, name: str) -> bytes:
        try:
            return (self._folder / Path(name).name).read_bytes()
        except OSError:
            return b""


def save_buffer(replay: ReplayStorage, path: str | os.PathLike[str], network: Network) -> None:
    """One zip of archives, since a buffer may be larger than an archive can be."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as outer:
        for index, piece in enumerate(replay.pieces()):
            outer.writestr(f"piece-{index}.zip", _packed(_PIECE, piece))
        outer.writestr("summary.zip", _packed(_SUMMARY, replay.summary() | {"spaces": spaces_of(network)}))


def load_buffer(replay: ReplayStorage, path: str | os.PathLike[str], network: Network) -> None:
    """Into an empty ring, whose steps `network` is to learn from."""
    with opened(path) as file:
        outer = zipfile.ZipFile(file)
        if outer.namelist()[-1:] != ["summary.zip"]:
            raise ContentError(f"it is a zip of {outer.namelist()[:5]}; expected what save_replay_buffer wrote")

        def unpacked(member: zipfile.ZipInfo, kind: str) -> Tree:
            limits.check_limit("size in bytes", member.file_size, limits.MAX_BYTES)
            return read_archive(io.BytesIO(outer.read(member)), kind)

        *pieces, last = outer.infolist()
        summary = unpacked(last, _SUMMARY)
        try:
            check_spaces(summary.get("spaces", {}), network)
            for piece in (unpacked(member, _PIECE) for member in pieces):
                check_columns(piece["columns"], network)
                replay.take(piece)
        except UnfitError as error:
            raise ContentError(str(error)) from None
        replay.take_summary(summary | {"open": np.zeros(0, np.int64)})


def upgrade(replay: ReplayStorage, environments: Environments | None) -> None:
    """Under a VecNormalize, format 2 holds scaled previous rewards, and beneath a reshaping wrapper no raw steps."""
    normalizers = None if environments is None else environments.normalizers
    if normalizers is None or not replay.is_of_format_2 or not len(replay):
        return
    columns = replay.columns
    normalization = normalizers.normalization()
    if normalization.frames > 1 or normalization.is_opaque:
        columns[AS_SHOWN], columns["reward_as_shown"] = np.ones((2, replay.capacity), bool)
    elif PREVIOUS_REWARD in columns:
        steps = np.flatnonzero(columns["is_step"])
        columns[PREVIOUS_REWARD][replay.after(steps), 0] = columns["rewards"][steps]
    replay.files = []
    replay.is_of_format_2 = False


def _packed(kind: str, tree: Tree) -> bytes:
    write_archive(file := io.BytesIO(), kind, tree)
    return file.getvalue()
