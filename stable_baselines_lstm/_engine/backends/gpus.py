"""The host's NVIDIA GPUs, counted without JAX and without reserving memory on any."""

import ctypes
import os
from functools import cache
from importlib.util import find_spec


def spare_their_memory() -> None:
    """JAX takes most of it when it starts, which `gymnax.make` has it do before any model exists."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@cache
def count() -> int:
    """Of those that CUDA_VISIBLE_DEVICES leaves."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        found = ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(found)) else found.value


def lack() -> str | None:
    """Why none can be used, and what to do about it."""
    if not find_spec("jax") or not find_spec("jax_plugins"):
        return 'JAX with CUDA is not installed; in a clone of stable_baselines_lstm, run: pip install ".[gpu]"'
    return None if count() else "no NVIDIA GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES"
