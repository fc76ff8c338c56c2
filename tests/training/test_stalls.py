import signal
import time
from pathlib import Path

import pytest

from stable_baselines_lstm import PPO1, StallError
from stable_baselines_lstm._engine.training import watchdog
from tests.support.marks import thorough
from tests.support.mpi import finish, launch, mpirun, wait_for
from tests.training.tiny import BATCH, At, tiny, walks

STUCK = Path(__file__).parent / "scripts" / "stuck.py"


@pytest.fixture(autouse=True)
def _compiled_beforehand():
    tiny().learn(BATCH)


def iterations_saved(folder):
    return PPO1.load(max(folder.iterdir())).num_timesteps // BATCH


def test_by_default_a_slow_step_is_reported_once_and_waited_for(monkeypatch, capsys):
    def ponder(_):
        time.sleep(2)

    monkeypatch.setattr(watchdog, "REPORT_SECONDS", 0.5)
    assert tiny(env=walks({3: ponder})).learn(BATCH).num_timesteps == BATCH
    said = capsys.readouterr().err
    assert said.count("for environment 1") == 1 and "rank 0" in said and "in ponder" in said


def test_a_lone_process_can_catch_the_stall_and_keeps_its_work(tmp_path):
    with pytest.raises(StallError, match=r"rank 0 .* environment 1, with stall_timeout=0.5"):
        tiny(env=walks({40: lambda _: time.sleep(1000)})).learn(1e99, checkpoint_dir=tmp_path, stall_timeout=0.5)
    assert iterations_saved(tmp_path) == 2


def test_a_slow_callback_is_no_stall():
    assert tiny().learn(BATCH, At(2, lambda _: time.sleep(1.5)), stall_timeout=0.7).num_timesteps == BATCH


@pytest.mark.parametrize(
    ("how", "ranks"), [("asleep", 2), thorough("in a worker", None), ("deaf", None), thorough("holding the lock", None)]
)
def test_the_timeout_ends_the_job_and_says_where(how, ranks, tmp_path):
    result = mpirun(ranks, STUCK, how, tmp_path, 2, timeout=90)
    assert result.returncode and "wait_for_the_simulator" in result.stderr
    assert how == "holding the lock" or f"rank {(ranks or 1) - 1} has waited" in result.stderr
    assert iterations_saved(tmp_path) in (0, 2)


@pytest.mark.parametrize(
    ("how", "ranks", "saved"), [("asleep", 2, 4), thorough("deaf", None, 0), ("holding the lock", None, 0)]
)
def test_one_sigterm_ends_a_stuck_job(how, ranks, saved, tmp_path):
    job = launch(ranks, STUCK, how, tmp_path)
    wait_for(job, "stuck")
    job.send_signal(signal.SIGTERM)
    assert finish(job, 60).returncode
    assert iterations_saved(tmp_path) == saved


@pytest.mark.parametrize("value", [0, -1, "long"])
def test_a_bad_timeout_is_named(value):
    with pytest.raises(ValueError, match="stall_timeout"):
        tiny().learn(BATCH, stall_timeout=value)
