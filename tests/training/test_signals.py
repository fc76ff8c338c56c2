"""Real signals, to this process and to scripts."""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import gymnasium
import pytest

from stable_baselines_lstm.common.callbacks import BaseCallback
from tests.learning import engine
from tests.support.mpi import finish, launch, mpirun, wait_for
from tests.training.tiny import BATCH, At, Walk, contents_of, fingerprint, names_in, send, tiny

SCRIPT = Path(__file__).parent / "scripts" / "signalled.py"
TOTAL = 5 * BATCH
BOTH = (signal.SIGINT, signal.SIGTERM)


class On(BaseCallback):
    def __init__(self, hook, event):
        super().__init__()
        setattr(self, hook, lambda: event(self.model))


@pytest.fixture(scope="module")
def unbroken():
    return fingerprint(tiny().learn(TOTAL))


@pytest.fixture
def heard():
    """The signals that reach the script's own handlers."""
    heard = []
    previous = [signal.signal(number, lambda number, _: heard.append(number)) for number in BOTH]
    yield heard
    for number, handler in zip(BOTH, previous, strict=True):
        signal.signal(number, handler)


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_the_scripts_handlers_are_set_aside_and_restored(tmp_path, capsys, heard, number, error):
    with pytest.raises(error):
        tiny().learn(TOTAL, At(BATCH + 1, send(number)), checkpoint_dir=tmp_path)
    newest = tmp_path / names_in(tmp_path)[-1]
    assert capsys.readouterr().err == f"Stopped by {number.name}. Run again to resume from {newest}\n"
    assert heard == []
    signal.raise_signal(number)
    assert heard == [number]
    assert signal.set_wakeup_fd(-1) == -1


def test_with_no_folder_signals_are_the_scripts_own(heard):
    assert tiny().learn(BATCH, At(1, send(signal.SIGTERM))).num_timesteps == BATCH
    assert heard == [signal.SIGTERM]


@pytest.mark.parametrize(
    ("hook", "iterations"),
    [("_init_callback", 0), ("_on_training_start", 0), ("_on_rollout_start", 0), ("_on_rollout_end", 1)],
)
def test_a_signal_at_any_point_loses_no_update(tmp_path, unbroken, hook, iterations):
    model = tiny()
    with pytest.raises(SystemExit):
        model.learn(TOTAL, On(hook, send(signal.SIGTERM)), checkpoint_dir=tmp_path)
    assert model.num_timesteps == iterations * BATCH
    assert fingerprint(tiny().learn(TOTAL, checkpoint_dir=tmp_path)) == unbroken


def test_a_signal_in_the_last_update_or_after_it_is_not_swallowed(tmp_path, heard):
    with pytest.raises(SystemExit):
        tiny().learn(BATCH, On("_on_rollout_end", send(signal.SIGTERM)), checkpoint_dir=tmp_path)
    assert names_in(tmp_path)[-1] == "checkpoint-0000-000000001.zip"
    tiny().learn(BATCH, On("_on_training_end", send(signal.SIGTERM)), checkpoint_dir=tmp_path)
    assert heard == [signal.SIGTERM]


def test_an_interrupt_in_an_update_leaves_none_of_it_behind():
    model = tiny()
    before = fingerprint(model)

    def update_then_interrupt(update, *given):
        update(*given)
        raise KeyboardInterrupt

    with engine.updating_by(model, update_then_interrupt), pytest.raises(KeyboardInterrupt):
        model.learn(TOTAL)
    assert fingerprint(model) == before


def test_a_signal_that_also_ends_the_environments_processes_still_saves_the_update(tmp_path):
    env = gymnasium.vector.AsyncVectorEnv([Walk, Walk], context="fork")

    def to_all(_):
        for process in env.processes:
            process.terminate()
            process.join()
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        tiny(env=env).learn(TOTAL, On("_on_rollout_end", to_all), checkpoint_dir=tmp_path)
    env.closed = True
    assert names_in(tmp_path)[-1] == "checkpoint-0000-000000001.zip"


def test_a_process_that_a_callback_forks_can_be_terminated(tmp_path):
    context = multiprocessing.get_context("fork")
    codes = []

    def fork(_):
        started = context.Event()
        child = context.Process(target=lambda: (started.set(), time.sleep(20)))
        child.start()
        started.wait()
        child.terminate()
        child.join()
        codes.append(child.exitcode)

    assert tiny().learn(BATCH, At(1, fork), checkpoint_dir=tmp_path).num_timesteps == BATCH
    assert codes == [-signal.SIGTERM]


def test_learning_in_a_thread_writes_checkpoints_too(tmp_path):
    thread = threading.Thread(target=lambda: tiny().learn(BATCH, checkpoint_dir=tmp_path))
    thread.start()
    thread.join()
    assert len(names_in(tmp_path)) == 2


@pytest.fixture
def begun(tmp_path):
    """A folder that holds a run's first two iterations."""
    tiny().learn(TOTAL, At(2 * BATCH + 1, lambda _: False), checkpoint_dir=tmp_path)
    return tmp_path


def test_a_signal_to_the_process_group_and_its_echo_leave_an_exact_checkpoint(begun, unbroken):
    job = launch(None, SCRIPT, "workers", begun, start_new_session=True)
    wait_for(job, "ready")
    for earlier in begun.iterdir():
        earlier.unlink()
    job.terminate()  # and then the group, as `timeout` does
    time.sleep(0.01)
    os.killpg(job.pid, signal.SIGTERM)
    result = finish(job, 60)
    assert result.returncode == 128 + signal.SIGTERM
    assert "Stopped by SIGTERM" in result.stderr
    assert "Traceback" not in result.stderr
    assert names_in(begun) == ["checkpoint-0000-000000002.zip"]
    assert fingerprint(tiny().learn(TOTAL, checkpoint_dir=begun)) == unbroken


def test_a_second_signal_ends_even_a_process_that_is_stuck(tmp_path):
    job = launch(None, SCRIPT, "stuck", tmp_path)
    wait_for(job, "ready")
    for _ in range(2):
        time.sleep(1)
        assert job.poll() is None
        job.send_signal(signal.SIGINT)
    assert finish(job, 30).returncode == 128 + signal.SIGINT


def test_a_kill_in_the_middle_of_a_save_spares_the_file_that_it_was_replacing(begun, unbroken):
    before = contents_of(begun)
    assert mpirun(None, SCRIPT, "killed", begun).returncode == -signal.SIGKILL
    after = contents_of(begun)
    (draft,) = after.keys() - before.keys()
    assert draft.endswith(".tmp")
    assert before.items() < after.items()
    assert fingerprint(tiny().learn(TOTAL, checkpoint_dir=begun)) == unbroken
