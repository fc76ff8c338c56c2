"""Against the real libraries, offline. Each runs in a process of its own, since they keep global state."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from stable_baselines_lstm import PPO1, logger
from stable_baselines_lstm.common.callbacks import EvalCallback
from tests.rollout.uneven import Uneven
from tests.support.mpi import ROOT

START = """
import json
from stable_baselines_lstm import PPO1, logger
from stable_baselines_lstm.common.callbacks import EvalCallback
from tests.rollout.uneven import Uneven

def learn(steps, formats, **settings):
    logger.configure("logs", ["csv", *formats])
    model = PPO1("MlpPolicy", Uneven, timesteps_per_actorbatch=16, seed=0, **settings)
    model.learn(steps, EvalCallback(Uneven(), eval_freq=32, n_eval_episodes=2, verbose=0), checkpoint_dir="kept")
    logger.reset()
"""


def run(folder, script):
    offline = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(),
        **dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(folder)),
    }
    command = [sys.executable, "-c", START + textwrap.dedent(script)]
    environment = os.environ | offline | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def logged(folder, key):
    rows = logger.read_csv(folder / "logs/progress.csv").dropna(subset=key)
    return list(zip(rows["TimestepsSoFar"], rows[key], strict=True))


def wandb_history(folder, key):
    """From the file that `wandb sync` would send."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("**/offline-run-*/*.wandb")
    data = path.read_bytes()
    found = []
    place = 7  # after the file's header; then records in LevelDB's framing, in blocks of 32 KiB
    record = b""
    while place + 7 <= len(data):
        length = int.from_bytes(data[place + 4 : place + 6], "little")
        record += data[place + 7 : place + 7 + length]
        if data[place + 6] in (1, 4):  # a whole record, or its last piece
            row = {
                x.key or "/".join(x.nested_key): json.loads(x.value_json)
                for x in Record.FromString(record).history.item
            }
            found += [(row["global_step"], row[key])] if key in row else []
            record = b""
        place += 7 + length
        place += (left := -place % 32768) * (left < 7)
    return found


def test_wandb_gets_the_rows(tmp_path):
    run(tmp_path, "learn(64, ['wandb'])")
    for key in ("EpRewMean", "eval/mean_reward", "eval/success_rate"):
        np.testing.assert_allclose(wandb_history(tmp_path, key), logged(tmp_path, key))


@pytest.mark.thorough
def test_wandbs_sync_tensorboard_records_our_events(tmp_path):
    run(
        tmp_path, "import wandb\nwandb.init(sync_tensorboard=True)\nlearn(64, [], tensorboard_log='tb')\nwandb.finish()"
    )
    for key in ("EpRewMean", "eval/mean_reward"):
        np.testing.assert_allclose(wandb_history(tmp_path, key), logged(tmp_path, key), rtol=1e-6)


def test_mlflow_gets_the_rows_and_a_resumed_job_stays_in_its_run(tmp_path):
    script = """
        import mlflow
        learn(32, ["mlflow"])
        learn(64, ["mlflow"])
        (only,) = mlflow.search_runs(output_format="list")
        history = mlflow.MlflowClient().get_metric_history(only.info.run_id, "eval/mean_reward")
        print(json.dumps([only.info.status, [(one.step, one.value) for one in history]]))
    """
    status, history = json.loads(run(tmp_path, script).splitlines()[-1])
    assert status == "FINISHED" and len(history) == 2
    np.testing.assert_allclose(history, logged(tmp_path, "eval/mean_reward"))


def test_a_users_writer_gets_the_evaluations_with_their_success_rate(tmp_path):
    class Rows(logger.KVWriter, list):
        def writekvs(self, kvs):
            self.append(dict(kvs))

    rows = Rows()
    evaluation = EvalCallback(Uneven(), eval_freq=32, n_eval_episodes=8, log_path=tmp_path, verbose=0)
    with logger.ScopedConfigure(tmp_path, [rows]):
        PPO1("MlpPolicy", Uneven, timesteps_per_actorbatch=16, seed=0).learn(64, evaluation)
    saved = np.load(tmp_path / "evaluations.npz")
    scored = [row for row in rows if "eval/mean_reward" in row]
    assert [row["TimestepsSoFar"] for row in scored] == [32, 64]
    assert [row["eval/mean_reward"] for row in scored] == pytest.approx(saved["results"].mean(1))
    assert [row["eval/success_rate"] for row in scored] == pytest.approx(saved["info/is_success"].mean(1))
