"""The real Stable Baselines 2.10.2, in a Python 3.7 environment that is built once and kept between runs.

The environment stays unpatched. Its own `mpirun`, beside the interpreter, is the one that matches its mpi4py.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from platformdirs import user_cache_path

CONDA_PACKAGES = ["python=3.7", "pip", "mpi4py=3.1", "mpich"]
PIP_INSTALLS = [
    # Later releases reject the metadata of gym's source distribution.
    ["setuptools==65.5.0", "wheel==0.38.4"],
    [
        "tensorflow==1.15.5",
        "protobuf<3.21",
        "gym==0.17.3",
        "cloudpickle<1.7",
        "pandas",
        "matplotlib",
        "joblib",
        "opencv-python-headless==4.5.5.64",
    ],
    # Its own requirements would bring the Atari emulator and OpenCV's GUI build.
    ["stable-baselines==2.10.2", "--no-deps"],
]


class MicromambaMissing(RuntimeError):
    """The environment has to be built, and there is nothing to build it with."""


def build_upstream() -> Path:
    """Return the environment's interpreter, building the environment first if need be."""
    return _built("upstream", CONDA_PACKAGES, PIP_INSTALLS) / "bin" / "python"


def build_open_mpi() -> Path:
    return _built("open-mpi", ["openmpi=5"], [])


def _built(name, conda_packages, pip_installs):
    # Each recipe has its own folder, so a checkout with a new one cannot pull the rug from under another.
    recipe = hashlib.sha256(repr((conda_packages, pip_installs)).encode()).hexdigest()[:12]
    prefix = user_cache_path("stable_baselines_lstm", ensure_exists=True) / f"{name}-{recipe}"
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((prefix / ".finished").exists() and (prefix / "bin").exists()):
            _install(prefix, conda_packages, pip_installs, lock)
            (prefix / ".finished").touch()
    return prefix


def _install(prefix, conda_packages, pip_installs, lock):
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise MicromambaMissing(f"micromamba is not on PATH; it installs {', '.join(conda_packages)}")
    if prefix.exists():  # left by an interrupted build
        shutil.rmtree(prefix)
    python = prefix / "bin" / "python"
    for command in [
        [micromamba, "create", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", *conda_packages],
        *([python, "-I", "-m", "pip", "install", *packages] for packages in pip_installs),
        *([[python, "-I", "-c", "from stable_baselines import PPO1"]] if pip_installs else []),
    ]:
        # An installer that outlives a killed test run keeps the lock, so the next run waits for it.
        result = subprocess.run(command, capture_output=True, text=True, pass_fds=[lock.fileno()])
        if result.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout}\n{result.stderr}")


def _or_skip(build):
    try:
        return build()
    except MicromambaMissing as missing:
        in_ci = os.environ.get("CI", "").lower() in {"true", "1"}
        (pytest.fail if in_ci else pytest.skip)(str(missing))


@pytest.fixture(scope="session")
def upstream_python():
    """The path of an interpreter that has unpatched Stable Baselines 2.10.2."""
    return str(_or_skip(build_upstream))


@pytest.fixture(scope="session")
def open_mpi():
    """The folder in which Open MPI is installed."""
    return _or_skip(build_open_mpi)
