"""The manual's recipe, on a real one-node Slurm of its own. It needs root, and Debian's slurm-wlm."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.mpi import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid(), reason="needs Slurm's daemons, and root")

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=pmi2
SelectType=select/linear
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=60
PartitionName=high Nodes=ALL PriorityTier=2
"""
TRAIN = """
from tests.training.tiny import At, tiny
model = tiny()
say = At(200, lambda _: print("learning at", model.num_timesteps, flush=True))
model.learn(1e99, say, checkpoint_dir="checkpoints")
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, ports=[free_port(), free_port()]))
    (folder / "key").write_bytes(os.urandom(64))
    variables = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(*words, cwd=folder):
        return subprocess.run(words, env=variables, cwd=cwd, capture_output=True, text=True).stdout.strip()

    files = [f"--{name}={folder}/{file}" for name, file in {"socket": "munge", "key-file": "key"}.items()]
    files += [f"--{name}-file={folder}/munge.{name}" for name in ("pid", "seed")]
    daemons = [subprocess.Popen(["munged", "--foreground", "--force", *files])]
    try:
        eventually((folder / "munge").exists)
        daemons += [subprocess.Popen([name, "-D"], env=variables) for name in ("slurmctld", "slurmd")]
        eventually(lambda: "idle" in run("sinfo"))
        yield run
    finally:
        run("scancel", "--user=root")
        eventually(lambda: not run("squeue", "--noheader"))
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


@pytest.mark.parametrize("event", ["preemption", "time limit"])
def test_the_recipe_queues_the_job_again_and_it_resumes(slurm, event, tmp_path):
    recipe = re.search(r"```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/mpi.md").read_text(), re.DOTALL)[1]
    (tmp_path / "job.sh").write_text(recipe)
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "venv").symlink_to(Path(sys.prefix))
    log = tmp_path / "log"
    job = slurm("sbatch", "--parsable", "--ntasks=2", "--output=log", "job.sh", cwd=tmp_path)

    def steps_at_starts():
        return [int(steps) for steps in re.findall(r"learning at (\d+)", log.read_text() if log.exists() else "")]

    eventually(lambda: len(steps_at_starts()) == 2)
    if event == "preemption":
        slurm("sbatch", "--partition=high", "--wrap=true")
    else:
        slurm("scancel", "--batch", "--signal=USR1", job)
    eventually(lambda: slurm("squeue", "--noheader", "--format=%T", "--states=all", "-j", job) in ("PENDING", "FAILED"))
    assert "Restarts=1" in slurm("scontrol", "show", "job", job) and "Stopped by SIGTERM" in log.read_text()
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # it would wait for two minutes
    eventually(lambda: len(steps_at_starts()) == 4)
    assert steps_at_starts()[-1] > steps_at_starts()[0]
    slurm("scancel", job)
    eventually(lambda: slurm("squeue", "--noheader", "--format=%T", "--states=all", "-j", job) == "CANCELLED")
