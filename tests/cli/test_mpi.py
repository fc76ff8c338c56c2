import json
from pathlib import Path

from stable_baselines_lstm import PPO1
from tests.support.mpi import mpirun


def on_two_ranks(line):
    return mpirun(2, "-m", "stable_baselines_lstm", *line.split())


def test_ranks_share_one_folder_one_bar_and_one_report():
    done = on_two_ranks("train Cue-v0 --n-lstm 4 --layers 4 --steps 1024 --normalize")
    assert done.returncode == 0, done.stderr
    (folder,) = Path("runs").iterdir()
    assert done.stdout.count("on 2 ranks") == done.stdout.count("Next") == 1
    assert done.stderr.count("steps/s]") == 1  # only a bar's first picture has no return
    assert json.loads((folder / "versions.jsonl").read_text())["ranks"] == 2
    assert len(list(folder.glob("logs/*monitor.csv"))) == 2
    assert PPO1.load(folder / "final_model.zip").num_timesteps == 1024


def test_a_mistake_gets_one_line_for_all_ranks():
    done = on_two_ranks("train Cue-v0 --gamma 2")
    assert done.returncode == 2
    assert (done.stdout, done.stderr.count("\n"), done.stderr.count("gamma is 2")) == ("", 1, 1)


def test_a_bug_on_one_rank_gets_one_traceback_and_ends_the_job():
    Path("moody.py").write_text(
        "from stable_baselines_lstm.tasks import Cue\n"
        "from stable_baselines_lstm._engine.parallel.launcher import launcher_rank\n"
        "def make():\n"
        "    return Cue(2 + 0 // (1 - launcher_rank()))\n"
    )
    done = on_two_ranks("train moody:make")
    assert done.returncode != 0
    assert done.stderr.count("Traceback") == 1 and "ZeroDivisionError" in done.stderr
    assert not Path("runs").exists()
