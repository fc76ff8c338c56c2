"""Apply, check or revert the patches beside this file on an installed Stable Baselines 2.10.2.

Run it with the Python that has the library, or give the library's folder. The exit status is 0 on success,
1 if `check` finds that patches are missing, and 2 on an error.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

PACKAGE, VERSION = "stable_baselines", "2.10.2"
ABSENT = "0" * 40  # git's hash for a file that does not exist
FILE_HEADER = re.compile(rb"a/stable_baselines/(\S+) b/\S+\n(?:new file mode \d+\n)?index (\w{40})\.\.(\w{40})")
HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@.*\n", re.MULTILINE)


class PatchError(Exception):
    """A reason to stop, worded for the user."""


class Hunk(NamedTuple):
    old_start: int
    new_start: int
    old_lines: list[bytes]
    new_lines: list[bytes]


class Edit(NamedTuple):
    """What one patch does to one file, with the file's hash before and after."""

    patch: str
    old_hash: str
    new_hash: str
    hunks: list[Hunk]

    def inverse(self) -> Edit:
        hunks = [Hunk(hunk.new_start, hunk.old_start, hunk.new_lines, hunk.old_lines) for hunk in self.hunks]
        return Edit(self.patch, self.new_hash, self.old_hash, hunks)

    def apply(self, content: bytes | None) -> bytes | None:
        lines = (content or b"").splitlines(keepends=True)
        for hunk in reversed(self.hunks):  # last first, so that the others' line numbers still hold
            start = max(hunk.old_start - 1, 0)
            lines[start : start + len(hunk.old_lines)] = hunk.new_lines
        result = None if self.new_hash == ABSENT else b"".join(lines)
        if git_hash(result) != self.new_hash:
            raise damaged(self.patch)
        return result


def damaged(patch: str) -> PatchError:
    return PatchError(f"{patch} is damaged, or a patch before it is missing. Get a fresh copy of the patches folder.")


def git_hash(content: bytes | None) -> str:
    """The hash that a patch's `index` line holds."""
    return ABSENT if content is None else hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def parse_hunks(diff: bytes) -> list[Hunk]:
    _, *parts = HUNK_HEADER.split(diff)
    hunks = []
    for old_start, new_start, body in zip(parts[0::3], parts[1::3], parts[2::3]):
        lines = body.splitlines(keepends=True)
        old = [line[1:] for line in lines if line.startswith((b" ", b"-"))]
        new = [line[1:] for line in lines if line.startswith((b" ", b"+"))]
        hunks.append(Hunk(int(old_start), int(new_start), old, new))
    return hunks


def read_series(folder: Path) -> dict[str, list[Edit]]:
    """Each file's edits in order, by the file's path within the package."""
    series: dict[str, list[Edit]] = {}
    patches = sorted(folder.glob("[0-9]*.patch"))
    if not patches:
        raise PatchError(f"There are no patches in {folder}. Keep this script in the folder that it came in.")
    for number, patch in enumerate(patches, start=1):
        # A download on Windows may have changed the line endings.
        _, *diffs = patch.read_bytes().replace(b"\r\n", b"\n").split(b"diff --git ")
        if not diffs or not patch.name.startswith(f"{number:04d}-"):
            raise damaged(patch.name)
        for diff in diffs:
            header = FILE_HEADER.match(diff)
            if header is None:
                raise damaged(patch.name)
            name, old_hash, new_hash = (group.decode() for group in header.groups())
            series.setdefault(name, []).append(Edit(patch.name, old_hash, new_hash, parse_hunks(diff)))
    return series


def find_package(folder: Path | None) -> Path:
    if folder is None:
        spec = importlib.util.find_spec(PACKAGE)  # does not import it, which would take TensorFlow's time
        if spec is None or spec.origin is None:
            raise PatchError(f"{sys.executable} has no {PACKAGE}. Use the Python that has it, or give its folder.")
        folder = Path(spec.origin).parent
    package = folder / PACKAGE if (folder / PACKAGE).is_dir() else folder
    if not (package / "ppo1").is_dir():
        raise PatchError(f"{folder} is not Stable Baselines. Give the {PACKAGE} folder, or the one that holds it.")
    version = (read(package / "version.txt") or b"").decode(errors="replace").strip()
    if version != VERSION:
        raise PatchError(
            f"{package} is {'version ' + version if version else 'an older version'}, and the patches are for "
            f"{VERSION}. Install that with: pip install stable-baselines=={VERSION}"
        )
    return package


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def count_applied(package: Path, series: dict[str, list[Edit]], contents: dict[str, bytes | None]) -> dict[str, int]:
    """How many of its edits each file has had. Any count will do, so a run that was cut short can be finished."""
    applied, strangers = {}, []
    for name, edits in series.items():
        content = contents[name]
        hashes = [edits[0].old_hash] + [edit.new_hash for edit in edits]
        if git_hash(content) in hashes:
            applied[name] = hashes.index(git_hash(content))
        elif content is None:
            strangers.append(f"{name} is missing")
        elif git_hash(content.replace(b"\r\n", b"\n")) in hashes:
            strangers.append(f"{name} has Windows line endings")
        else:
            strangers.append(f"{name} has been edited")
    if strangers:
        raise PatchError(
            f"{package} differs from {VERSION} in ways that these patches do not explain:\n  "
            + "\n  ".join(strangers)
            + "\nRestore those files, or keep your changes by applying the patches one at a time with `patch -p1`."
        )
    return applied


def replace(path: Path, content: bytes | None) -> None:
    """Give a file its new content in one step, or remove it if that is None."""
    if content is None:
        if path.exists():
            path.unlink()
        return
    # Not in place: installers hard-link files to their caches and to other environments.
    draft = path.with_name(path.name + ".patching")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        if draft.is_file():
            draft.unlink()


def replace_all(package: Path, old: dict[str, bytes | None], new: dict[str, bytes | None]) -> None:
    try:
        for name, content in new.items():
            path = package / name
            for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
                bytecode.unlink()  # some kinds are never checked against their source
            replace(path, content)
    except BaseException:
        for name in new:
            if read(package / name) != old[name]:
                replace(package / name, old[name])
        raise


def run(command: str, folder: Path | None) -> int:
    series = read_series(Path(__file__).resolve().parent)
    package = find_package(folder)
    contents = {name: read(package / name) for name in series}
    applied = count_applied(package, series, contents)

    if command == "check":
        missing = sorted({edit.patch for name, edits in series.items() for edit in edits[applied[name] :]})
        if not missing:
            print(f"{package} is patched.")
        elif not any(applied.values()):
            print(f"{package} is not patched, and can be.")
        else:
            print(f"{package} is partly patched. It lacks:", *missing, sep="\n  ")
        return 1 if missing else 0

    changed = {}
    for name, edits in series.items():
        done, to_do = edits[: applied[name]], edits[applied[name] :]
        content = contents[name]
        for edit in to_do if command == "apply" else [edit.inverse() for edit in reversed(done)]:
            content = changed[name] = edit.apply(content)
    replace_all(package, contents, changed)
    state = "patched" if command == "apply" else "unpatched"
    print(f"{package} is now {state}: {len(changed)} files changed." if changed else f"{package} is already {state}.")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["apply", "check", "revert"])
    parser.add_argument("folder", nargs="?", type=Path, help=f"the {PACKAGE} folder, or the one that holds it")
    arguments = parser.parse_args()
    try:
        return run(arguments.command, arguments.folder)
    except (PatchError, OSError) as error:
        print(f"error: {error}\nNo file was changed.", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
