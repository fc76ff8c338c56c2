import errno
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest

from stable_baselines_lstm._engine.storage import atomic
from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
from stable_baselines_lstm._engine.storage.atomic import atomic_write
from tests.support.mpi import mpirun

# The archive's manifest is already in the draft when the process stops to be killed.
STALLED_SAVE = """
import os, sys, numpy as np
from stable_baselines_lstm._engine.storage.archive import write_archive

def stall(frame, event, argument):
    if event == "call" and frame.f_code.co_name == "write" and len(frame.f_locals.get("data", "")) == 800_008:
        print("saving", flush=True)
        sys.stdin.read()

sys.setprofile(stall)
write_archive(sys.argv[1], "model", {"written": np.zeros(100_000), "never": np.zeros(100_001)})
"""

FULL_DISK = """
import resource, sys, numpy as np
from stable_baselines_lstm._engine.storage.archive import write_archive
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    write_archive(sys.argv[1], "model", {"weights": np.zeros(10_000)})
except OSError as error:
    print(error.errno, error.filename)
"""

RACE = """
import sys, numpy as np
from mpi4py import MPI
from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
rank = MPI.COMM_WORLD.rank
MPI.COMM_WORLD.Barrier()
for _ in range(20):
    write_archive(sys.argv[1], "model", {"rank": rank, "weights": np.full(20_000 + rank, rank)})
    tree = read_archive(sys.argv[1], "model")
    assert np.array_equal(tree["weights"], np.full(20_000 + tree["rank"], tree["rank"]))
"""


def save(path, content=b"new"):
    with atomic_write(path) as file:
        file.write(content)


def age(path):
    os.utime(path, (0, 0))
    atomic._last_sweep.clear()


def test_makes_folders_and_leaves_only_the_file(tmp_path):
    path = tmp_path / "a" / "b" / ("x" * 255)
    save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"new"


def test_an_interruption_keeps_the_old_file(tmp_path):
    path = tmp_path / "model"
    save(path, b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_a_kill_during_a_save_keeps_the_old_file_and_its_draft_goes_later(tmp_path):
    path = tmp_path / "model.zip"
    write_archive(path, "model", {"old": True})
    command = [sys.executable, "-c", STALLED_SAVE, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "saving\n"
        (draft,) = set(tmp_path.iterdir()) - {path}
        assert draft.stat().st_size > 700_000
        age(draft)
        save(tmp_path / "other")
        assert draft.exists(), "the draft of a live writer was taken from it"
        writer.kill()
    assert writer.returncode == -signal.SIGKILL
    assert read_archive(path, "model") == {"old": True}
    age(draft)
    save(tmp_path / "other")
    assert not draft.exists()


def test_fresh_drafts_and_strangers_files_stay(tmp_path):
    fresh = tmp_path / ".sb-lstm-0123456789abcdef.tmp"
    stranger = tmp_path / ".sb-lstm-notes.tmp"
    fresh.touch()
    stranger.touch()
    age(stranger)
    save(tmp_path / "model")
    assert fresh.exists() and stranger.exists()


@pytest.mark.parametrize("room", [0, 40_000, 80_400])
def test_a_full_disk_keeps_the_old_file(tmp_path, room):
    path = tmp_path / "model.zip"
    write_archive(path, "model", {"old": True})
    result = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, path, str(room)], capture_output=True, text=True)
    assert result.stdout == f"{errno.EFBIG} {path}\n", result.stderr
    assert list(tmp_path.iterdir()) == [path]
    assert read_archive(path, "model") == {"old": True}


def test_ranks_may_save_one_path_at_once(tmp_path):
    script = tmp_path / "race.py"
    script.write_text(RACE)
    result = mpirun(2, script, tmp_path / "new" / "model.zip")
    assert result.returncode == 0, result.stderr
    assert os.listdir(tmp_path / "new") == ["model.zip"]


def test_permissions_are_those_of_an_ordinary_write(tmp_path):
    ordinary = tmp_path / "ordinary"
    path = tmp_path / "model"
    ordinary.touch()
    save(path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_link_is_followed(tmp_path):
    link = tmp_path / "latest"
    link.symlink_to("runs/model")
    save(link)
    assert link.is_symlink()
    assert (tmp_path / "runs" / "model").read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    received = []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    save(pipe)
    reader.join(60)
    assert received == [b"new"] and pipe.is_fifo()


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(IsADirectoryError):
        save(tmp_path)
