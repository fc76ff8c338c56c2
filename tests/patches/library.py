"""Copies of the real library to patch, and scripts run against them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.mpi import ROOT

PATCHES = ROOT / "patches"
SCRIPTS = Path(__file__).parent / "upstream_scripts"


def copy_library(python, folder):
    """Copy the installed package into `folder`, which can then stand in for site-packages."""
    (installed,) = Path(python).parents[1].glob("lib/python3.7/site-packages/stable_baselines")
    shutil.copytree(installed, Path(folder) / installed.name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def _environment(library):
    # One thread, so that a seed gives the same weights. A process's first session sizes TensorFlow's pool.
    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "RCALL_NUM_CPU", "TF_NUM_INTRAOP_THREADS"), "1")
    return {**os.environ, "PYTHONPATH": str(library), **threads}


def run_python(python, library, *args, ranks=None, timeout=500):
    """Run upstream's Python with the copy in `library` in front of the installed package."""
    launcher = [] if ranks is None else [Path(python).with_name("mpirun"), "-np", ranks]
    return subprocess.run(
        [*map(str, [*launcher, python, "-B", *args])],
        env=_environment(library),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def patched_copy(python, folder):
    result = run_python(python, copy_library(python, folder), PATCHES / "apply.py", "apply", folder)
    assert result.returncode == 0, result.stderr
    return folder


def run_script(python, library, name, *args, **options):
    """Run one of `upstream_scripts`, and return the JSON that it prints last."""
    result = run_python(python, library, SCRIPTS / name, *args, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])


class UpstreamError(Exception):
    """What a scenario raised: its type and message, then its traceback."""


class Upstream:
    """One process that runs the functions in scenarios.py, so that all tests share TensorFlow's import."""

    def __init__(self, python, library):
        self._command = [python, "-B", SCRIPTS / "serve.py"]
        self._environment = _environment(library)
        self._process = None

    def __call__(self, scenario, *args, **kwargs):
        if self._process is None:
            self._process = subprocess.Popen(
                self._command, env=self._environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        try:
            print(json.dumps([scenario, args, kwargs], default=str), file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline())
        except BaseException:  # after a crash or a timeout, the next test must not get this one's reply
            self.close()
            raise
        if "error" in reply:
            raise UpstreamError(reply["error"])
        return reply["result"]

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None
