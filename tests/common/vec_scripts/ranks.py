"""Under mpirun: workers, seeds, files, pooled statistics and Adam. Rank 0 prints every rank's findings."""

import json
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI  # at the top, so that every worker imports it too

from stable_baselines_lstm._engine.parallel.group import join
from stable_baselines_lstm.common.cmd_util import make_vec_env
from stable_baselines_lstm.common.misc_util import mpi_rank_or_zero
from stable_baselines_lstm.common.mpi_adam import MpiAdam
from stable_baselines_lstm.common.vec_env import SubprocVecEnv, VecNormalize, VecVideoRecorder
from tests.common.vec_toys import Nested


class Reporting(Nested):
    def report(self):
        return [mpi_rank_or_zero(), self.np_random_seed, "tensorflow" in sys.modules]

    def render(self, mode):
        return np.zeros((16, 16, 3), np.uint8)


def pooling(venv, group):
    seen = []
    pooled = []
    venv.reset()
    for _ in range(3):
        for _ in range(3 + 2 * group.rank):
            venv.step([0, 0])
            seen += venv.get_original_obs()["arm"][0].tolist()
        venv.pool(group)
        moments = venv.obs_rms["arm"][0]
        pooled.append([*moments.mean, *moments.var, moments.count, venv.ret_rms.count, float(venv.ret_rms.var)])
    return {"seen": seen, "pooled": pooled}


def adam(rank):
    weights = np.full(2, rank, np.float32)
    optimizer = MpiAdam([weights])
    refusal = None
    try:
        optimizer.update([0, 0], 0.1)
    except RuntimeError as error:
        refusal = str(error)
    optimizer.sync()
    optimizer.update([[3, 1], [-1, -3]][rank], 0.1)
    return {"refusal": refusal, "weights": weights.tolist(), "exp_avg": optimizer.exp_avg.tolist()}


if __name__ == "__main__":
    rank = MPI.COMM_WORLD.Get_rank()
    folder = Path(sys.argv[1])
    workers = make_vec_env(Reporting, 2, seed=7, monitor_dir=folder / "logs", vec_env_cls=SubprocVecEnv)
    venv = VecNormalize(VecVideoRecorder(workers, folder / "videos", lambda step: False, 2, f"rank{rank}"))
    findings = {**pooling(venv, join()), **adam(rank), "workers": venv.env_method("report")}
    venv.close()
    findings = MPI.COMM_WORLD.gather(findings)
    if rank == 0:
        print(json.dumps(findings))
