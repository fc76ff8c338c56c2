"""Real `mpirun`, from the environment that runs the tests."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
MPIRUN = shutil.which("mpirun", path=str(Path(sys.executable).parent)) or "mpirun"


def launch(ranks, script, *args, launcher=(MPIRUN,), **options):
    """Start a job. `ranks=None` starts a plain process, with no launcher."""
    prefix = [] if ranks is None else [*launcher, "-np", str(ranks)]
    command = [*prefix, sys.executable, str(script), *map(str, args)]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(job, text):
    """Read the job's output up to a line that holds `text`, and return that line."""
    for line in job.stdout:
        if text in line:
            return line
    raise AssertionError(f"the job ended without printing {text!r}\n{finish(job).stderr}")


def finish(job, timeout=180):
    try:
        stdout, stderr = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        job.kill()  # its ranks end when they lose their launcher
        stdout, stderr = job.communicate()
        raise AssertionError(f"the job hung\n{stdout}\n{stderr}") from None
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def mpirun(ranks, script, *args, timeout=180, **options):
    return finish(launch(ranks, script, *args, **options), timeout)
